"""A user's processes outside any job on a compute node."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_schemas.record import Amount, Bytes
from nodetide_schemas.sample import StrayUse
from nodetide_schemas.settings.detect import RuleSettings, Window


class NodeStrayProcessesSettings(RuleSettings, frozen=True):
    """A user's processes outside any job on a compute node."""

    window: Window = 600.0
    cpus_used: Amount = 0.5
    """They count when they keep this many CPUs busy."""
    mem: Bytes = 4 * 2**30
    """Or when they hold this much memory."""
    allowed_users: tuple[str, ...] = ()
    """Users, by name or id, who may run outside jobs."""


class NodeStrayProcesses(NodeRule[NodeStrayProcessesSettings]):
    name = "node_stray_processes"
    advice = "End the processes, and have logins adopted into jobs or cleaned up by an epilog."
    defaults = NodeStrayProcessesSettings()
    delay = 120.0  # they are counted once a minute, and a rate takes two counts

    def check(self, node: NodeFacts) -> bool | None:
        sample = node.sample
        if sample is None or sample.strays is None:
            return None
        # Until the scheduler's nodes have been read, any node may be a login node.
        may_be_login_node = node.live.under_batch_system and node.live.scheduled is None
        return bool(sample.strays) and not may_be_login_node and any(map(self._counts, sample.strays))

    def describe(self, node: NodeFacts) -> Symptom:
        strays = filter(self._counts, (node.sample and node.sample.strays) or ())
        worst = max(strays, key=lambda stray: (stray.cpus_used or 0, stray.mem or 0))
        user = worst.user or str(worst.uid)
        what = f"runs {worst.procs} of {user}'s processes outside any job"
        return Symptom(what, {"procs": worst.procs, "cpus_used": worst.cpus_used, "mem": worst.mem}, user=user)

    def _counts(self, stray: StrayUse) -> bool:
        if stray.unnamed_jobs:
            return False
        limits = self.limits
        is_heavy = (stray.cpus_used or 0) >= limits.cpus_used or (stray.mem or 0) >= limits.mem
        return is_heavy and stray.user not in limits.allowed_users and str(stray.uid) not in limits.allowed_users
