"""Ranks the nodes on which jobs fail more than they should, from stored runs and findings."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple

from nodetide_consumers.reports.failure_rates import FailureRates, Outcomes, RunDay, Trial, surprise
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import DAY_MS
from nodetide_consumers.store.run_rows import decode_allocations
from nodetide_schemas.suspects import SuspectNode, Suspects

PERIOD_MS = 28 * DAY_MS
# The bound on the chance of naming any node in a healthy fleet.
_FALSE_ALARM = 0.05
# A node with less evidence than this share of what is needed does not get there when others are explained away.
_CANDIDATE = 0.4
_SOME_EVIDENCE = 2.0
_JOBS_NAMED = 5
# A run that was cancelled, or ran out of time or memory, says nothing of its nodes.
_NODE_FAILURES = ("node_fail", "boot_fail")
_JUDGED_STATES = ("completed", "failed", *_NODE_FAILURES)
_HARDWARE_RULES = ("node_silent", "node_gpu_missing", "node_gpu_throttled", "node_gpu_errors", "node_gpu_degraded")
_USUAL_DAYS_WITH_FINDINGS = 0.5


class EndedRun(NamedTuple):
    job: str
    user: str
    queue: str
    state: str
    ended: int
    nodes: tuple[str, ...]
    failed_node: str | None = None


@dataclass(slots=True)
class _Node:
    groups: list[tuple[RunDay, tuple[str, ...]]] = field(default_factory=list)
    node_failures: int = 0
    failed_jobs: deque[str] = field(default_factory=lambda: deque(maxlen=_JOBS_NAMED))


def find_suspects(store: Store, since: int, until: int) -> Suspects:
    findings = _days_with_findings(store, since, until)
    return rank_nodes(_ended_runs(store, since, until), findings, since, until)


def rank_nodes(runs: Iterable[EndedRun], findings: Mapping[str, Counter[str]], since: int, until: int) -> Suspects:
    """Take the runs in the order of their ends. `findings` counts, by node and rule, the days with a finding."""
    fleet = _Fleet(runs, findings)
    needed = log(max(1, len(fleet.nodes)) / _FALSE_ALARM)
    judged = (fleet.judge(name, needed) for name in fleet.nodes)
    candidates = [suspect for suspect in judged if suspect and suspect.score >= _CANDIDATE * needed]
    suspects: list[SuspectNode] = []
    while candidates and (worst := max(candidates, key=lambda suspect: suspect.score)).score >= needed:
        suspects.append(worst)
        # The other nodes of a many-node job are not to blame for what this one did.
        fleet.explain_away(worst.node)
        candidates = [again for each in candidates if (again := fleet.judge(each.node, needed))]
    suspects.sort(key=lambda suspect: -suspect.score)
    return Suspects(since=since, until=until, runs=fleet.runs, nodes=len(fleet.nodes), items=suspects)


class _Fleet:
    def __init__(self, runs: Iterable[EndedRun], findings: Mapping[str, Counter[str]]) -> None:
        self._findings = findings
        self._groups: dict[tuple[RunDay, tuple[str, ...]], Outcomes] = {}
        """The runs of one day that had the same nodes."""
        self._rates = FailureRates()
        self.nodes: dict[str, _Node] = defaultdict(_Node)
        self.runs = 0
        for run in runs:
            self._add(run)
        for (day, _), outcomes in self._groups.items():
            self._rates.add(day, outcomes.runs, outcomes.failed)
        mean_days = sum(days.total() for days in findings.values()) / max(1, len(self.nodes))
        self._usual_days = max(mean_days, _USUAL_DAYS_WITH_FINDINGS)

    def _add(self, run: EndedRun) -> None:
        self.runs += 1
        day = RunDay(run.user, (run.queue, len(run.nodes).bit_length()), run.ended // DAY_MS)
        nodes = (run.failed_node,) if run.failed_node and run.failed_node in run.nodes else run.nodes
        if (day, nodes) not in self._groups:
            self._groups[day, nodes] = Outcomes()
            for name in nodes:
                self.nodes[name].groups.append((day, nodes))
        self._groups[day, nodes].add(1, run.state != "completed")
        for name in nodes if run.state != "completed" else ():
            self.nodes[name].failed_jobs.appendleft(run.job)
            self.nodes[name].node_failures += run.state in _NODE_FAILURES and len(nodes) == 1

    def explain_away(self, name: str) -> None:
        for group in self.nodes[name].groups:
            if outcomes := self._groups.pop(group, None):
                self._rates.add(group[0], -outcomes.runs, -outcomes.failed)

    def judge(self, name: str, needed: float) -> SuspectNode | None:
        """Return None for a node on which no more runs failed than expected."""
        node, days = self.nodes[name], defaultdict[RunDay, Outcomes](Outcomes)
        for group in node.groups:
            if outcomes := self._groups.get(group):
                days[group[0]].add(outcomes.runs, outcomes.failed)
        trials = self._rates.trials(days)
        users = len({day.user for day, outcomes in days.items() if outcomes.failed})
        score = surprise(trials)
        # One user's failures may be that user's own, unless the scheduler blames the node.
        if not score or not (node.node_failures >= 2 or _without_the_worst_user(days, trials) >= _SOME_EVIDENCE):
            return None
        findings = self._findings.get(name, Counter())
        return SuspectNode(
            node=name,
            # Findings can add to failures that are suspicious already, but cannot make a suspect alone.
            score=round(score + min(self._surprise_of_findings(findings.total()), needed / 2), 1),
            runs=round(sum(trial.outcomes.runs for trial in trials)),
            failed=round(sum(trial.outcomes.failed for trial in trials)),
            expected=round(sum(trial.outcomes.runs * trial.chance for trial in trials), 1),
            users=users,
            node_failures=node.node_failures,
            findings=dict(findings.most_common()),
            jobs=list(node.failed_jobs),
        )

    def _surprise_of_findings(self, days: int) -> float:
        usual = self._usual_days
        return days * log(days / usual) - days + usual if days > usual else 0.0


def _without_the_worst_user(days: Iterable[RunDay], trials: list[Trial]) -> float:
    by_user = list(zip((day.user for day in days), trials, strict=True))
    excess: dict[str, float] = defaultdict(float)
    for user, (outcomes, chance) in by_user:
        excess[user] += outcomes.failed / outcomes.runs - chance
    worst = max(excess, key=excess.__getitem__)
    return surprise(trial for user, trial in by_user if user != worst)


def _ended_runs(store: Store, since: int, until: int) -> Iterator[EndedRun]:
    sql = (
        "SELECT job, COALESCE(user_name, CAST(uid AS TEXT), ''), COALESCE(queue, ''), state, ended, allocations,"
        " failed_node FROM runs WHERE cluster = ? AND ended >= ? AND ended < ? AND allocations IS NOT NULL"
        f" AND state IN ({', '.join('?' * len(_JUDGED_STATES))}) ORDER BY ended, job"
    )
    for page in store.stream(sql, (store.cluster, since, until, *_JUDGED_STATES), 5000):
        for job, user, queue, state, ended, allocations, failed_node in page:
            nodes = tuple(sorted({held.node for held in decode_allocations(allocations)}))
            yield EndedRun(job, user, queue, state, ended, nodes, failed_node)


def _days_with_findings(store: Store, since: int, until: int) -> dict[str, Counter[str]]:
    """A finding on many nodes at once is about what they share, such as a switch, so it is left out."""
    sql = (
        "SELECT MIN(name), rule, findings.opened FROM findings JOIN finding_subjects USING (cluster, id, opened)"
        " WHERE cluster = ? AND findings.opened >= ? AND findings.opened < ? AND kind = 'node'"
        f" AND rule IN ({', '.join('?' * len(_HARDWARE_RULES))}) GROUP BY id, rule, findings.opened HAVING COUNT(*) = 1"
    )
    rows = store.query(sql, (store.cluster, since, until, *_HARDWARE_RULES))
    days: dict[str, Counter[str]] = defaultdict(Counter)
    for node, rule, _ in {(node, rule, opened // DAY_MS) for node, rule, opened in rows}:
        days[node][rule] += 1
    return days
