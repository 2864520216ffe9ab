"""Each back end's jobs meet the agent's in live state, with the GPUs that they hold and do not touch."""

import json
import shlex

import pytest

from nodetide_schemas.sample import Gpu
from tests.live.examples import folded
from tests.node.machine import CGROUP, Machine
from tests.schedulers.clusters import DATA

# The driver lists them in the order of the PCI bus, which is not that of their device numbers.
GPUS = [
    Gpu(uuid=f"GPU-{letter * 8}-0000", minor=minor, util=0) for letter, minor in zip("abcd", (2, 3, 0, 1), strict=True)
]
LISTINGS = {
    "pbs": ("qstat -f -t -F json", "qstat-f.json"),
    "torque": ("qstat -x -t", "qstat-x.xml"),
    "lsf": ("bjobs *-json", "bjobs.json"),
    "htcondor": ("condor_q *-json*", "condor_q.json"),
}
CONDOR_SLOT = "htcondor/condor_var_lib_condor_execute_slot1_1@cn1"


def edit_answer(site, line, path, old, new):
    assert old in path.read_text()
    edited = site.folder / path.name
    edited.write_text(path.read_text().replace(old, new))
    site.answer(line, f"cat {shlex.quote(str(edited))}")


def play(site, kind, old, new):
    line, file = LISTINGS[kind]
    edit_answer(site.play(kind), line, DATA / kind / file, old, new)
    if kind == "lsf":
        edit_answer(site, "bhosts *-json", DATA / "lsf/bhosts.json", '"MAX"', '"NGPUS":"4","MAX"')


def live_view(site, root, cgroup, gpus=None, task=0):
    """Poll the scheduler, sample a node whose one process is in `cgroup`, and fold the two."""
    with Machine(root, node="cn1.example.org") as machine:
        machine.write(f"{CGROUP}/{cgroup}", {"cgroup.procs": 7})
        if cgroup == CONDOR_SLOT:
            machine.process(6, "condor_starter", uid=0)
        machine.process(7, parent=6, environ=f"LSB_JOBINDEX={task}\0")
        machine.write("var/lib/condor/execute/dir_6", {".job.ad": f"ClusterId = 12\nProcId = {task}"})
        sample = machine.take()
    sample.gpus = gpus
    snapshot = site.poller().poll()
    return folded([sample], snapshot, snapshot.ts).view(snapshot.ts)


@pytest.mark.parametrize(
    ("kind", "old", "new", "cgroup", "task", "job_id"),
    [
        ("pbs", "", "", "pbs_jobs.service/jobid/12.head", 0, "12"),
        ("pbs", "12.head", "12[0].head", "pbs_jobs.service/jobid/12[0].head", 0, "12[0]"),
        ("pbs", "12.head", "12[3].head", r"pbspro.slice/pbspro-12\x5b3\x5d.head.slice", 3, "12[3]"),
        ("torque", "", "", "torque/12.head", 0, "12"),
        ("torque", "12.head", "12[3].head", "torque/12[3].head", 3, "12[3]"),
        ("lsf", "", "", "lsf/hpc/job.12.1.2", 0, "12"),
        ("lsf", '"JOBINDEX":"0"', '"JOBINDEX":"3"', "lsf/hpc/job.12.1.2", 3, "12[3]"),
        ("htcondor", "", "", CONDOR_SLOT, 0, "12.0"),
        ("htcondor", '"ProcId": 0', '"ProcId": 3', CONDOR_SLOT, 3, "12.3"),
    ],
)
def test_the_scheduler_and_the_agent_mean_the_same_job(site, tmp_path, kind, old, new, cgroup, task, job_id):
    play(site, kind, old, new)

    view = live_view(site, tmp_path / "root", cgroup, task=task)

    (job,) = (job for job in view.job_states.values() if job.state != "pending")
    assert (job.id, job.user, job.cpus_alloc, job.nodes_reporting) == (job_id, "ana", 2, 1)


def assigned(gpus):
    return '"JobStatus": 2', f'"JobStatus": 2, "RequestGPUs": 1, "AssignedGPUs": {json.dumps(gpus)}'


@pytest.mark.parametrize(
    ("kind", "change", "cgroup", "gpus", "expected"),
    [
        ("torque", ("", ""), "torque/12.head", GPUS, ["d"]),
        ("torque", ("gpu/3", "gpu/0+cn1-gpu/2+cn1-gpu/2"), "torque/12.head", GPUS, ["a", "c"]),
        ("torque", ("gpu/3", "gpu/1"), "torque/12.head", GPUS[1:], []),  # With one missing, an index is unsafe.
        ("lsf", ("", ""), "lsf/hpc/job.12.1.2", GPUS, ["d"]),
        ("htcondor", assigned("GPU-bbbbbbbb"), CONDOR_SLOT, GPUS, ["b"]),
        ("htcondor", assigned("CUDA1"), CONDOR_SLOT, GPUS, []),
        ("pbs", ("", ""), "pbs_jobs.service/jobid/12.head", GPUS, []),
        ("pbs", ("ngpus=1)", "ngpus=4)"), "pbs_jobs.service/jobid/12.head", GPUS, ["a", "b", "c", "d"]),
    ],
)
def test_a_gpu_that_is_held_and_never_touched_is_the_jobs(site, tmp_path, kind, change, cgroup, gpus, expected):
    play(site, kind, *change)

    view = live_view(site, tmp_path / "root", cgroup, gpus)

    (job,) = (job for job in view.job_states.values() if job.state != "pending")
    (part,) = view.parts_of(view.jobs[job.id])
    assert [(gpu.uuid[4], gpu.touched) for gpu in part.gpus or ()] == [(letter, False) for letter in expected]
    assert (job.gpus_alloc, job.gpus_used) == (max(1, len(expected)), 0)
