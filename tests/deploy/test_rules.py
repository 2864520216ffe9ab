"""The alert rules and the autoscaler's query, under promtool."""

import re

import yaml

from deploy.generate import generated_files
from tests.deploy.manual import ROOT
from tests.services.prometheus import promtool

FOLDER = ROOT / "deploy/prometheus"


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run python -m deploy.generate"


def test_promtool_accepts_the_configuration_and_passes_the_rules():
    promtool("check", "config", FOLDER / "prometheus.yml")
    promtool("test", "rules", FOLDER / "rules-test.yml")


def test_every_alert_is_tested_and_documented():
    (group,) = yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"]
    severities = {rule["alert"]: rule["labels"]["severity"] for rule in group["rules"]}
    assert set(re.findall(r"- alertname: (\w+)", (FOLDER / "rules-test.yml").read_text())) == set(severities)
    assert dict(re.findall(r"\| `(Nodetide\w+)` \| (\w+)", (ROOT / "docs/monitoring.md").read_text())) == severities


def test_sinks_scale_on_lag_but_not_for_an_idle_sink_or_a_database_that_is_down(tmp_path):
    scaler = yaml.safe_load((ROOT / "k8s/components/operators/sink-scaling.yaml").read_text())
    query = scaler["spec"]["triggers"][0]["metadata"]["query"]
    series = {
        ("lag_seconds", "slow"): "0+30x20",
        ("database_up", "slow"): "1x14 0x5",
        ("lag_seconds", "idle"): "0x20",
        ("database_up", "idle"): "1x20",
    }
    test = {
        "interval": "1m",
        "input_series": [
            {"series": f'nodetide_sink_{name}{{namespace="nodetide",pod="{pod}"}}', "values": values}
            for (name, pod), values in series.items()
        ],
        "promql_expr_test": [
            {"expr": query, "eval_time": "10m", "exp_samples": [{"labels": "{}", "value": 300}]},
            {"expr": query, "eval_time": "16m", "exp_samples": [{"labels": "{}", "value": 0}]},
        ],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")
