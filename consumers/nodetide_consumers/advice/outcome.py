"""How a run stands or ended, in plain words."""

import signal

from nodetide_consumers.advice.pending import why_pending
from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.run_use import RunUse
from nodetide_consumers.wording import duration, size

FAILED_STATES = frozenset({"failed", "timeout", "out_of_memory", "node_fail", "boot_fail", "deadline"})

_ENDINGS = {
    "completed": "Completed in {time}.",
    "timeout": "Killed after {time}, because it reached its time limit.",
    "boot_fail": "Failed because a node did not boot. This is no fault of the job, so submit it again.",
    "deadline": "Ended because it could not finish before its deadline.",
    "preempted": "Preempted after {time}, to make room for a job with a higher priority.",
    "requeued": "Put back in the queue after {time}.",
    "suspended": "Suspended after {time}.",
    "configuring": "Its nodes are being made ready.",
    "completing": "Cleaning up after {time}.",
}
_EXIT_STATUSES = {126: "a command could not be run", 127: "a command was not found"}
_SIGNALS = {
    signal.SIGILL: "an instruction that this node's CPU lacks",
    signal.SIGABRT: "the program aborted itself",
    signal.SIGBUS: "a bad memory access",
    signal.SIGFPE: "an arithmetic error",
    signal.SIGKILL: "killed from outside",
    signal.SIGSEGV: "a segmentation fault",
    signal.SIGTERM: "asked to stop",
    signal.SIGXCPU: "its CPU time limit",
}
_SHELL_SIGNAL_BASE = 128


def outcome(run: RunUse, now: int) -> str:
    # HTCondor keeps a job that it has killed for exceeding a limit in the queue.
    still_held = run.job.held and run.job.end is not None
    return _standing(run, now) + (" It is on hold until someone releases or removes it." if still_held else "")


def earlier_outcome(run: RunUse, now: int) -> str:
    """Tell of the last run of a job that is pending again."""
    if run.job.state in FAILED_STATES:
        return f"Its last run: {outcome(run, now)}"
    where = f" on {run.job.node_list}" if run.job.node_list else ""
    return f"Before that, it ran for {duration(run.elapsed)}{where}."


def _standing(run: RunUse, now: int) -> str:
    job, time = run.job, duration(run.elapsed)
    if job.state == "pending":
        waited = f" for {duration(max(0, now - job.submit) / 1000)}" if job.submit else ""
        return f"Pending{waited}. {why_pending(job)}"
    if job.state == "running":
        limit = f" of its {duration(job.time_limit)}" if job.time_limit else ""
        return f"Running for {time}{limit}." if job.start else "Running."
    if job.state == "out_of_memory" or (job.state == "failed" and run.ran_out_of_memory):
        return _out_of_memory(run)
    if job.state == "failed":
        step = f" The first step to fail was {job.failed_step}." if job.failed_step else ""
        return f"Failed after {time}{_exit(job.exit_code, job.signal)}.{step}"
    if job.state == "node_fail":
        node = f"node {job.failed_node}" if job.failed_node else "one of its nodes"
        return f"Failed after {time}, because {node} failed. This is no fault of the job, so submit it again."
    if job.state == "cancelled":
        by = f" by {job.cancelled_by}" if job.cancelled_by else ""
        return f"Cancelled{by} " + (f"after {time}." if job.start else "before it started.")
    return _ENDINGS.get(job.state, "Ended after {time}.").format(time=time)


def _out_of_memory(run: RunUse) -> str:
    killed_on = [node for node in run.nodes if node.oom_kills]
    where = f" on {', '.join(node.node for node in killed_on[:3])}" if killed_on else ""
    limit = highest(node.mem_alloc for node in killed_on) or (run.mem_alloc or 0) / run.node_count
    had = f", where it had {size(limit)}" if limit and where else f": it had {size(limit)} a node" if limit else ""
    return f"Killed after {duration(run.elapsed)}, because it ran out of memory{where}{had}."


def _exit(status: int | None, number: int | None) -> str:
    if number:
        return f" on signal {_signal(number)}"
    if not status:
        return ""
    if status - _SHELL_SIGNAL_BASE in _SIGNALS:
        return f" with exit status {status}, which usually means signal {_signal(status - _SHELL_SIGNAL_BASE)}"
    return f" with exit status {status}" + (f": {_EXIT_STATUSES[status]}" if status in _EXIT_STATUSES else "")


def _signal(number: int) -> str:
    if number not in _SIGNALS:
        return str(number)
    known = signal.Signals(number)
    return f"{number} ({known.name}: {_SIGNALS[known]})"
