"""Asking an HTCondor pool for its slots, and this host's access point for its jobs."""

import re

from nodetide_agent.schedulers.backend import Backend, Sources
from nodetide_agent.schedulers.commands import CommandFailed, Commands
from nodetide_agent.schedulers.common.records import all_or_fail, convert_each, skip_damaged
from nodetide_agent.schedulers.errors import NoAccounting, SchedulerError
from nodetide_agent.schedulers.htcondor.ads import Ads, json_ads
from nodetide_agent.schedulers.htcondor.pool import JOB_ATTRIBUTES, QUEUE, SLOT_ATTRIBUTES, job_from, read_nodes
from nodetide_schemas.scheduler import Job, Node, Queue
from nodetide_schemas.settings import Settings

# The history is in the order in which jobs left the queue, which can be well after they ended.
_DISORDER_S = 3600


class HtcondorBackend(Backend):
    @classmethod
    def detect(cls, settings: Settings) -> bool:
        # The packages always install a configuration. This reads its files, and fails if they name no central manager.
        try:
            manager = Commands(settings.poll.timeout).run(["condor_config_val", "COLLECTOR_HOST"])
        except SchedulerError:
            return False
        return bool(manager.strip().partition(":")[0])

    def sources(self) -> Sources:
        return Sources(nodes=self._nodes, queues=self._queues, jobs=self._jobs)

    def finished_runs(self, since: int, until: int) -> list[Job]:
        stop_at = f"EnteredCurrentStatus < {since // 1000 - _DISORDER_S}"
        try:
            ads = self._ads("condor_history", "-since", stop_at, attributes=JOB_ATTRIBUTES)
        except CommandFailed as failure:
            if re.search(r"No history file|HISTORY is not defined", failure.stderr):
                raise NoAccounting("HTCondor keeps no history here: set HISTORY in its configuration") from None
            raise
        return [run for run in skip_damaged("condor_history", convert_each(ads, job_from)) if (run.end or 0) >= since]

    def _ads(self, *argv: str, attributes: str) -> Ads:
        return json_ads(self.commands.run([*argv, "-json", "-attributes", attributes]))

    def _nodes(self) -> list[Node]:
        return all_or_fail("condor_status", read_nodes(self._ads("condor_status", attributes=SLOT_ATTRIBUTES)))

    def _queues(self) -> list[Queue]:
        if self.version is None and (found := re.search(r"\d+(?:\.\d+)+", self.commands.run(["condor_version"]))):
            self.version = found[0]
        return [Queue(name=QUEUE, available=True, default=True)]

    def _jobs(self) -> list[Job]:
        ads = self._ads("condor_q", "-allusers", attributes=JOB_ATTRIBUTES)
        return all_or_fail("condor_q", convert_each(ads, job_from))
