"""A workload for the Slurm lab with every awkward kind of job. No job waits for a clock, so it takes seconds."""

from tests.services.processes import wait_until

NAMES = ["a|b", "it's \\ back", "two\nJobId=999999 lines", "naïve 作业 🚀", "t\tu\x1fr\x1e", "x UserId=root(0) y"]
GPU_REQUESTS = {
    "--gres=gpu": 1,
    "--gres=gpu:2": 2,
    "--gres=gpu:a100:2": 2,
    "--gres=gpu:a100:1,gpu:t4:1": 2,
    "-N2 --gres=gpu:2": 4,
    "--gpus=3": 3,
    "--gpus=t4:1": 1,
    "-n2 --gpus-per-task=1": 2,
    "-N2 --gpus-per-node=1": 2,
    "--sockets-per-node=1 --gpus-per-socket=1": 1,
    "-w node2 --exclusive": 0,
}
"""With the GPUs that each asks for."""


def start(lab):
    """Fill the lab, and return job ids by what they are once nothing changes any more."""

    def submit(*options, script="sleep 900", user="alice"):
        return lab.sbatch(script, *options, user=user)

    ids = {
        "gres": submit("-pgpu", "--gres=gpu:a100:2", "-wnode2", user="bob"),
        "gpus": submit("-pgpu", "--gpus=t4:1"),
        "uneven": submit("-N2", "-n3", "-wnode[1-2]"),
        "resized": submit("-N2", "-wnode[1-2]"),
        "requeued": submit("--requeue", user="bob"),
        "suspended": submit("-Abiology", "-qhigh", user="bob"),
        **{name: submit("-J", name, user="carol") for name in NAMES},
    }
    running = set(ids.values())
    ids |= {
        "failed": submit(script="srun sh -c 'exit 3'", user="bob"),
        "array": submit("-a1-6%2"),
        "held": submit("-H", "-pcpu,gpu", user="carol"),
        **{ask: submit("-H", "-pgpu", *ask.split(), user="bob") for ask in GPU_REQUESTS},
    }
    ids["dependent"] = submit(f"-dafterok:{ids['held']}", user="carol")
    heterogeneous = ("sbatch", "--parsable", "--wrap=sleep 900", "-n1", ":", "-n2", "-pgpu")
    ids["heterogeneous"] = lab.run(*heterogeneous, user="bob").stdout.strip()
    running.add(ids["heterogeneous"])
    wait_until(lambda: running <= set(lab.run("squeue", "-htR", "-o%A").stdout.split()), 120, "jobs to start")
    started = int(lab.run("date", "+%s").stdout)
    wait_until(lambda: int(lab.run("date", "+%s").stdout) > started + 1)  # or two runs would share their times
    lab.run("scontrol", "update", f"job={ids['resized']}", "NodeList=node1")
    lab.run("scontrol", "suspend", ids["suspended"])
    lab.run("scontrol", "requeuehold", ids["requeued"])
    lab.run("scontrol", "update", "node=node3", "state=drain", "reason=bad DIMM | 42")
    lab.wait_for_state(ids["requeued"], "PENDING", "REQUEUE_HOLD")
    lab.wait_for_state(ids["failed"], "FAILED")
    wait_until(lambda: "Dependency" in lab.run("squeue", "-ho%r", "-j", ids["dependent"]).stdout)
    return ids


def finish(lab):
    """Cancel what is left, and wait until accounting has it all."""
    lab.cancel_all()
    lab.run("scontrol", "update", "node=node3", "state=resume", check=False)
    wait_until(lambda: "DBD Agent queue size: 0" in lab.run("sdiag").stdout, 120, "accounting to catch up")
