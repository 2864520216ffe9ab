"""Putting a finding together.

An id is `RULE:SUBJECT@RUN`. The run ends with the second at which it opened, so a fault that returns gets a new id.
"""

from collections.abc import Iterable, Sequence
from math import isfinite

from nodetide_consumers.detect.facts import JobFacts, NodeFacts
from nodetide_consumers.detect.rule import AnyRule, Symptom, some_of
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import clean_text

MOST_LISTED = 100


def subject_of(finding: Finding) -> str:
    """Return the job or array that a finding is about, or else its first node."""
    return finding.job or next(iter(finding.nodes), "")


def job_finding(cluster: str, rule: AnyRule, jobs: Sequence[JobFacts]) -> Finding:
    """Describe one job, or the tasks of one array by the first of them."""
    first = jobs[0]
    symptoms = [rule.describe(job) for job in jobs]
    nodes = [name for job, symptom in zip(jobs, symptoms, strict=True) for name in symptom.nodes or job.node_names]
    scheduled = first.live.scheduled
    name = (scheduled and scheduled.display_id) or first.live.id
    if not first.is_task:
        who, run = f"Job {name}", f"{first.started // 1000}-"
    elif len(jobs) == 1:
        who, run = f"In array {first.subject}, task {name}", ""
    else:
        who, run = f"In array {first.subject}, {len(jobs):,} tasks are alike: task {name}", ""
    finding = _finding(cluster, rule, f"{first.subject}@{run}", first.now, who, symptoms[0], nodes)
    finding.job, finding.user = first.subject, first.live.user
    if first.is_task:
        finding.jobs = [job.live.id for job in jobs[:MOST_LISTED]]
        finding.evidence["tasks"] = len(jobs)
    return finding


def node_finding(cluster: str, rule: AnyRule, nodes: Sequence[NodeFacts]) -> Finding:
    """Describe one node, or those that failed together by the first of them."""
    first, names = nodes[0], [node.subject for node in nodes]
    symptom = rule.describe(first)
    if len(nodes) == 1:
        subject, who = first.subject, f"Node {first.subject}"
    else:
        subject = f"{first.subject}+{len(nodes) - 1}"
        who = f"{counted(len(nodes), 'node')} ({some_of(names)}) went wrong together: {first.subject}"
    finding = _finding(cluster, rule, f"{subject}@", first.now, who, symptom, names)
    jobs = symptom.jobs if symptom.jobs is not None else [job for node in nodes for job in _jobs_on(node)]
    finding.jobs, finding.user = list(dict.fromkeys(jobs))[:MOST_LISTED], symptom.user
    return finding


def _jobs_on(node: NodeFacts) -> Iterable[str]:
    return [*node.live.allocations, *(job.id for job in node.live.jobs)]


def _finding(cluster: str, rule: AnyRule, stem: str, now: int, who: str, symptom: Symptom, nodes: list[str]) -> Finding:
    nodes = sorted(set(nodes))
    evidence = {name: value for name, value in symptom.evidence.items() if value is not None and isfinite(value)}
    return Finding(
        v=1,
        cluster=cluster,
        id=f"{rule.name}:{stem}{now // 1000}",
        rule=rule.name,
        severity=rule.limits.severity,
        opened=now,
        nodes=nodes[:MOST_LISTED],
        node_count=len(nodes) or None,
        summary=clean_text(f"{who} {symptom.what}."),
        evidence={name: round(value, 4) for name, value in evidence.items()},
        advice=rule.advice,
    )
