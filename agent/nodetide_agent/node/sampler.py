"""Takes one sample of a node."""

import logging
import time

from msgspec.structs import replace

from nodetide_agent.node.collectors.energy import EnergyShares
from nodetide_agent.node.collectors.protocol import Clock, SampleFields
from nodetide_agent.node.collectors.registry import OPTIONAL, Collectors, OptionalSource
from nodetide_agent.node.gpus import amd, nvidia
from nodetide_agent.node.gpus.other_makes import has_other_makes
from nodetide_agent.node.gpus.readings import attribute_gpus
from nodetide_agent.node.inside.looker import Looker
from nodetide_agent.node.jobs.cgroup_jobs import NodeContext
from nodetide_agent.node.jobs.tracker import JobTracker
from nodetide_agent.node.source_health import SourceStates, describe
from nodetide_agent.node.user_names import UserNames
from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_GPUS_PER_NODE, MAX_JOBS_PER_NODE, MAX_MESSAGE_BYTES
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import SOURCE_OK, JobSample, Sample
from nodetide_schemas.settings import Settings
from nodetide_schemas.version import __version__

log = logging.getLogger(__name__)

_MOST_BYTES = MAX_MESSAGE_BYTES - 1000  # delivery adds its own fields
_JOBS_THAT_ALWAYS_FIT = 100


class Sampler:
    """Reads the node that `settings.node.root` shows. Rates are absent from the first sample.

    `state_dir` keeps one small file, so that a job's `since` survives a restart. `clock` is monotonic.
    """

    def __init__(
        self,
        settings: Settings,
        node: str,
        state_dir: str | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        root = settings.node.root.rstrip("/")
        self._settings = settings
        self._node = node
        self._clock = clock
        self._health = SourceStates()
        self._nvidia = nvidia.NvidiaGpus(settings.node.gpu_release_s)
        optional = OPTIONAL | {
            "nvidia": OptionalSource(nvidia.has_driver, lambda _: self._nvidia),
            "amd": OptionalSource(amd.find_cards, lambda _: amd.AmdGpus(root, node)),
        }
        wanted = {name: source for name, source in optional.items() if name not in settings.node.skip}
        self._has_unread_gpus = not {"nvidia", "amd"} <= wanted.keys() or has_other_makes(root)
        self._sources = Collectors(root, wanted, self._health, clock)
        self._jobs = JobTracker(settings.node, root, node, state_dir, clock)
        self._looker = None if "inside" in settings.node.skip else Looker(root)
        self._energy = EnergyShares()
        self._users = UserNames(root)
        self._site = None
        if settings.node.textfile_dir or settings.node.collectors:
            from nodetide_agent.node.site.sources import SiteSources

            self._site = SiteSources(settings, self._health)

    def take(self, epoch: str, seq: int) -> Sample:
        """Never raises, and waits no more than a moment for a source that hangs."""
        now, ts = self._clock(), now_ms()
        if self._site:
            self._site.start()
        fields = self._sources.start(now)
        jobs = self._read_jobs(now, fields)
        if self._looker:
            self._look_inside(self._looker, jobs or [], now, fields.get("cpus"))
        fields.update(self._sources.finish())
        if self._site:
            fields["extra"] = self._site.finish()
        self._add_gpus(fields, jobs or [])
        if jobs and "energy_j" in fields:
            self._energy.attribute(jobs, fields)
        strays = self._jobs.strays and [replace(stray) for stray in self._jobs.strays]
        for owned in (jobs, strays):
            for each in owned or ():
                if each.uid is not None:
                    each.user = self._users.name(each.uid, now)
        sample = Sample(
            v=1,
            cluster=self._settings.cluster,
            node=self._node,
            ts=ts,
            epoch=epoch,
            seq=seq,
            interval=self._settings.agent.interval,
            agent_version=__version__,
            sources=dict(self._health.states),
            jobs=jobs,
            strays=strays,
            **fields,
        )
        if jobs and len(jobs) > _JOBS_THAT_ALWAYS_FIT:
            fit_in_a_message(sample, jobs)
        return sample

    def release_gpus(self) -> None:
        """Let go of NVML for a while, so that a GPU can be reset. Any thread may call this."""
        self._nvidia.release()

    def close(self) -> None:
        self._sources.close()
        if self._site:
            self._site.close()
        self._nvidia.close()
        self._jobs.close()
        self._users.close()

    def _read_jobs(self, now: float, fields: SampleFields) -> list[JobSample] | None:
        try:
            jobs = self._jobs.read(
                now, NodeContext(fields.get("cpus"), fields.get("oom_kills"), fields.get("swap_total"))
            )
        except Exception as error:
            log.debug("reading jobs failed", exc_info=True)
            self._health.failed("jobs", describe(error))
            return None
        if self._jobs.naming is None:
            self._health.absent("job_names")
        elif self._jobs.naming == SOURCE_OK:
            self._health.ok("job_names")
        else:
            self._health.failed("job_names", self._jobs.naming)
        if self._jobs.fault:
            self._health.failed("jobs", self._jobs.fault)
        elif jobs is None:
            self._health.absent("jobs")
        else:
            self._health.ok("jobs")
        # With a fault, an empty list would claim that the node is idle.
        return jobs or (None if self._jobs.fault else jobs)

    def _look_inside(self, looker: Looker, jobs: list[JobSample], now: float, node_cpus: int | None) -> None:
        looker.add_looks(jobs, self._jobs.newly_listed(), now, node_cpus)
        if fault := looker.fault:
            self._health.failed("inside", fault)
        else:
            self._health.absent("inside")

    def _add_gpus(self, fields: SampleFields, jobs: list[JobSample]) -> None:
        if fault := fields.pop("nvidia_fault", None):
            self._health.failed("nvidia", fault)
        if readings := (fields.pop("nvidia", []) + fields.pop("amd", []))[:MAX_GPUS_PER_NODE]:
            fields["gpus"] = [reading.gpu for reading in readings]
            attribute_gpus(readings, jobs, self._jobs.job_of)
        elif self._has_unread_gpus:
            fields["gpus_unread"] = True


def fit_in_a_message(sample: Sample, jobs: list[JobSample]) -> None:
    """Drop the jobs' least needed values and then, if that is not enough, the jobs that use least."""
    if len(jobs) <= MAX_JOBS_PER_NODE and len(encode(sample)) <= _MOST_BYTES:
        return
    for job in jobs:
        job.pressure = job.io = job.inside = None
    ranked = sorted(jobs, key=lambda job: (job.cpus_used or 0, job.mem or 0), reverse=True)
    kept: list[JobSample] = []
    sample.jobs, sample.jobs_omitted = kept, len(jobs)
    room = _MOST_BYTES - len(encode(sample))
    for job in ranked[:MAX_JOBS_PER_NODE]:
        room -= len(encode(job)) + 1
        if room < 0:
            break
        kept.append(job)
    sample.jobs_omitted = len(jobs) - len(kept)
