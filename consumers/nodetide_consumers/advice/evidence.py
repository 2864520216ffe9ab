"""Which runs show what a job needs."""

from collections.abc import Sequence

from nodetide_consumers.model.run_use import RunUse

IDLE_CPUS = 0.05
WORTH_CUTTING = 0.7
"""A request is cut only to this share of it, or less."""
NEARLY_ALL = 0.95

_FEW = 0.05
_MIN_SAMPLES = 5
_MIN_ACCOUNTED_S = 120  # accounting looks at memory about every 30 s
_MIN_RUNNING_S = 600


def is_sampled(run: RunUse) -> bool:
    """Samples cover every node, for most of the run."""
    return run.is_whole and run.samples >= _MIN_SAMPLES and run.sampled_for >= run.elapsed / 2


def is_telling(run: RunUse) -> bool:
    """The run did its work, lasted long enough, and was measured well enough, to show what the job needs."""
    if run.has_failed_inside and run.job.state != "timeout":
        return False
    if not run.job.end:
        return is_sampled(run) and run.elapsed >= _MIN_RUNNING_S
    ran_its_course = run.job.state in ("completed", "timeout")
    return ran_its_course and (is_sampled(run) or (run.elapsed >= _MIN_ACCOUNTED_S and bool(run.job.cpu_s)))


def has_completed(run: RunUse) -> bool:
    return run.job.state == "completed" and not run.has_failed_inside


def may_need_more(runs: Sequence[RunUse]) -> bool:
    """A run that was cut short may not have come to its peak. A few plain failures in a large array say nothing."""
    if any(run.ran_out_of_memory or run.job.state == "timeout" for run in runs):
        return True
    failed = sum(run.has_failed_inside or run.job.state == "failed" for run in runs)
    return failed > len(runs) * _FEW


def was_idle(run: RunUse) -> bool:
    return run.cpus_used is not None and run.cpus_used < IDLE_CPUS and not run.gpus_used
