"""Which rules apply to a job or a node."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from nodetide_consumers.detect.facts import JobFacts, NodeFacts
from nodetide_consumers.detect.rule import AnyRule
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.detect import Exemption


def check_exemptions(exemptions: Iterable[Exemption], rule_names: Sequence[str]) -> None:
    for exemption in exemptions:
        if exemption == Exemption():
            raise NodetideError("a [[detect.exempt]] table is empty, and would lift every rule from everything")
        for pattern in exemption.rules:
            if not any(fnmatchcase(name, pattern) for name in rule_names):
                raise NodetideError(
                    f"detect.exempt names no rule with {pattern!r}; the rules are {', '.join(rule_names)}"
                )


def rules_for_job(rules: list[AnyRule], exemptions: Sequence[Exemption], job: JobFacts) -> list[AnyRule]:
    scheduled = job.live.scheduled
    matching = (
        exemption
        for exemption in exemptions
        if _all_match(exemption.users, [job.live.user])
        and _all_match(exemption.queues, scheduled.queues if scheduled else [])
        and _all_match(exemption.accounts, [scheduled.account] if scheduled else [])
        and _all_match(exemption.qos, [scheduled.qos] if scheduled else [])
        and _all_match(exemption.nodes, job.node_names)
    )
    return _without(rules, matching)


def rules_for_node(rules: list[AnyRule], exemptions: Sequence[Exemption], node: NodeFacts) -> list[AnyRule]:
    scheduled = node.live.scheduled
    matching = (
        exemption
        for exemption in exemptions
        if not (exemption.users or exemption.accounts or exemption.qos)
        and _all_match(exemption.queues, scheduled.queues if scheduled else [])
        and _all_match(exemption.nodes, [node.subject])
    )
    return _without(rules, matching)


def _without(rules: list[AnyRule], exemptions: Iterable[Exemption]) -> list[AnyRule]:
    for exemption in exemptions:
        rules = [rule for rule in rules if not _all_match(exemption.rules, [rule.name])]
    return rules


def _all_match(patterns: Sequence[str], names: Sequence[str | None]) -> bool:
    """Return whether every name matches a pattern. An unknown name never does, but no patterns means no condition."""
    return not patterns or (
        bool(names) and all(name and any(fnmatchcase(name, pattern) for pattern in patterns) for name in names)
    )
