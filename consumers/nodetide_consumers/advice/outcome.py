"""How a run stands or ended, in plain words."""

import signal

from nodetide_consumers.advice.pending import why_pending
from nodetide_consumers.advice.site import Site
from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.job_runs import waiting_since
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


def outcome(run: RunUse, site: Site, now: int) -> str:
    job = run.job
    if job.state == "pending":
        since = waiting_since(job)
        waited = (
            f" for {duration(max(0, now - since) / 1000)}"
            if since
            else ", and not yet free to start" * bool(job.submit)
        )
        return f"Pending{waited}. {why_pending(job, site.queue, now)}"
    sentences = [_failure_inside(run), _standing(run)]
    if job.time_suspended:
        sentences.append(f"That leaves out {duration(job.time_suspended)} for which it was suspended.")
    # HTCondor keeps a job that it has killed for exceeding a limit in the queue.
    if job.held and job.end is not None:
        sentences.append("It is on hold until someone releases or removes it.")
    return " ".join(filter(None, sentences))


def earlier_outcome(run: RunUse, site: Site, now: int) -> str:
    where = f" on {run.job.node_list}" if run.job.node_list else ""
    ago = duration(max(0, now - (run.job.start or now)) / 1000)
    if run.job.state == "node_fail":
        return f"Started{where} {ago} ago. A node failed after {duration(run.elapsed)}."
    return f"Started{where} {ago} ago. {outcome(run, site, now)}"


def _is_killed_for_memory(run: RunUse) -> bool:
    return run.job.state == "out_of_memory" or (run.job.state == "failed" and run.ran_out_of_memory)


def _failure_inside(run: RunUse) -> str | None:
    """Tell of a step that failed, since the script may have gone on and called the job a success."""
    job = run.job
    is_the_script = job.failed_step == "batch" and job.state in FAILED_STATES
    if (
        not run.has_failed_inside
        or is_the_script
        or _is_killed_for_memory(run)
        or job.state in ("timeout", "node_fail")
    ):
        return None
    step = f"Step {job.failed_step}" if job.failed_step else "A step" if job.failed_step_state else "A process"
    if run.ran_out_of_memory:
        return f"{step} was killed, because it ran out of memory{_where_killed(run)}."
    if job.failed_step_state == "timeout":
        return f"{step} was killed, because it reached its own time limit."
    return f"{step} failed{_exit(job.failed_step_exit_code, job.failed_step_signal)}."


def _standing(run: RunUse) -> str:
    job, time = run.job, duration(run.elapsed)
    if job.state == "running":
        limit = f" of its {duration(job.time_limit)}" if job.time_limit else ""
        return f"Running for {time}{limit}." if job.start else "Running."
    if _is_killed_for_memory(run):
        return f"Killed after {time}, because it ran out of memory{_where_killed(run)}."
    if job.state == "completed" and run.has_failed_inside:
        return f"The script went on, and ended after {time}."
    if job.state == "failed":
        return f"Failed after {time}{_exit(job.exit_code, job.signal)}."
    if job.state == "node_fail":
        node = f"node {job.failed_node}" if job.failed_node else "one of its nodes"
        return f"Failed after {time}, because {node} failed. This is no fault of the job, so submit it again."
    if job.state == "cancelled":
        by = f" by {job.cancelled_by}" if job.cancelled_by else ""
        return f"Cancelled{by} " + (f"after {time}." if job.start else "before it started.")
    return _ENDINGS.get(job.state, "Ended after {time}.").format(time=time)


def _where_killed(run: RunUse) -> str:
    killed_on = [node for node in run.nodes if node.oom_kills]
    where = f" on {', '.join(node.node for node in killed_on[:3])}" if killed_on else ""
    limit = highest(node.mem_alloc for node in killed_on) or (run.mem_alloc or 0) / run.node_count
    had = f", where it had {size(limit)}" if limit and where else f": it had {size(limit)} a node" if limit else ""
    return where + had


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
