"""Machines that report under one name, and agents that only restart."""

import pytest

from nodetide_consumers.detect.engine import Engine
from nodetide_schemas.sample import Sample, Uname
from nodetide_schemas.settings.detect import DetectSettings

START = 1_798_000_200_000


def agent(host, first_s, last_s, interval=10):
    uname = Uname(sysname="Linux", release="6.1", machine="x86_64", nodename=host)
    head = {"v": 1, "cluster": "hpc", "node": "cn1", "epoch": f"{host}{first_s}", "interval": interval, "uname": uname}
    moments = range(first_s, last_s, interval)
    return [Sample(**head, seq=seq, ts=START + 1000 * second) for seq, second in enumerate(moments)]


def clashes(*agents):
    engine = Engine("hpc", DetectSettings())
    samples = sorted((sample for each in agents for sample in each), key=lambda sample: sample.ts)
    changes = [finding for sample in samples for finding in engine.add(sample, sample.ts)]
    return [finding for finding in changes if finding.rule == "node_name_clash" and not finding.revision]


@pytest.mark.parametrize("interval", [1, 10, 60])
def test_a_clash_is_one_finding_that_names_both_machines_and_ends_with_it(interval):
    opened, *rest = clashes(agent("cn1.rack1", 0, 3000), agent("cn1.rack2", 303, 1500, interval))

    assert "cn1.rack1 and cn1.rack2" in opened.summary
    assert opened.nodes == ["cn1"]
    assert [finding.id for finding in rest if finding.resolved is None] == []
    assert [finding.id for finding in rest] == [opened.id]


def test_three_machines_that_take_turns_are_found():
    assert clashes(*(agent(f"cn1.rack{number}", number, 600) for number in (1, 2, 3)))


def test_an_agent_that_keeps_restarting_is_no_clash():
    assert clashes(*(agent("cn1.rack1", first, first + 25) for first in range(0, 2100, 21))) == []
