"""Which silence, if any, keeps a finding quiet."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import inf

from nodetide_schemas.findings import Finding
from nodetide_schemas.silences import Silence, Silenced


class ActiveSilences:
    """The silences that are in force at one moment, indexed by what they quiet."""

    def __init__(self, silences: Iterable[Silence], now: int) -> None:
        self.by_id = {silence.id: silence for silence in silences if silence.end > now}
        self.next_end = min((silence.end for silence in self.by_id.values()), default=inf)
        self._by_subject: dict[tuple[str, str], list[Silence]] = defaultdict(list)
        # The longest first, so that a finding says how long it will really be quiet.
        for silence in sorted(self.by_id.values(), key=lambda silence: (-silence.end, silence.id)):
            for subject in _subjects(silence):
                self._by_subject[subject].append(silence)

    def covering(self, finding: Finding, all_nodes: Collection[str] = ()) -> Silenced | None:
        """A finding on several nodes or tasks is quiet only if each of them is, so that no silence hides another fault.

        A finding lists only its first nodes. One with more is covered by nodes' silences only if `all_nodes` is given.
        """
        if not self.by_id:
            return None
        nodes = all_nodes or finding.nodes
        ways = [
            ("finding", [finding.id]),
            ("user", [finding.user] if finding.user else []),
            # Of several jobs of one name, `job` is only the first.
            ("job", [finding.job] if finding.job and "jobs" not in finding.evidence else []),
            # Without `job`, these are the bystanders on a faulty node, whose silences say nothing about the node.
            ("job", finding.jobs if finding.job else []),
            ("node", nodes if len(nodes) >= (finding.node_count or 0) else []),
        ]
        found = filter(None, (self._of_all(kind, names, finding) for kind, names in ways))
        longest = max(found, key=lambda silence: silence.end, default=None)
        if longest is None:
            return None
        return Silenced(id=longest.id, end=longest.end, user=longest.user, reason=longest.reason, by=longest.by)

    def _of_all(self, kind: str, names: Collection[str], finding: Finding) -> Silence | None:
        """If each of these is silenced, return the silence with which that ends."""
        first_to_end = None
        for name in names:
            silence = next((each for each in self._by_subject.get((kind, name), ()) if _admits(each, finding)), None)
            if silence is None:
                return None
            if first_to_end is None or silence.end < first_to_end.end:
                first_to_end = silence
        return first_to_end


def _subjects(silence: Silence) -> list[tuple[str, str]]:
    if silence.finding:
        return [("finding", silence.finding)]
    named = [("job", job) for job in silence.jobs] + [("node", node) for node in silence.nodes + silence.hosts]
    return named or ([("user", silence.user)] if silence.user else [])


def _admits(silence: Silence, finding: Finding) -> bool:
    """A job's id can be used again by another user's job, so its silence holds only for the owner of the time."""
    return silence.rule in (None, finding.rule) and silence.user in (None, finding.user)
