"""Writes the Grafana dashboards and the Kubernetes copy of the alert rules: `python -m deploy.generate`."""

import json
import textwrap
from pathlib import Path

from deploy.grafana import cluster, job, pipeline, user

ROOT = Path(__file__).parents[1]

RULES_HEADER = """\
# Generated from deploy/prometheus/rules.yml by `python -m deploy.generate`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodetide
  namespace: nodetide
spec:
"""


def generated_files() -> dict[Path, str]:
    files = {
        ROOT / f"deploy/grafana/dashboards/{board['uid']}.json": json.dumps(board, indent=1) + "\n"
        for board in (cluster.DASHBOARD, user.DASHBOARD, job.DASHBOARD, pipeline.DASHBOARD)
    }
    rules = (ROOT / "deploy/prometheus/rules.yml").read_text()
    return files | {ROOT / "k8s/components/operators/rules.yaml": RULES_HEADER + textwrap.indent(rules, "  ")}


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
