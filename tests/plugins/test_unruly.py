"""A plug-in that raises or hangs costs only its own results."""

import msgspec
import pytest

from nodetide_agent.node import background
from nodetide_agent.node.sampler import Sampler
from nodetide_agent.poller.poller import Poller
from nodetide_consumers.detect import site_rules
from nodetide_consumers.replay.playback import play
from nodetide_schemas.settings import Settings
from tests.history.make import part, sample
from tests.history.test_sink import Bench
from tests.plugins import unruly
from tests.services.processes import wait_until
from tests.services.roots import CHECKOUT

ENTRY_POINTS = "".join(
    f"[nodetide.{group}]\n" + "".join(f"{name.lower()} = tests.plugins.unruly:{name}\n" for name in names)
    for group, names in {
        "collectors": ["Hangs", "Raises"],
        "rules": ["Hangs", "Raises", "Greedy"],
        "schedulers": ["Raises"],
        "sinks": ["Picky"],
    }.items()
)


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "unruly-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: unruly\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    unruly.RELEASED.clear()
    yield
    unruly.RELEASED.set()


def test_collectors(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_HUNG_AFTER_S", 0.3)
    (tmp_path / "a.prom").write_text("x 1\n")
    node = {"collectors": ["hangs", "raises", "missing"], "textfile_dir": str(tmp_path), "skip": ["nvidia"]}
    sampler = Sampler(msgspec.convert({"node": node}, Settings), "n1")

    def with_all_named():
        taken = sampler.take("e", 0)
        return sum(name.startswith("plugin:") for name in taken.sources) == 3 and taken.extra and taken

    taken = wait_until(with_all_named)
    sampler.close()
    assert taken.extra == {"x": 1} and taken.mem_total
    assert "no answer" in taken.sources["plugin:hangs"] and "no installed package" in taken.sources["plugin:missing"]
    assert taken.sources["plugin:raises"] == "SystemExit: no sensor"


def test_rules_and_that_a_sites_own_are_grouped(monkeypatch):
    monkeypatch.setattr(site_rules, "_PATIENCE_S", 0.5)
    hot = {"name": "hot", "series": "celsius", "above": 80, "window": 20}
    settings = msgspec.convert(
        {"cluster": "c", "detect": {"plugins": ["hangs", "raises", "greedy"], "thresholds": [hot]}}, Settings
    )
    samples = [
        sample(
            seq,
            f"n{n}",
            extra={"celsius": 90.0 if n < 4 else 50.0, "celsius_x": 99.0},
            jobs=[part(str(n), cpus_used=n / 2)],
        )
        for seq in range(12)
        for n in range(6)
    ]
    replayed = play([(each, each.ts) for each in samples], settings, ["node_silent"])
    assert sorted((each.rule, each.job, each.nodes) for each in replayed.findings) == [
        ("greedy", "5", ["n5"]),
        ("hot", None, ["n0", "n1", "n2", "n3"]),
    ]
    assert replayed.rule_errors > 0


def test_a_scheduler():
    snapshot = Poller(msgspec.convert({"poll": {"scheduler": "raises"}}, Settings)).poll()
    assert [node.name for node in snapshot.nodes] == ["n1"]
    assert snapshot.sources["jobs"].error == "the plug-in raises failed: OSError: no queue"


def test_a_sink(kafka, cluster, nodetide, tmp_path):
    nodetide.env["PYTHONPATH"] = f"{tmp_path}:{CHECKOUT}"
    bench = Bench(kafka.address, cluster, nodetide)
    bench.send_samples(range(4))
    sink = bench.start(f"picky://{tmp_path}/out")
    sink.wait_until(lambda: (tmp_path / "out").read_text().split() == ["0", "2", "3"], ignore=OSError)
    assert "ConnectionError: away" in sink.output() and "not that one" in bench.rejected(1)[0].reason
