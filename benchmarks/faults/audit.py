"""Compares what reached the database with the ledgers of samples and of finished runs."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benchmarks.faults.agent import PATIENCE_S
from benchmarks.faults.database import DATABASE_ERRORS, ParquetArchive
from benchmarks.faults.ledger import Taken
from benchmarks.faults.rig import Rig
from benchmarks.faults.scheduler import Ended, read_accounting
from tests.delivery.helpers import Tap
from tests.services.processes import wait_until

_STORED = """
    SELECT n.node, n.epoch, n.seq, n.ts, n.mem_free, COALESCE(j.jobs, 0) FROM node_samples n
    LEFT JOIN (SELECT node, epoch, seq, COUNT(*) AS jobs FROM job_samples GROUP BY 1, 2, 3) j USING (node, epoch, seq)
"""


@dataclass
class Audit:
    """`lost`, `repeated` and `invented` hold samples and finished runs alike."""

    taken: int = 0
    runs: int = 0
    harmed: int = 0
    counted_by_agents: int = 0
    junk: int = 0
    full_disks_met: int = 0
    lost: list[object] = field(default_factory=list)
    repeated: list[object] = field(default_factory=list)
    invented: list[object] = field(default_factory=list)
    miscounts: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not (self.lost or self.repeated or self.invented or self.miscounts)


def stored_samples(rig: Rig) -> list[Taken]:
    return [Taken(*row) for row in rig.database.query(_STORED)]


def stored_runs(rig: Rig) -> list[Ended]:
    return [Ended(*row) for row in rig.database.query("SELECT job, user_name, started, ended, cpus FROM runs")]


def take_audit(rig: Rig) -> Audit:
    """Let everything drain, and compare the database with the ledgers as they stood at this call."""
    audit = Audit(junk=len(rig.junk), full_disks_met=rig.full_disks_met)
    _audit_samples(rig, audit)
    _audit_runs(rig, audit)
    if missing := rig.missing_junk():
        audit.miscounts.append(f"{missing} of {len(rig.junk)} junk messages are not on the rejected topic")
    audit.miscounts += [f"ended by itself: {each.output()}" for each in (*rig.sinks, rig.poller) if not each.running]
    return audit


def _audit_samples(rig: Rig, audit: Audit) -> None:
    for agent in rig.agents:
        if not agent.process.running:
            assert agent.process.returncode == -9, f"{agent.node} ended by itself: {agent.process.output()}"
            rig.start_agent(agent)
    due = {taken for agent in rig.agents for taken in agent.ledger()}
    last_words = _wait_until_drained(rig)
    wanted = {(sample["node"], sample["epoch"], sample["seq"]) for sample in last_words.values()}
    wait_until(lambda: wanted <= {row[:3] for row in stored_samples(rig)}, PATIENCE_S, "the sinks to catch up")
    stored = stored_samples(rig)
    ever_taken = {taken for agent in rig.agents for taken in agent.ledger()}
    harmed = {(agent.node, *key) for agent in rig.agents for key in agent.harmed}
    audit.taken, audit.harmed = len(due), len(harmed)
    audit.lost += sorted(taken[:3] for taken in due - set(stored) if taken[:3] not in harmed)
    audit.repeated += sorted(key for key, count in Counter(row[:3] for row in stored).items() if count > 1)
    audit.invented += [row for row in stored if row not in ever_taken or row[:3] in harmed]
    for agent in rig.agents:
        counted = last_words[agent.node]["delivery"].get("dropped", 0)
        audit.counted_by_agents += counted
        if counted != len(agent.harmed):
            audit.miscounts.append(f"{agent.node} counted {counted} drops, not {len(agent.harmed)}")
    if not isinstance(rig.database, ParquetArchive):  # which keeps no count of gaps
        audit.miscounts += _check_gaps(rig, due, stored)


def _audit_runs(rig: Rig, audit: Audit) -> None:
    due = set(read_accounting(rig.accounting))
    with contextlib.suppress(AssertionError):  # what does not come is listed as lost
        wait_until(lambda: due <= set(stored_runs(rig)), 60, ignore=DATABASE_ERRORS)
    stored = stored_runs(rig)
    audit.runs = len(due)
    audit.lost += sorted(due - set(stored))
    audit.repeated += [job for job, count in Counter(run.job for run in stored).items() if count > 1]
    audit.invented += sorted(set(stored) - set(read_accounting(rig.accounting)))


def _wait_until_drained(rig: Rig) -> dict[str, Any]:
    """Return each node's first sample that was taken after now and sent with nothing else waiting."""
    now = time.time() * 1000
    drained: dict[str, Any] = {}

    def all_drained() -> bool:
        for sample in tap.read():
            delivery = sample.get("delivery")
            if delivery is not None and sample["ts"] > now and not delivery.get("backlog"):
                drained.setdefault(sample["node"], sample)
        return len(drained) == len(rig.agents)

    with Tap(rig.kafka.address, rig.topic("samples")) as tap:
        wait_until(all_drained, PATIENCE_S, "every backlog to drain")
    return drained


def _check_gaps(rig: Rig, due: set[Taken], stored: list[Taken]) -> Iterator[str]:
    """A sink can see a hole only below a sample that it has."""
    highest: dict[tuple[str, str], int] = {}
    for row in stored:
        highest[row[:2]] = max(row.seq, highest.get(row[:2], 0))
    holes = sum(taken.seq < highest.get(taken[:2], 0) for taken in due - set(stored))
    ((counted,),) = rig.database.query("SELECT SUM(lost) FROM agent_epochs")
    if counted != holes:
        yield f"the sinks counted {counted} samples in gaps, not {holes}"
