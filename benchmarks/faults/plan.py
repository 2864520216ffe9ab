"""Plans faults, and inflicts them. Each target has its own thread, so faults on different targets overlap."""

import contextlib
import itertools
import random
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from benchmarks.faults.agent import Agent
from benchmarks.faults.audit import Audit, take_audit
from benchmarks.faults.database import DATABASES
from benchmarks.faults.kinds import AGENTS, ALL, FAULTS, FaultAction, kill_database
from benchmarks.faults.rig import Rig
from tests.services.kafka import KafkaCluster
from tests.services.processes import open_directory


def plan_faults(seed: int, count: int, with_database: bool) -> list[FaultAction]:
    """Return every kind of fault once, and then as many more as make up `count`."""
    rng = random.Random(seed)
    kinds = [fault for fault in FAULTS if with_database or fault is not kill_database]
    plan = kinds + rng.choices(kinds, [FAULTS[fault][1] for fault in kinds], k=max(0, count - len(kinds)))
    rng.shuffle(plan)
    return plan


def inflict(rig: Rig, plan: list[FaultAction], seed: int, seconds: float) -> None:
    """Spread the faults over about `seconds`."""
    groups = itertools.groupby(plan, lambda fault: FAULTS[fault][0] == ALL)
    for number, (runs_alone, group) in enumerate(groups):
        faults = list(group)
        _inflict_side_by_side(rig, faults, f"{seed}/{number}", 0 if runs_alone else seconds * len(faults) / len(plan))


def _inflict_side_by_side(rig: Rig, plan: list[FaultAction], seed: str, seconds: float) -> None:
    agents = rig.agents[:AGENTS]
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
    """Return the audit of one run. `store` is `sqlite`, or for two sinks `postgres` or `parquet`."""
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(open_directory("faults"))
        kafka = stack.enter_context(KafkaCluster(directory / "kafka"))
        database = DATABASES[store](directory)
        stack.enter_context(database)
        rig = stack.enter_context(Rig(directory, kafka, database, agent_env))
        passed = False
        try:
            rig.start(AGENTS)
            inflict(rig, plan, seed, seconds)
            audit = take_audit(rig)
            passed = audit.passed
        finally:
            if not passed:
                print(rig.commands.transcript(), file=sys.stderr)
        return audit
