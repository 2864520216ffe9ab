"""The manual lists exactly the metrics and routes that the code has."""

import re
from pathlib import Path

from nodetide_consumers.serve.access import AccessControl
from nodetide_consumers.serve.app import make_app
from nodetide_consumers.serve.exposition import own_families
from nodetide_consumers.serve.metrics.native import native_families
from nodetide_consumers.standins.slurm_exporter import slurm_families
from tests.live.serving import example_live

DOCS = Path(__file__).parents[2] / "docs"


def rows(page, pattern):
    return re.findall(rf"^\| {pattern}", (DOCS / page).read_text(), re.MULTILINE)


def test_every_native_metric_is_listed_with_its_meaning():
    live = example_live()
    families = [*own_families(live), *native_families(live.view(), [], "hpc", 0)]
    listed = {
        name.replace("GROUP", group): meaning
        for name, meaning in rows("metrics.md", r"`(nodetide_\w+)` \|.*?\| (.*) \|$")
        for group in ("user", "account", "queue", "cluster")
    }

    assert listed == {family.name: family.help for family in families}
    assert len(listed) == len(families)


def test_every_slurm_metric_is_listed():
    table = rows("slurm-exporter.md", r"`(slurm_\w+_)` \| (.*?) \|")
    listed = [prefix + name for prefix, names in table for name in re.findall(r"\w+", names)]

    assert sorted(listed) == sorted(family.name for family in slurm_families(example_live().state.schedule))


def test_every_route_is_listed():
    live = example_live()
    routes = make_app(live, AccessControl(live.settings.serve)).router.routes()

    served = {(route.method, route.resource.canonical) for route in routes if route.method != "HEAD"}
    assert set(rows("api.md", r"`([A-Z]+) (/\S*)`")) == served
