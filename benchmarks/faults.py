"""Inflicts 200 seeded faults on real agents, sinks, Kafka and a database, then audits the database against a ledger.

Each target has its own thread, so faults on different targets overlap. The seed fixes the faults and their order.
"""

import argparse
import contextlib
import os
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.faults_rig import PATIENCE_S, Agent, Audit, Rig, fill_disk, marks_in
from tests.delivery.helpers import sample_json
from tests.services.kafka import KafkaCluster
from tests.services.postgres import Postgres
from tests.services.processes import open_directory

AGENTS = 3
TINY_SPOOL_BYTES = 1500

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
    assert rig.database is not None
    rig.database.kill()
    time.sleep(rng.uniform(1, 5))
    rig.database.start()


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


# Fault: (target, weight).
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
    inject_junk: ("junk", 4),
}


def plan_faults(seed: int, count: int, with_database: bool) -> list[FaultAction]:
    """Return every kind of fault once, and then as many more as make up `count`."""
    rng = random.Random(seed)
    kinds = [fault for fault in FAULTS if with_database or fault is not kill_database]
    plan = kinds + rng.choices(kinds, [FAULTS[fault][1] for fault in kinds], k=max(0, count - len(kinds)))
    rng.shuffle(plan)
    return plan


def inflict(rig: Rig, plan: list[FaultAction], seed: int, seconds: float) -> None:
    """Spread each target's faults over about `seconds`."""
    agents = rig.agents[:]
    lanes = defaultdict(list)
    on_agents = 0
    for fault in plan:
        target = FAULTS[fault][0]
        on_agents += target == "agent"
        lanes[agents[on_agents % len(agents)] if target == "agent" else target].append(fault)

    def run_lane(number: int, target: Agent | str) -> None:
        rng = random.Random(f"{seed}/{number}")
        start = time.monotonic()
        for position, fault in enumerate(lanes[target]):
            due = start + seconds * (position + rng.uniform(0, 0.7)) / len(lanes[target])
            time.sleep(max(0.0, due - time.monotonic()))
            fault(rig, rng, target)

    with ThreadPoolExecutor(len(lanes)) as pool:
        list(pool.map(run_lane, range(len(lanes)), lanes))


def run_faults(
    store: str, plan: list[FaultAction], seed: int, seconds: float, agent_env: dict[str, str] | None = None
) -> Audit:
    """Return the audit of one run. `store` is `sqlite`, or `postgres` for two sinks and a database server."""
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(open_directory("faults"))
        kafka = stack.enter_context(KafkaCluster(directory / "kafka"))
        database = stack.enter_context(Postgres(directory)) if store == "postgres" else None
        rig = stack.enter_context(Rig(directory, kafka, database, agent_env))
        passed = False
        try:
            rig.start(AGENTS)
            inflict(rig, plan, seed, seconds)
            audit = rig.audit()
            passed = audit.passed
        finally:
            if not passed:
                print(rig.commands.transcript(), file=sys.stderr)
        return audit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="inflict each kind of fault once")
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="postgres")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-spool", action="store_true", help="turn the spool's disk off, to see the audit fail")
    options = parser.parse_args()
    plan = plan_faults(options.seed, 0 if options.quick else options.faults, options.store == "postgres")
    if options.no_spool:
        plan = [fault for fault in plan if fault not in (fill_spool_disk, overflow_spool)]
    agent_env = {"NODETIDE_AGENT_SPOOL_MIB": "0"} if options.no_spool else None
    audit = run_faults(options.store, plan, options.seed, 1.8 * len(plan), agent_env)
    kinds = ", ".join(f"{name} {count}" for name, count in Counter(fault.__name__ for fault in plan).most_common())
    print(f"{len(plan)} faults on {options.store}, seed {options.seed}: {kinds}")
    print(f"samples taken: {audit.taken}; junk messages: {audit.junk}")
    print(f"damaged or pushed past a cap: {audit.harmed}; drops counted by the agents: {audit.counted_by_agents}")
    for name in ("lost", "repeated", "invented", "miscounts"):
        found = getattr(audit, name)
        print(f"{name}: {len(found)}", *found[:10])
    sys.exit(0 if audit.passed else 1)


if __name__ == "__main__":
    main()
