"""Plays events through the engine, and sums up what it found."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.detect.rule import JobRule
from nodetide_consumers.detect.site_rules import all_rules, site_rule_names
from nodetide_consumers.wording import counted, utc_time
from nodetide_schemas.findings import SEVERITY_RANK, Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Snapshot
from nodetide_schemas.settings import Settings

PastMessage = tuple[Sample | Snapshot, int]
"""A message and its time."""


class Replayed(NamedTuple):
    findings: list[Finding]
    """Each finding once, in its last state, in the order of their opening."""
    rules: list[str]
    """The rules that ran."""
    samples: int
    first: int
    last: int
    rule_errors: int


def play(
    events: Iterable[PastMessage], settings: Settings, rules: Collection[str], *, run_on_s: float = 0.0
) -> Replayed:
    """`run_on_s` is how long the engine goes on after the last event, for a past in which every job has ended."""
    table, own = all_rules(settings), site_rule_names(settings)
    has_nodes = any(name.startswith("node_") for name in rules)
    rules = [*rules, *(rule.name for rule in table if rule.name in own and (has_nodes or issubclass(rule, JobRule)))]
    engine = Engine(settings.cluster, settings.detect, rule_table=table, only=rules)
    latest: dict[str, Finding] = {}
    samples = first = last = 0
    for message, last in events:
        samples, first = samples + isinstance(message, Sample), first or last
        for finding in engine.add(message, last):
            latest[finding.id] = finding
    if first:
        latest |= {finding.id: finding for finding in engine.advance(last + 1 + int(run_on_s * 1000))}
    ran = [rule.name for rule in table if rule.name in rules and rule.limits_in(settings.detect).enabled]
    return Replayed(list(latest.values()), ran, samples, first, last, engine.rule_errors)


def summary_lines(replayed: Replayed) -> Iterator[str]:
    counts = Counter((finding.rule, finding.severity) for finding in replayed.findings)
    severities = list(reversed(SEVERITY_RANK))
    width = max(map(len, ["rule", *replayed.rules]))
    yield f"{'rule':<{width}}{''.join(f'{name:>10}' for name in severities)}"
    for rule in replayed.rules:
        yield f"{rule:<{width}}{''.join(f'{counts[rule, severity]:>10,}' for severity in severities)}"
    found, read = counted(len(replayed.findings), "finding"), counted(replayed.samples, "sample")
    yield f"{found} in {read}, from {utc_time(replayed.first)} to {utc_time(replayed.last)}"
