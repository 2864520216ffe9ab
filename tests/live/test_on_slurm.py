"""Live state against a real Slurm: how it numbers GPUs, and a login node beside its own."""

import msgspec
import pytest

from nodetide_schemas.sample import Gpu, JobGpu
from nodetide_schemas.scheduler import Snapshot
from tests.live.examples import folded, part, sample
from tests.services.processes import open_directory, wait_until
from tests.services.slurm import SlurmLab
from tests.slurm.asking import ask
from tests.system.running import get, start_serve

pytestmark = [pytest.mark.full, pytest.mark.slurm]

MINORS_IN_BUS_ORDER = (2, 3, 0, 1)
# The job's cgroup refuses the devices that are not its own. Its own fails too, but for lack of a driver.
WHICH_GPU = f"""
for minor in 0 1 2 3; do
    cat {SlurmLab.inside}/dev/nvidia$minor 2>&1 | grep -q "not permitted" || echo $minor
done >gpu-$SLURM_JOB_ID
sleep 600
"""


def pretend_to_autodetect(lab):
    """slurmd takes this file for NVML's answer. The place of -1 among a GPU's links is its place on the bus."""
    lines = []
    for place, minor in enumerate(MINORS_IN_BUS_ORDER):
        links = ",".join("-1" if other == place else "0" for other in range(4))
        lines.append(f"a100|16|0-15|{links}|{SlurmLab.inside}/dev/nvidia{minor}\n")
    lab.stop()
    (lab.directory / "etc/fake_gpus.conf").write_text("".join(lines))
    lab.start()


@pytest.mark.parametrize(("autodetect", "expected"), [(False, [0, 1]), (True, [2, 3])])
def test_each_job_is_given_the_gpu_that_slurm_lets_it_open(autodetect, expected):
    with open_directory("slurm") as directory, SlurmLab(directory) as lab:
        if autodetect:
            pretend_to_autodetect(lab)
        minors = {}
        for _ in range(2):
            job = lab.sbatch(WHICH_GPU, "-pgpu", "-wnode2", "--gres=gpu:1")
            written = lab.home("alice") / f"gpu-{job}"
            minors[job] = int(wait_until(lambda file=written: file.exists() and file.read_text(), 120))
        snapshot = msgspec.convert(ask(lab)["snapshot"], Snapshot)
    assert list(minors.values()) == expected

    busy, idle = minors
    gpus = [Gpu(uuid=f"GPU-{minor}", minor=minor, util=0.95 * (minor == minors[busy])) for minor in MINORS_IN_BUS_ORDER]
    jobs = [part(busy, gpus=[JobGpu(uuid=f"GPU-{minors[busy]}", util=0.95)]), part(idle)]
    view = folded([sample("node2", gpus=gpus, jobs=jobs)], snapshot, snapshot.ts).view(snapshot.ts)

    held = {each.job: [gpu.device.minor for gpu in each.gpus] for each in view.parts_on(view.nodes["node2"])}
    assert held == {job: [minor] for job, minor in minors.items()}
    assert [view.job_states[job].gpu_efficiency for job in minors] == [0.95, 0]


def test_a_login_nodes_agent_adds_nothing_to_what_slurm_counts(nodetide, slurm, kafka, cluster):
    env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": cluster}
    nodetide.run("topics", env=env, check=True)
    slurm.wait_for_state(slurm.sbatch("sleep 600", "-wnode1"), "RUNNING")
    nodetide.start("poll", "--interval", "5", env=env, prefix=slurm.command_prefix())
    nodetide.start("agent", "--interval", "2", env=env, prefix=slurm.command_prefix())
    # This agent can see the lab's slurmd, which would make it take the machine for a compute node.
    nodetide.start("agent", "--interval", "2", "--node", "login1", env=env | {"NODETIDE_NODE_JOBS": "sessions"})
    url = start_serve(nodetide, env)

    def with_both_agents():
        summary = get(url, "cluster")
        return summary.get("unlisted", {}).get("nodes_up") and summary["capacity"]["nodes_up"] and summary

    summary = wait_until(with_both_agents, 120)
    cpus_by_node = dict(map(str.split, slurm.run("sinfo", "-hN", "-o", "%N %c").stdout.splitlines()))

    assert summary["capacity"]["nodes"] == len(cpus_by_node)
    assert summary["capacity"]["cpus"] == sum(map(int, cpus_by_node.values()))
    assert summary["jobs"]["jobs_running"] == 1
    assert [user["name"] for user in get(url, "users")["items"]] == ["alice"]
    assert get(url, "unlisted", user="root")["items"][0]["node"] == "login1"
