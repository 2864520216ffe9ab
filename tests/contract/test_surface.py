"""The public surface only grows. The files in surface/ hold every line that it has ever had.

TEST_FREEZE=1 adds new lines to them. Nothing removes one: a line that no longer holds is a break, and passes only if
the changelog names it.
"""

import os
import re
from pathlib import Path

import httpx
import pytest

from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.prometheus_text import Column, render
from nodetide_consumers.serve.access import AccessControl
from nodetide_consumers.serve.app import make_app
from nodetide_consumers.serve.exposition import own_families
from nodetide_consumers.serve.metrics.native import native_families
from nodetide_consumers.standins.slurm_exporter import slurm_families
from nodetide_consumers.store import open_store
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.version import __version__
from tests.contract import surface
from tests.live.serving import example_live
from tests.services.processes import free_port, wait_until

GOLDEN = Path(__file__).with_name("surface")
CHANGELOG = surface.ROOT / "CHANGELOG.md"


def unannounced_breaks(golden, present, changelog):
    return sorted(line for line in golden - present if f"`{line.rpartition(': ')[0]}`" not in changelog)


def check(area, lines):
    path, present = GOLDEN / f"{area}.txt", set(lines)
    if os.environ.get("TEST_FREEZE"):
        frozen = path.read_text().splitlines() if path.exists() else []
        path.write_text("".join(f"{line}\n" for line in sorted({*frozen, *present})))
    golden = set(path.read_text().splitlines())
    assert unannounced_breaks(golden, present, CHANGELOG.read_text()) == []
    assert sorted(present - golden) == [], "freeze what is new: TEST_FREEZE=1 pytest tests/contract/test_surface.py"


def test_a_removal_or_a_change_of_type_is_a_break_until_the_changelog_names_it():
    golden, present = {"a.x: integer", "a.y: string", "a.z: string"}, {"a.x: number", "a.z: string"}
    assert unannounced_breaks(golden, present, "") == ["a.x: integer", "a.y: string"]
    assert unannounced_breaks(golden, present, "`a.y` is gone.") == ["a.x: integer"]


@pytest.mark.parametrize("area", ["commands", "settings", "messages", "python"])
def test_declared_names(area):
    check(area, getattr(surface, area)())


def test_routes():
    live = example_live()
    check("routes", surface.routes(make_app(live, AccessControl(live.settings.serve))))


def test_tables(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/history.db", "c") as store:
        check("tables", surface.tables(store))


def with_every_value(family):
    """A metric has no series while its value is unknown, and its labels must be frozen all the same."""
    return family._replace(columns=[Column(c.labels, [1] * len(c.labels), *c[2:]) for c in family.columns])


def test_the_servers_metrics():
    fleet = Fleet(SimulateSettings(nodes=20, seed=1))
    simulated = [message for _, message in fleet.messages(10) if isinstance(message, Sample)]
    lines = []
    for live in (example_live(), example_live(messages=simulated)):
        families = [*own_families(live), *native_families(live.view(), live.findings.open(), "hpc", 10)]
        families += slurm_families(live.state.schedule) if live.state.schedule else ()
        lines += [f"{family.name}: {family.kind}" for family in families]
        lines += surface.metrics([render(map(with_every_value, families)).decode()])
    check("metrics", lines)


def test_the_other_roles_metrics(nodetide, env, tmp_path):
    roles = {
        ("poll", "--scheduler", "fork"): "nodetide_poll_failed_sources",
        ("sink", f"sqlite:///{tmp_path}/history.db"): "nodetide_sink_stored_timestamp_seconds",
        ("detect",): "nodetide_detect_messages_total",
    }
    addresses = {last: f"127.0.0.1:{free_port()}" for last in roles.values()}
    for arguments, last in roles.items():
        nodetide.start(*arguments, env=env | {"NODETIDE_HEALTH_LISTEN": addresses[last]})

    def scrape(last):
        text = httpx.get(f"http://{addresses[last]}/metrics", trust_env=False).text
        return last in text and text

    scrapes = [wait_until(lambda last=last: scrape(last), what=last, ignore=(httpx.HTTPError,)) for last in addresses]
    check("role-metrics", surface.metrics(scrapes))


def test_the_changelog_begins_with_this_version():
    assert re.search(r"(?m)^## (.*)", CHANGELOG.read_text())[1] == __version__
