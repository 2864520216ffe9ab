"""A small cluster with known values, published to Kafka and served by the real `serve` and `sink`."""

import threading
from contextlib import contextmanager
from itertools import count

import httpx
from msgspec.structs import replace

from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.codec import encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.inside import Inside, ProgramUse, StepUse, Threads
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Allocation, FinishedRun, Job, Node, Queue, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.topics import JOBS
from tests.live.publishing import Publisher
from tests.services.processes import free_port, wait_until

GIB = 2**30
MINUTE = 60_000
NASTY = "<img src=x onerror=alert(1)>\x1b[2J\x9b\u202e[bold]\n"
NASTY_AS_TEXT = r"<img src=x onerror=alert(1)>\x1b[2J\x9b\u202e[bold]"
NODES = [f"cn{number}" for number in range(1, 61)]
SILENT = "cn60"
# The CPUs that each job uses of the 8 that it holds, on each of its nodes.
USED = {"101": {"cn2": 0.0}, "102": {"cn3": 8.0, "cn4": 6.0}}


class Site:
    def __init__(self, nodetide, kafka, cluster, store=None):
        self.nodetide = nodetide
        self.began = now_ms() - 20 * MINUTE
        self.store = store or f"sqlite:///{nodetide.directory}/{cluster}.db"
        self.env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": cluster}
        settings = Settings(cluster=cluster, kafka=KafkaSettings(brokers=kafka.address))
        create_topics(settings)
        self.publisher = Publisher(settings)
        self._numbers = count()

    def serve(self, port=None, **env):
        """Start a server, and return its process and URL."""
        address = f"127.0.0.1:{port or free_port()}"
        process = self.nodetide.start("serve", "--listen", address, "--store", self.store, env=self.env | env)
        url = f"http://{address}"
        process.wait_until(lambda: _get(f"{url}/readyz"), 60, "serve to be ready")
        return process, url

    def publish(self, interval=5):
        """Publish one snapshot, and a sample of each node."""
        number = next(self._numbers)
        nodes = [Node(name=name, available=True, state="mixed", queues=["batch"], cpus=16) for name in NODES]
        waiting = self._job("103", "ana", "later", state="pending", start=None, reason="Priority", cpus=32, nodes=2)
        jobs = [self._running("101", "mallory", NASTY), self._running("102", "ana", "relax"), waiting]
        queues = [Queue(name="batch", available=True)]
        self.publisher.snapshot(
            Snapshot(scheduler="slurm", ts=now_ms(), interval=interval, nodes=nodes, jobs=jobs, queues=queues), number
        )
        self.publisher.sample(*(self._sample(name, number, interval) for name in NODES if name != SILENT))

    def publish_the_past(self):
        """Publish the jobs' samples so far, a finding on job 101, and job 90, which ended when its node failed."""
        for minute in range(20):
            ts = self.began + minute * MINUTE
            past = {"epoch": "past", "ts": ts, "age": (now_ms() - ts) / 1000}
            self.publisher.sample(*(replace(self._sample(node, minute, 60), **past) for node in ("cn2", "cn3", "cn4")))
        idle = {"job": "101", "user": "mallory", "nodes": ["cn2"], "evidence": {"efficiency": 0.01, "mem": 2 * GIB}}
        self._finding("job_idle", "101", f"Job 101 {NASTY} is idle.", **idle)
        self._finding("node_silent", SILENT, f"Node {SILENT} has gone silent.", nodes=[SILENT])
        held = [Allocation(node=SILENT, cpus=8)]
        ended = {"state": "node_fail", "end": self.began + 10 * MINUTE, "failed_node": SILENT, "allocations": held}
        job = self._job("90", "ana", "doomed", cpus=8, **ended)
        run = FinishedRun(v=1, cluster=self.publisher.cluster, scheduler="slurm", ts=now_ms(), job=job)
        self.publisher.send(JOBS, "90", encode(run))

    def _finding(self, rule, subject, summary, **fields):
        fields |= {"id": f"{rule}:{subject}@1+2", "severity": "warning", "opened": self.began + 9 * MINUTE}
        self.publisher.finding(Finding(v=1, cluster="x", rule=rule, summary=summary, advice="Look into it.", **fields))

    def _job(self, job_id, user, name, **fields):
        usual = {"state": "running", "submit": self.began - MINUTE, "start": self.began, "time_limit": 3600}
        return Job(id=job_id, user=user, name=name, queues=["batch"], **usual | fields)

    def _running(self, job_id, user, name):
        held = [Allocation(node=node, cpus=8, mem=16 * GIB) for node in USED[job_id]]
        count = len(held)
        return self._job(job_id, user, name, allocations=held, nodes=count, cpus=8 * count, mem=16 * GIB * count)

    def _sample(self, node, seq, interval):
        memory = {"mem": 2 * GIB, "mem_shared": GIB // 2, "mem_cache": 3 * GIB}
        jobs = [
            JobSample(id=job, user=user, since=self.began, cpus_used=USED[job][node], **memory)
            for job, user in (("101", "mallory"), ("102", "ana"))
            if node in USED[job]
        ]
        for job in jobs:
            job.inside = _look(job, interval, (now_ms() - self.began) // 1000) if job.id == "102" else None
        use = {"cpu_busy": sum(job.cpus_used for job in jobs) / 16, "mem_total": 64 * GIB, "mem_available": 48 * GIB}
        return Sample(
            v=1, cluster="x", node=node, ts=now_ms(), epoch="e", seq=seq, interval=interval, cpus=16, jobs=jobs, **use
        )


def _look(job, interval, age):
    """Job 102 is healthy but on the node where it uses only 6 CPUs."""
    threads = Threads(
        count=9, running=8, busy=8, busy_cpus=int(job.cpus_used), waiting=8 - job.cpus_used, program=NASTY
    )
    steps = [
        StepUse(name="0", age=age // 2, cpu_s=job.cpus_used * age / 2, mem=job.mem),
        StepUse(name="batch", age=age),
    ]
    programs = [ProgramUse(name=NASTY, cpus_used=job.cpus_used, mem=job.mem)]
    return Inside(seconds=interval, cpus_used=job.cpus_used, threads=threads, steps=steps, programs=programs)


def _get(url):
    try:
        response = httpx.get(url, trust_env=False)
    except httpx.TransportError:
        return None
    return response if response.is_success else None


@contextmanager
def running_site(nodetide, kafka, cluster, store=None):
    """Yield a Site that keeps publishing, once its server at `.url` knows all about it."""
    site, stop = Site(nodetide, kafka, cluster, store), threading.Event()

    def keep_publishing():
        while not stop.wait(5 if site.url else 1):
            site.publish()

    def answer(route):
        return (response := _get(f"{url}/api/v1/{route}")) and response.json()

    site.url = None
    nodetide.start("sink", site.store, env=site.env)
    _, url = site.serve()
    site.publish_the_past()
    publishing = threading.Thread(target=keep_publishing)
    publishing.start()
    try:
        wait_until(
            lambda: (answer("jobs/102/history") or {}).get("times", [])[1:] and answer("jobs/90"), what="history"
        )
        wait_until(lambda: answer("jobs/101")["review"].get("options"), what="enough samples for advice")
        wait_until(lambda: answer("runs?state=running"), what="the first snapshot to be stored")
        site.url = url
        yield site
    finally:
        stop.set()
        publishing.join()
