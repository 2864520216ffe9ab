"""docs/plugins.md with the example package really installed, and a site's measurements from file to finding."""

import json
import shutil
import sys
from datetime import datetime, timedelta

import httpx
import pytest
from playwright.sync_api import expect

from tests.people.browsing import visiting
from tests.services.processes import run_checked, wait_until
from tests.services.prometheus import promtool
from tests.services.roots import CHECKOUT
from tests.system.running import start_serve

SETTINGS = """
[node]
textfile_dir = "{folder}"
collectors = ["scratch"]
[poll]
scheduler = "booking"
interval = 1
[detect]
interval = 1
plugins = ["scratch_full"]
[[detect.thresholds]]
name = "fan_stopped"
series = 'fan_rpm{{place="front"}}'
below = 100
window = 2
severity = "critical"
advice = "Replace the fan."
[plugins.scratch]
path = "{folder}"
[plugins.scratch_full]
most = 0
window = 2
[plugins.booking]
file = "{folder}/bookings.csv"
"""
FANS = 'fan_rpm{place="front",node="<b>x"} 0\nfan_rpm{place="back"} 1\n'


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site-packages")
    run_checked([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, CHECKOUT / "examples/plugin"])
    return folder


def test_all_four_kinds_and_a_textfile_work_together(installed, nodetide, env, tmp_path, browser):
    def get(route):
        return httpx.get(f"{url}/api/v1/{route}", trust_env=False).json()

    def written():
        lines = (tmp_path / "out.jsonl").read_text().splitlines()
        return {message.get("rule") or message["job"]["id"] for message in map(json.loads, lines)}

    hour = [(datetime.now() + timedelta(hours=n)).isoformat() for n in (-2, -1, 1)]
    bookings = f"id,user,node,start,end\n1,ana,ws1,{hour[0]},{hour[1]}\n2,bob,ws1,{hour[1]},{hour[2]}\n"
    (tmp_path / "bookings.csv").write_text(bookings)
    (tmp_path / "fans.prom").write_text(FANS)
    (tmp_path / "site.toml").write_text(SETTINGS.format(folder=tmp_path))
    env |= {
        "PYTHONPATH": installed,
        "NODETIDE_CONFIG": tmp_path / "site.toml",
        "NODETIDE_STORE": f"sqlite:///{tmp_path}/h.db",
    }
    for command in ("agent --node ws1 --interval 1", "poll", "detect", "sink", f"sink jsonl://{tmp_path}/out.jsonl"):
        nodetide.start(*command.split(), env=env)
    url = start_serve(nodetide, env)

    wait_until(lambda: written() >= {"1", "fan_stopped", "scratch_full"}, ignore=(OSError, ValueError))
    assert [(job["id"], job["user"]) for job in get("jobs?state=running")["items"]] == [("2", "bob")]
    (fan,) = wait_until(lambda: get("findings?rule=fan_stopped")["items"])
    assert fan["summary"] == 'Node ws1 has fan_rpm{node="<b>x",place="front"} at 0, which is below 100.'
    assert (fan["severity"], fan["advice"]) == ("critical", "Replace the fan.")
    free = get("nodes/ws1")["sample"]["extra"]["scratch_free_bytes"]
    assert free == pytest.approx(shutil.disk_usage(tmp_path).free, rel=0.1)

    metrics = httpx.get(f"{url}/metrics", trust_env=False).text
    assert ',node="ws1",exported_node="<b>x",place="front"} 0.0\n' in metrics
    promtool("check", "metrics", input="".join(line for line in metrics.splitlines(True) if "_extra_" in line))
    wait_until(lambda: {*get("nodes/ws1/history").get("extra", {}).get('fan_rpm{place="back"}', ())} == {1, None})
    with visiting(browser, url, "nodes/ws1") as page:
        expect(page.get_by_role("cell", name='fan_rpm{node="<b>x",place="front"}', exact=True)).to_be_visible()
        expect(page.get_by_role("heading", name="scratch_used_ratio")).to_be_visible()

    # Whoever silences it need not have the site's settings.
    silence = "silence", "add", "--node", "ws1", "--rule", "scratch_full", "--for", "1h", "--reason", "known"
    nodetide.run(*silence, "--server", url, check=True)
    wait_until(lambda: [each["rule"] for each in get("findings?silenced=true")["items"]] == ["scratch_full"])
    replayed = nodetide.run("replay", env=env, check=True).stdout
    assert {json.loads(line)["rule"] for line in replayed.splitlines()} >= {"fan_stopped", "scratch_full"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            '[detect]\nplugins = ["scratch_ful"]',
            "no installed package has 'scratch_ful' in nodetide.rules; it has: scratch_full",
        ),
        (
            '[detect]\nplugins = ["scratch_full"]\n[plugins.scratch_full]\nmots = 1',
            "plugins.scratch_full.mots; that plug-in has: most",
        ),
        (
            '[detect]\nplugins = ["scratch_full"]\n[plugins.scratch_full]\nmost = "x"',
            "bad settings in [plugins.scratch_full]",
        ),
        ('[[detect.thresholds]]\nname = "job_idle"\nseries = "x"\nabove = 1', "two rules named job_idle"),
        ('[[detect.thresholds]]\nname = "hot"\nseries = "x"', "needs `above` or `below`"),
    ],
)
def test_a_wrong_setting_is_named(installed, nodetide, env, tmp_path, settings, cause):
    (tmp_path / "site.toml").write_text(settings)
    result = nodetide.run("detect", "--config", tmp_path / "site.toml", env=env | {"PYTHONPATH": installed})
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


def test_nothing_is_loaded_unless_a_setting_names_it(installed, nodetide):
    def imported(**env):
        return nodetide.run("sample", env={"PYTHONPATH": installed, "PYTHONVERBOSE": 1, **env}, check=True).stderr

    assert "import 'nodetide_example'" in imported(NODETIDE_NODE_COLLECTORS="scratch")
    plain = imported()
    assert not [name for name in ("nodetide_example", "runtime.plugins", "node.site") if f"{name}'" in plain]
