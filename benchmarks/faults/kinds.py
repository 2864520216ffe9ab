"""Each kind of fault."""

import contextlib
import os
import random
import re
import time
from collections.abc import Callable
from typing import Any

from benchmarks.faults.agent import PATIENCE_S, Agent, marks_in
from benchmarks.faults.database import PostgresDatabase
from benchmarks.faults.disks import fill_disk
from benchmarks.faults.new_topics import recreate_topics
from benchmarks.faults.rig import Rig
from tests.delivery.helpers import sample_json
from tests.services.processes import wait_until

AGENTS = 3
TINY_SPOOL_BYTES = 1500
ALL = "all"
_FULL_DISK = re.compile("No space left|disk is full")

FaultAction = Callable[[Rig, random.Random, Any], None]
"""Inflicts one fault. The last argument is the agent to harm, or else the name of the target."""


def kill_agent(rig: Rig, rng: random.Random, agent: Agent) -> None:
    agent.kill()
    rig.start_agent(agent)


def kill_agent_in_outage(rig: Rig, rng: random.Random, agent: Agent) -> None:
    _live_cut_off(rig, agent, rng.randint(1, 2))
    rig.start_agent(agent)


def damage_spool(rig: Rig, rng: random.Random, agent: Agent) -> None:
    """Damage only samples that cannot have reached Kafka, so that the right count of drops is known."""
    epoch = _live_cut_off(rig, agent, 3)
    for path in agent.spool_files():
        data = bytearray(path.read_bytes())
        marks = marks_in(data)
        ours = [key for key in marks if key[0] == epoch]
        if not ours:
            continue
        victim = rng.choice(ours)
        if rng.random() < 0.3:
            del data[marks[victim] :]
            agent.harmed |= {key for key in ours if key >= victim}
        else:
            data[marks[victim] + rng.randrange(100)] ^= 1 << rng.randrange(8)
            data += rng.randbytes(rng.randrange(200))
            agent.harmed.add(victim)
        path.write_bytes(data)
    for path in agent.spool.glob("*/progress"):
        with path.open("r+b") as file:
            file.write(rng.randbytes(rng.choice([0, 100])))
    rig.start_agent(agent)


def fill_spool_disk(rig: Rig, rng: random.Random, agent: Agent) -> None:
    disk, start = agent.spool.parent, len(agent.process.output())

    def says(text: str) -> bool:
        return text in agent.process.output()[start:]

    def has_met_a_full_disk() -> bool:
        fill_disk(disk)
        return says("No space left")

    agent.process.wait_until(has_met_a_full_disk, PATIENCE_S, "a full disk")
    agent.wait_for_samples(rng.randint(1, 3))
    os.unlink(disk / "filler")
    agent.process.wait_until(lambda: says("in use again"), PATIENCE_S, "a return to the disk")


def overflow_spool(rig: Rig, rng: random.Random, _: object) -> None:
    """This node reaches Kafka only at the audit. Its samples are small, since its root holds nothing to read."""
    agent = next((agent for agent in rig.agents if agent.node == "capped"), None)
    agent = agent or rig.new_agent("capped", {"NODETIDE_NODE_ROOT": str(rig.commands.config_home)})
    rig.start_agent(agent, cut_off=True, env={"NODETIDE_AGENT_SPOOL_MIB": str(TINY_SPOOL_BYTES / 2**20)})
    agent.wait_for_samples(rng.randint(5, 7))
    agent.kill()
    data = b"".join(path.read_bytes() for path in agent.spool_files())
    taken = [(entry.epoch, entry.seq) for entry in agent.ledger()]
    kept = list(marks_in(data))
    assert TINY_SPOOL_BYTES / 2 < len(data) <= TINY_SPOOL_BYTES, f"the spool holds {len(data)} bytes"
    assert kept == taken[-len(kept) :], "the cap must drop the oldest"
    agent.harmed = set(taken[: -len(kept)])


def _live_cut_off(rig: Rig, agent: Agent, samples: int) -> str:
    agent.kill()
    rig.start_agent(agent, cut_off=True)
    agent.wait_for_samples(samples)
    agent.kill()
    return agent.ledger()[-1].epoch


def kill_sink(rig: Rig, rng: random.Random, _: object) -> None:
    sink = rig.sinks.pop(rng.randrange(len(rig.sinks)))
    assert sink.running, sink.output()
    sink.kill()
    rig.add_sink()


def add_and_remove_sink(rig: Rig, rng: random.Random, _: object) -> None:
    rig.add_sink()
    time.sleep(rng.uniform(3, 6))
    sink = rig.sinks.pop(0)
    assert sink.running, sink.output()
    sink.stop()


def kill_broker(rig: Rig, rng: random.Random, _: object) -> None:
    rig.kafka.brokers[0].restart()


def freeze_broker(rig: Rig, rng: random.Random, _: object) -> None:
    rig.kafka.brokers[0].freeze()
    time.sleep(rng.uniform(2, 9))
    rig.kafka.brokers[0].thaw()


def kill_database(rig: Rig, rng: random.Random, _: object) -> None:
    assert isinstance(rig.database, PostgresDatabase)
    rig.database.server.kill()
    time.sleep(rng.uniform(1, 5))
    rig.database.server.start()


def restore_backup(rig: Rig, rng: random.Random, _: object) -> None:
    rig.database.back_up()
    time.sleep(rng.uniform(3, 8))
    rig.database.restore()


def fill_database_disk(rig: Rig, rng: random.Random, _: object) -> None:
    def complaints() -> int:
        return sum(len(_FULL_DISK.findall(each.output())) for each in rig.commands.processes if "sink" in each.command)

    def has_met_a_full_disk() -> bool:
        fill_disk(rig.database.disk)
        return complaints() > before

    before = complaints()
    # A database may have room enough inside the files that it already has.
    with contextlib.suppress(AssertionError):
        wait_until(has_met_a_full_disk, 15)
        rig.full_disks_met += 1
    time.sleep(rng.uniform(0, 3))
    os.unlink(rig.database.disk / "filler")
    rig.database.recover()


def kill_poller(rig: Rig, rng: random.Random, _: object) -> None:
    assert rig.poller.running, rig.poller.output()
    rig.poller.kill()
    time.sleep(rng.uniform(0, 4))
    rig.start_poller()


def inject_junk(rig: Rig, rng: random.Random, _: object) -> None:
    node = f"n{rng.randrange(AGENTS)}"
    junk = [
        rng.randbytes(rng.randrange(1, 2000)),
        sample_json(rig.cluster, node)[:-9],
        sample_json(rig.cluster, node, v=99),
        sample_json(rig.cluster, node, seq=-1),
        sample_json(rig.cluster, node, jobs=[{"id": 5}]),
        sample_json("elsewhere", node),
        b'{"x":' + b"[" * 100_000,
    ]
    for value in rng.sample(junk, 3):
        rig.inject(node.encode(), value)


# Fault: (target, weight). A fault whose target is ALL has the rig to itself.
FAULTS: dict[FaultAction, tuple[str, float]] = {
    kill_agent: ("agent", 8),
    kill_agent_in_outage: ("agent", 4),
    damage_spool: ("agent", 5),
    fill_spool_disk: ("agent", 4),
    overflow_spool: ("capped", 2),
    kill_sink: ("sink", 5),
    add_and_remove_sink: ("sink", 3),
    kill_broker: ("broker", 1.3),
    freeze_broker: ("broker", 1.7),
    kill_database: ("database", 3),
    restore_backup: ("database", 2),
    fill_database_disk: ("database", 1),
    kill_poller: ("poller", 3),
    recreate_topics: (ALL, 0.6),
    inject_junk: ("junk", 4),
}
