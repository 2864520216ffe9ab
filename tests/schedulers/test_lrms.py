"""The LRMS description, against worked examples and against the schedulers' own commands."""

import json
import os
import re
import subprocess
from importlib.resources import files

import jsonschema
import pytest

from nodetide_consumers.standins.lrms.describe import describe
from nodetide_consumers.standins.lrms.measured import measured_in
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.lrms import LrmsInfo, LrmsOptions, Measured, options_from_query, parse_options
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Allocation, Job, Node, Queue, Snapshot, SourceStatus
from tests.services.processes import free_port
from tools.message_reference import json_schema

GIB = 1 << 30
NOW = 1798196400000
GONE = "9999999"  # above the largest process id


def published(name):
    return files("nodetide_schemas").joinpath(f"json/lrms-{name}.v1.schema.json").read_text()


def validated(result):
    jsonschema.validate(result, json.loads(published("info")))
    return result


def lrms_info(nodetide, *arguments, **options):
    no_server = f"http://127.0.0.1:{free_port()}"
    result = nodetide.run("lrms-info", "--server", no_server, *arguments, check=True, **options)
    assert "flaw" not in result.stderr
    return validated(json.loads(result.stdout))


def cluster_snapshot(**changes):
    def node(name, cpus, held, queues, available=True):
        return Node(name=name, available=available, cpus=cpus, cpus_alloc=held, queues=queues)

    def pending(job_id, user, queues, **fields):
        return Job(id=job_id, user=user, queues=queues, state="pending", **fields)

    first = node("n1", 32, 8, ["gpu", "gpu-long"])
    first.mem, first.swap, first.sockets, first.os, first.arch = 64 * GIB, GIB, 2, "Linux 5.14.0 #1 SMP", "x86_64"
    hosts = [Allocation(node=name, cpus=8) for name in ("n2", "n1")]
    fields = {
        "scheduler": "slurm",
        "scheduler_version": "25.11.1",
        "ts": NOW,
        "interval": 30,
        "nodes": [first, node("n2", 8, 8, ["gpu"]), node("n3", 32, 0, ["gpu"], available=False)],
        "queues": [Queue(name="gpu", available=True, time_limit=7200), Queue(name="gpu-long", available=False)],
        "jobs": [
            Job(id="1", name="mpi", user="ana", queues=["gpu"], state="running", start=NOW - 90_000, cpus=16, nodes=2),
            pending("2", "ben", ["gpu"], array_id="2", array_ranges=[(1, 10, 3)], count=4, cpus=2, priority=9),
            pending("3", "ana", ["gpu-long", "gpu"], cpus=1, held=True),
            pending("4", "ana", ["gpu"], cpus=4, priority=1, reason="Priority"),
        ],
    }
    fields["jobs"][0].allocations, fields["jobs"][0].time_limit = hosts, 600
    return Snapshot(**fields | changes)


def test_the_published_schemas_are_current():
    assert (published("options"), published("info")) == (json_schema(LrmsOptions), json_schema(LrmsInfo))


def test_a_worked_example():
    options = options_from_query("SLURM", ["gpu", "gpu-long", "gone"], ["ana"], ["1", "2_4", "2_5", "3", "4", "9"])

    result = validated(describe(cluster_snapshot(), options, {"1": Measured(1400.4, 3 * GIB)}))

    assert result["cluster"] == {
        "lrms_type": "SLURM",
        "lrms_glue_type": "slurm",
        "lrms_version": "25.11.1",
        "totalcpus": 72,
        "usedcpus": 16,
        "queuedcpus": 13,
        "queuedjobs": 6,
        "runningjobs": 1,
        "cpudistribution": "8cpu:1 32cpu:2",
    }
    gpu, closed, gone = result["queues"].values()
    assert (gpu["status"], gpu["running"], gpu["queued"], gpu["totalcpus"], gpu["maxwalltime"]) == (24, 16, 6, 72, 7200)
    assert gpu["users"] == {"ana": {"freecpus": {"24": 120}, "queuelength": 2}}
    assert (closed["status"], closed["queued"], closed["users"]["ana"]["freecpus"]) == (-1, 1, {"0": 0})
    assert (gone["status"], gone["totalcpus"]) == (-1, 0)
    assert (gpu["nodes"], closed["nodes"], gone["nodes"]) == (["n1", "n2", "n3"], ["n1"], [])
    assert result["jobs"]["1"] == {
        "status": "R",
        "cpus": 16,
        "mem": 3 << 20,
        "cputime": 1400,
        "walltime": 90,
        "reqwalltime": 600,
        "reqcputime": 9600,
        "nodes": ["n1", "n2"],
        "comment": ["mpi"],
    }
    assert [(job["status"], job.get("rank")) for job in result["jobs"].values()] == [
        ("R", None),
        ("Q", 1),
        ("EXECUTED", None),
        ("H", 1),
        ("Q", 5),
        ("EXECUTED", None),
    ]
    assert result["nodes"]["n1"] == {
        "isavailable": 1,
        "isfree": 1,
        "pmem": 64 << 20,
        "vmem": 65 << 20,
        "slots": 32,
        "lcpus": 32,
        "pcpus": 2,
        "tags": [],
        "sysname": "Linux",
        "release": "5.14.0",
        "machine": "x86_64",
    }
    assert [(node["isavailable"], node["isfree"]) for node in result["nodes"].values()] == [(1, 1), (1, 0), (0, 0)]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"queues": {}, "jobs": []}, "lrms"),
        ({"lrms": "sge", "jobs": []}, "queues"),
        ({"lrms": "sge", "queues": {}}, "jobs"),
        ({"lrms": "sge", "queues": {"all.q": {}}, "jobs": []}, "users"),
    ],
)
def test_a_missing_option_is_an_error(options, named):
    with pytest.raises(NodetideError, match=named):
        parse_options(options)
    with pytest.raises(jsonschema.ValidationError, match=named):
        jsonschema.validate(options, json.loads(published("options")))


def test_a_flaw_in_the_result_is_a_warning(caplog):
    result = describe(cluster_snapshot(scheduler_version=None), options_from_query("slurm", [], [], []), {})

    assert result["queues"].keys() == {"gpu", "gpu-long"}
    assert "lrms_version" in caplog.text


def test_jobs_are_not_called_finished_while_the_scheduler_is_silent():
    snapshot = cluster_snapshot(jobs=[], sources={"jobs": SourceStatus(error="squeue timed out")})

    with pytest.raises(NodetideError, match="squeue timed out"):
        describe(snapshot, options_from_query("slurm", [], [], ["1"]), {})


def test_a_job_is_measured_only_when_all_its_nodes_report():
    def sample(node, ts, cpu_s):
        jobs = [JobSample(id="1", since=0, cpu_s=cpu_s, mem=GIB)]
        return Sample(v=1, cluster="c", node=node, ts=ts, epoch="e", seq=ts, interval=10, jobs=jobs)

    jobs = cluster_snapshot().jobs

    assert measured_in([sample("n1", 2, 20), sample("n1", 1, 10)], jobs) == {}
    assert measured_in([sample("n1", 2, 20), sample("n1", 1, 10), sample("n2", 1, 5)], jobs) == {"1": (25, 2 * GIB)}


def test_pbs_ids_are_taken_as_qsub_prints_them(site, nodetide):
    site.play("pbs")
    options = {"lrms": "pbspro", "pbs_bin_path": "/x", "queues": {"workq": {"users": ["ana", "eve"]}}}

    result = lrms_info(
        nodetide,
        "--options",
        "-",
        input=json.dumps(options | {"jobs": ["12.head", 13]}),
        env={"PATH": os.environ["PATH"]},
    )

    assert {name: job["status"] for name, job in result["jobs"].items()} == {"12.head": "R", "13": "H"}
    assert (result["jobs"]["12.head"]["cputime"], result["jobs"]["12.head"]["mem"]) == (105, 1024)
    assert [user["freecpus"] for user in result["queues"]["workq"]["users"].values()] == [{"6": 1440}, {"0": 1440}]


def test_fork_describes_this_machine_and_a_process(nodetide):
    program = "held = b'x' * (64 << 20); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["/usr/bin/python3", "-c", program], start_new_session=True, **pipes) as process:
        process.stdout.readline()
        result = lrms_info(nodetide, "--lrms", "fork", "--queue", "local", "--job", str(process.pid), "--job", GONE)
        process.communicate(b"\n")

    job, (node,) = result["jobs"][str(process.pid)], result["nodes"].values()
    assert (job["status"], result["jobs"][GONE]["status"]) == ("R", "EXECUTED")
    assert 64 << 10 <= job["mem"] < 100 << 10
    assert result["cluster"]["totalcpus"] == result["queues"]["local"]["totalcpus"] == os.cpu_count()
    assert node["pmem"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 1024
    assert (node["release"], node["machine"]) == (os.uname().release, os.uname().machine)


def test_grid_engine_agrees_with_its_own_commands(sge, nodetide):
    running = sge.qsub("sleep 600", "-pe", "smp", "3", "-q", "all.q", "-l", "h_rt=0:20:0,gpu=0")
    stopped = sge.qsub("sleep 600", "-q", "all.q", user="bob")
    waiting = sge.qsub("true", "-t", "1-9:2", "-pe", "smp", "6", "-q", "all.q", "-l", "gpu=9", "-w", "n", user="bob")
    held = sge.qsub("true", "-h", "-q", "short.q")
    for job_id in (running, stopped):
        sge.wait_for_state(job_id, "r")
    sge.run("qmod", "-sj", stopped)
    sge.wait_for_state(stopped, "s")
    asked = [word for job in (running, stopped, f"{waiting}.9", held) for word in ("--job", job)]

    sge.run("qmod", "-d", "short.q")
    try:
        result = lrms_info(nodetide, "--lrms", "sge", "--user", "bob", *asked, prefix=sge.command_prefix())
        summary = {row[0]: row for row in map(str.split, sge.run("qstat", "-g", "c").stdout.splitlines()[2:])}
        pending = sge.run("qstat", "-u", "*", "-s", "p", "-g", "d").stdout.splitlines()[2:]
    finally:
        sge.run("qmod", "-e", "short.q")

    cluster, queue = result["cluster"], result["queues"]["all.q"]
    _, _, used, _, available, total, *_ = summary["all.q"]
    assert cluster["lrms_version"] == sge.run("qstat", "-help").stdout.splitlines()[0]
    assert cluster["totalcpus"] == sum(int(row[5]) for row in summary.values())
    assert (cluster["usedcpus"], queue["status"], queue["totalcpus"]) == (int(used), int(available), int(total))
    assert cluster["queuedjobs"] == len(pending) == 6
    assert (cluster["queuedcpus"], cluster["runningjobs"], queue["running"], queue["suspended"]) == (31, 1, 3, 1)
    assert queue["users"]["bob"] == {"freecpus": {available: 0}, "queuelength": 5}
    assert (result["queues"]["short.q"]["status"], result["queues"]["short.q"]["queued"]) == (-1, 1)
    assert [job["status"] for job in result["jobs"].values()] == ["R", "S", "Q", "H"]
    assert (result["jobs"][running]["nodes"], result["jobs"][running]["reqwalltime"]) == (["node1"], 1200)
    assert result["nodes"]["node1"]["lcpus"] == int(sge.run("qhost", "-h", "node1").stdout.split("node1")[1].split()[1])


def test_slurm_agrees_with_its_own_commands(slurm, nodetide):
    running = slurm.sbatch("sleep 600", "-N2", "-n3", "-p", "cpu", "--mem=100", "-t", "20")
    array = slurm.sbatch("true", "--array=1-9:2", "-c2", "-p", "gpu", "--begin=now+1day", user="bob")
    held = slurm.sbatch("true", "--hold", "-p", "cpu")
    slurm.wait_for_state(running, "RUNNING")
    asked = [word for job in (running, f"{array}_3", held) for word in ("--job", job)]

    result = lrms_info(nodetide, "--lrms", "slurm", "--user", "bob", *asked, prefix=slurm.command_prefix())

    def words(*command):
        return slurm.run(*command).stdout.split()

    cluster = result["cluster"]
    used, _, _, total = map(int, words("sinfo", "-h", "-o", "%C")[0].split("/"))
    pending = words("squeue", "-h", "-r", "-t", "PENDING", "-o", "%C")
    assert cluster["lrms_version"] == words("sinfo", "--version")[-1]
    assert (cluster["usedcpus"], cluster["totalcpus"], cluster["runningjobs"]) == (used, total, 1)
    assert (cluster["queuedjobs"], cluster["queuedcpus"]) == (len(pending), sum(map(int, pending))) == (6, 11)
    for name, queue in result["queues"].items():
        _, idle, _, total = map(int, words("sinfo", "-h", "-p", name, "-o", "%C")[0].split("/"))
        assert (queue["status"], queue["totalcpus"]) == (idle, total)
        assert queue["running"] == sum(map(int, words("squeue", "-h", "-p", name, "-t", "R", "-o", "%C")))
        assert queue["users"]["bob"]["queuelength"] == len(words("squeue", "-hr", "-p", name, "-u", "bob", "-o", "%i"))
    assert [job["status"] for job in result["jobs"].values()] == ["R", "Q", "H"]
    hosts = words("scontrol", "show", "hostnames", words("squeue", "-h", "-j", running, "-o", "%N")[0])
    assert (result["jobs"][running]["nodes"], result["jobs"][running]["reqwalltime"]) == (hosts, 1200)
    for name, mebibytes in re.findall(r"(\S+) (\d+)", slurm.run("sinfo", "-hN", "-o", "%N %m").stdout):
        assert result["nodes"][name]["pmem"] == int(mebibytes) * 1024
