"""Putting a finding together.

An id is `RULE:SUBJECT@RUN`. The run ends with the second at which it opened, so no id is used twice.
"""

from collections.abc import Iterable, Sequence
from math import isfinite
from typing import NamedTuple

from msgspec.structs import replace

from nodetide_consumers.detect.facts import JobFacts, NodeFacts
from nodetide_consumers.detect.rule import AnyRule, Symptom, some_of
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import SEVERITY_RANK, Finding
from nodetide_schemas.record import clean_text

MOST_LISTED = 100
_LONGEST_QUOTED_NAME = 60


class Case(NamedTuple):
    """What a rule last said of one job. It outlives the job."""

    id: str
    shown_id: str
    array: str | None
    user: str | None
    name: str | None
    started: int
    nodes: Sequence[str]
    symptom: Symptom

    @classmethod
    def of(cls, rule: AnyRule, job: JobFacts) -> "Case":
        symptom, live = rule.describe(job), job.live
        shown_id = (live.scheduled and live.scheduled.display_id) or live.id
        array = job.subject if job.is_task else None
        return cls(live.id, shown_id, array, live.user, job.name, job.started, symptom.nodes or job.node_names, symptom)


class Extent(NamedTuple):
    """All the jobs that a finding has been about."""

    jobs: int
    waste: float
    is_series: bool
    """They have a user and a name in common, and are not all of one array."""


def job_finding(cluster: str, rule: AnyRule, cases: Sequence[Case], extent: Extent, now: int) -> Finding:
    """Describe one job, or several by the one with the strongest evidence."""
    case = max(cases, key=lambda case: SEVERITY_RANK[case.symptom.at_most])
    if extent.is_series:
        name = clean_text(case.name or "", _LONGEST_QUOTED_NAME)
        who = f'{extent.jobs:,} jobs of {case.user} named "{name}" are alike: job {case.shown_id}'
    elif case.array is None:
        who = f"Job {case.shown_id}"
    elif extent.jobs == 1:
        who = f"In array {case.array}, task {case.shown_id}"
    else:
        who = f"In array {case.array}, {extent.jobs:,} tasks are alike: task {case.shown_id}"
    stem = f"{case.array}@" if case.array else f"{case.id}@{case.started // 1000}-"
    symptom = case.symptom
    if symptom.waste is not None and extent.waste < 1:
        symptom = symptom._replace(at_most="info")
    finding = _finding(cluster, rule, stem, now, who, symptom, [node for each in cases for node in each.nodes])
    finding.job, finding.user = case.array or case.id, case.user
    if extent.is_series or case.array:
        finding.jobs = [each.id for each in cases[:MOST_LISTED]]
        finding.evidence["jobs" if extent.is_series else "tasks"] = extent.jobs
    return finding


def as_lapsed(finding: Finding, now: int) -> Finding:
    summary = clean_text(f"No longer so: {finding.summary[:1].lower()}{finding.summary[1:]}")
    return replace(finding, severity="info", lapsed=now, summary=summary)


def node_finding(cluster: str, rule: AnyRule, nodes: Sequence[NodeFacts], example: NodeFacts) -> Finding:
    """Describe one node, or those that failed together by one of them."""
    names = [node.subject for node in nodes]
    symptom = rule.describe(example)
    if len(nodes) == 1:
        subject, who = example.subject, f"Node {example.subject}"
    else:
        subject = f"{example.subject}+{len(nodes) - 1}"
        who = f"{counted(len(nodes), 'node')} ({some_of(names)}) went wrong together: {example.subject}"
    finding = _finding(cluster, rule, f"{subject}@", example.now, who, symptom, names)
    jobs = symptom.jobs if symptom.jobs is not None else [job for node in nodes for job in _jobs_on(node)]
    finding.jobs, finding.user = list(dict.fromkeys(jobs))[:MOST_LISTED], symptom.user
    return finding


def _jobs_on(node: NodeFacts) -> Iterable[str]:
    return [*sorted(node.live.allocations), *(job.id for job in node.live.jobs)]


def _finding(cluster: str, rule: AnyRule, stem: str, now: int, who: str, symptom: Symptom, nodes: list[str]) -> Finding:
    nodes = sorted(set(nodes))
    evidence = {name: value for name, value in symptom.evidence.items() if value is not None and isfinite(value)}
    return Finding(
        v=1,
        cluster=cluster,
        id=f"{rule.name}:{stem}{now // 1000}",
        rule=rule.name,
        severity=min(rule.limits.severity, symptom.at_most, key=SEVERITY_RANK.__getitem__),
        opened=now,
        nodes=nodes[:MOST_LISTED],
        node_count=len(nodes) or None,
        summary=clean_text(f"{who} {symptom.what}."),
        evidence={name: round(value, 4) for name, value in evidence.items()},
        advice=symptom.advice or rule.advice,
    )
