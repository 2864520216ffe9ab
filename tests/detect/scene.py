"""A small cluster written by hand, played through an engine on event time."""

from msgspec.structs import replace

from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.detect.rule_tables import DetectSettingsWithRules
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Gpu, JobSample, Sample
from nodetide_schemas.scheduler import Allocation, Job, Node, Snapshot, SourceStatus

GIB = 2**30
START = 1_798_000_200_000


def gpu(minor, **values):
    healthy = {"util": 0.9, "power_w": 300.0, "power_limit_w": 400.0, "throttled": [], "errors": 0}
    return Gpu(uuid=f"GPU-{minor}", minor=minor, **healthy | values)


class Scene:
    """Nodes and jobs are healthy until a test changes them. A value may be a function of the seconds played."""

    def __init__(self, nodes=4, scheduler="slurm", interval=10, start=START, cluster="test", **settings):
        self.settings = DetectSettingsWithRules(**settings)
        self.cluster, self.scheduler, self.interval, self.start = cluster, scheduler, interval, start
        self.engine = Engine(cluster, self.settings)
        names = [f"n{number:03}" for number in range(1, nodes + 1)]
        self.listed = {name: Node(name=name, available=True, state="mixed", queues=["cpu"]) for name in names}
        self.readings = {name: {} for name in names}
        self.silent = set()
        self.polling = scheduler is not None
        self.jobs, self.parts = {}, {}
        self.seconds = 0
        self.history, self.changes = [], []

    @property
    def now(self):
        return self.start + self.seconds * 1000

    def run(self, job_id, nodes=("n001",), cpus=8, age=3600, gpu_minors=None, job=None, **measured):
        started = self.now - age * 1000
        gpus = len(gpu_minors) if gpu_minors else None
        held = [Allocation(node=node, cpus=cpus, mem=16 * GIB, gpus=gpus, gpu_minors=gpu_minors) for node in nodes]
        described = {"user": "ana", "queues": ["cpu"], "gpus": gpus and gpus * len(nodes), **(job or {})}
        self.jobs[job_id] = Job(id=job_id, state="running", start=started, allocations=held, **described)
        healthy = {"cpus": cpus, "cpus_used": cpus * 0.95, "cpu_s": age * cpus, "mem": 8 * GIB, "mem_limit": 16 * GIB}
        for node in nodes:
            self.parts[job_id, node] = {"since": started, "procs": 3, **healthy, **measured}

    def change(self, job_id, node=None, **measured):
        for (other, where), values in self.parts.items():
            if other == job_id and node in (None, where):
                values.update(measured)

    def end(self, job_id, state=None, lives_on=False):
        job = self.jobs.pop(job_id)
        if state:
            self.jobs[job_id] = replace(job, state=state, end=self.now)
        if not lives_on:
            self.parts = {key: values for key, values in self.parts.items() if key[0] != job_id}

    def messages(self):
        """Return the messages of this second."""
        messages = []
        if self.polling and self.seconds % (3 * self.interval) == 0:
            nodes, jobs = list(self.listed.values()), list(self.jobs.values())
            messages.append(
                Snapshot(
                    scheduler=self.scheduler,
                    ts=self.now,
                    interval=3 * self.interval,
                    sources={name: SourceStatus(read_at=self.now) for name in ("nodes", "jobs")},
                    nodes=nodes,
                    jobs=jobs,
                )
            )
        return messages + [self._sample(node) for node in self.readings if node not in self.silent]

    def play(self, seconds):
        """Return the findings that opened meanwhile."""
        before = len(self.changes)
        for _ in range(seconds // self.interval):
            for message in self.messages():
                self.history.append((message, self.now))
                self.changes += self.engine.add(message, self.now)
            self.seconds += self.interval
        self.changes += self.engine.advance(self.now)
        assert self.engine.rule_errors == 0
        for finding in self.changes[before:]:
            assert MessageDecoder(Finding).decode(encode(finding)) == finding
        return [finding for finding in self.changes[before:] if finding.resolved is None and not finding.revision]

    @property
    def updates(self):
        return [finding for finding in self.changes if finding.resolved is None and finding.revision]

    @property
    def resolved(self):
        return [finding for finding in self.changes if finding.resolved is not None]

    def _sample(self, node):
        jobs = [JobSample(id=job, **self._now(values)) for (job, where), values in self.parts.items() if where == node]
        for job in jobs:
            self.parts[job.id, node]["cpu_s"] = (job.cpu_s or 0) + (job.cpus_used or 0) * self.interval
        healthy = {"ts": self.now, "cpus": 32, "cpu_busy": 0.5, "load": (8.0, 8.0, 8.0), "strays": [], "oom_kills": 0}
        memory = {"mem_total": 128 * GIB, "mem_available": 64 * GIB}
        fields = healthy | memory | {"jobs": jobs} | self._now(self.readings[node])
        return Sample(
            v=1, cluster=self.cluster, node=node, epoch="e", seq=self.seconds, interval=self.interval, **fields
        )

    def _now(self, values):
        return {name: value(self.seconds) if callable(value) else value for name, value in values.items()}


def rules(findings):
    return [finding.rule for finding in findings]
