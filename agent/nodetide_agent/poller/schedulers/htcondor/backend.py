"""Asking an HTCondor pool for its slots, and this host's access point for its jobs."""

import re

from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources
from nodetide_agent.poller.schedulers.commands import CommandFailed, Commands
from nodetide_agent.poller.schedulers.common.records import Fields, convert_each, readable, skip_damaged
from nodetide_agent.poller.schedulers.common.values import epoch
from nodetide_agent.poller.schedulers.errors import NoAccounting, SchedulerError
from nodetide_agent.poller.schedulers.htcondor.ads import EXPRESSION, Ads, json_ads
from nodetide_agent.poller.schedulers.htcondor.earlier_runs import EarlierRuns
from nodetide_agent.poller.schedulers.htcondor.jobs import JOB_ATTRIBUTES, QUEUE, epoch_run, job_from, read_jobs
from nodetide_agent.poller.schedulers.htcondor.pool import SLOT_ATTRIBUTES, read_nodes
from nodetide_agent.poller.schedulers.losses import lose_value, uncounted
from nodetide_schemas.scheduler import Job, Node, Queue, run_key
from nodetide_schemas.settings import Settings

# The history is in the order in which jobs left the queue, which can be well after they ended.
_DISORDER_S = 3600
# The epoch history is in the order in which runs ended, give or take a busy access point's delay.
_EPOCH_DISORDER_S = 60
_REQUESTS = ("requestcpus", "requestmemory", "requestgpus")


class HtcondorBackend(Backend):
    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        self._earlier_runs = EarlierRuns()

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        # The packages always install a configuration. This reads its files, and fails if they name no central manager.
        try:
            manager = Commands(settings.poll.timeout).run(["condor_config_val", "COLLECTOR_HOST"])
        except SchedulerError:
            return False
        return bool(manager.strip().partition(":")[0])

    def sources(self) -> SchedulerSources:
        return SchedulerSources(nodes=self._nodes, queues=self._queues, jobs=self._jobs)

    def finished_runs(self, since: int, until: int) -> list[Job]:
        # A job's last run reaches the epoch history first. In this order, the history's record is never missed.
        epochs, history = self._epochs(since), self._history(since)
        self._earlier_runs.note_history(ad for _, ad in history)
        # They are kept for the poller's longest look back, lest the history then give a vaguer record of one.
        earlier = self._earlier_runs.ended_since(since - round(self.settings.poll.overlap * 1000))
        # Of several records of one run, the later in this list knows more.
        records = [
            *((run.end or 0, run) for run in earlier),
            *((run.end or 0, run) for run in skip_damaged("condor_history -epochs", convert_each(epochs, epoch_run))),
            *skip_damaged("condor_history", convert_each(history, _last_run)),
        ]
        best = {run_key(run): (recorded, run) for recorded, run in records}
        return [run for recorded, run in best.values() if recorded >= since]

    def _history(self, since: int) -> Ads:
        stop_at = f"EnteredCurrentStatus < {since // 1000 - _DISORDER_S}"
        try:
            return self._ads("condor_history", "-since", stop_at, attributes=JOB_ATTRIBUTES)
        except CommandFailed as failure:
            if re.search(r"No history file|HISTORY is not defined", failure.stderr):
                self._earlier_runs = EarlierRuns()  # What it has gathered will never be asked for.
                raise NoAccounting("HTCondor keeps no history here: set HISTORY in its configuration") from None
            raise

    def _epochs(self, since: int) -> Ads:
        stop_at = f"EpochWriteDate =?= undefined || EpochWriteDate < {since // 1000 - _EPOCH_DISORDER_S}"
        try:
            return self._ads("condor_history", "-epochs", "-since", stop_at, attributes=JOB_ATTRIBUTES)
        except CommandFailed as failure:
            # The site keeps none, or the release is too old to.
            if re.search(r"No Job Run Instance|Unknown argument|JOB_EPOCH_HISTORY", failure.stderr):
                return []
            raise

    def _ads(self, *argv: str, attributes: str) -> Ads:
        return json_ads(self.commands.run([*argv, "-json", "-attributes", attributes]))

    def _nodes(self) -> list[Node]:
        return readable("condor_status", read_nodes(self._ads("condor_status", attributes=SLOT_ATTRIBUTES)))

    def _queues(self) -> list[Queue]:
        if self.version is None and (found := re.search(r"\d+(?:\.\d+)+", self.commands.run(["condor_version"]))):
            self.version = found[0]
        return [Queue(name=QUEUE, available=True, default=True)]

    def _jobs(self) -> list[Job]:
        ads = self._ads("condor_q", "-allusers", attributes=JOB_ATTRIBUTES)
        self._evaluate_requests(ads)
        jobs = readable("condor_q", read_jobs(ads))
        if self.settings.poll.accounting:
            self._earlier_runs.note_queue((ad for _, ad in ads), jobs)
        return jobs

    def _evaluate_requests(self, ads: Ads) -> None:
        """Replace the requests that are expressions, which -json prints as they were written, with their values."""
        wanting = {
            f"{ad.get('clusterid')}.{ad.get('procid')}": ad for _, ad in ads if EXPRESSION in map(ad.get, _REQUESTS)
        }
        if not wanting:
            return
        try:
            # `ceiling` gives a number or nothing, so no job's text can pass for another job's line.
            printed = self.commands.run(["condor_q", "-allusers", "-af:j", *(f"ceiling({name})" for name in _REQUESTS)])
        except SchedulerError as error:
            lose_value("the requests that are expressions", str(error))
            return
        for job_id, *amounts in filter(None, map(str.split, printed.splitlines())):
            ad = wanting.get(job_id, {})
            for name, value in zip(_REQUESTS, amounts, strict=False):
                if ad.get(name) == EXPRESSION and value.isdecimal():
                    ad[name] = value


def _last_run(ad: Fields) -> tuple[int, Job]:
    """Return when a job got its last word, which for a removed one can be long after its run, and that run."""
    run = job_from(ad)
    return max(run.end or 0, uncounted(lambda: epoch(ad.get("enteredcurrentstatus"))) or 0), run
