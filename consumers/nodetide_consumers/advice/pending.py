"""Why a job waits, in plain words."""

import re

from nodetide_consumers.wording import counted, duration, size, utc_time
from nodetide_schemas.scheduler import Job, Queue

# The first pattern found in the scheduler's reason wins. Slurm's are single words; the others' are sentences.
_REASONS = {
    r"^DependencyNeverSatisfied": "It depends on a job that ended the wrong way, so it will never start. Cancel it.",
    r"(?i)dependenc": "It waits for another job that it depends on.",
    r"^JobHeldAdmin": "An administrator has put it on hold.",
    r"^JobHeldUser": "Its owner has put it on hold, and can release it.",
    r"(?i)launch.failed|JobHoldMaxRequeue": "It failed to start and was put on hold. Ask an administrator why.",
    r"(?i)^held|suspended by .* while pending": "It is on hold until someone releases it.",
    r"^error": "It failed to start, and waits for the error to be cleared.",
    r"^Priority": "Jobs with a higher priority are ahead of it.",
    r"^Resources": "It is next in line, and waits for enough CPUs, memory or GPUs to come free.",
    r"^BeginTime|(?i:start time|execution time)": "It asked not to start before a time that has not come yet.",
    r"^JobArrayTaskLimit|(?i:job array .*limit)": "Its array is running as many tasks at once as it allows.",
    r"Reserved for maintenance": "It would not end before planned maintenance. A shorter time limit may let it start.",
    r"^ReqNodeNotAvail|^NodeDown|^Nodes required": "Nodes that it needs are down, drained or reserved.",
    r"^Reservation": "It waits for its reservation.",
    r"^Licenses": "It waits for a software licence.",
    r"^Partition(Down|Inactive)|(?i:queue (is )?(not started|inactiv))": "Its queue is not starting jobs at present.",
    r"^PartitionTimeLimit|MaxWallDurationPerJob": "It asks for more time than is allowed, so it cannot start as it is.",
    r"^Partition(NodeLimit|Config)|^BadConstraints|(?i:can never run)": (
        "No nodes in its queue can give what it asks for, so it cannot start as it is."
    ),
    r"^Invalid(Account|QOS)|^(Account|QOS)NotAllowed": "Its account or QOS is not valid here, so it cannot start.",
    r"^(Assoc|QOS)Max\w*Per(Job|Node)": "It asks for more than one job may have, so it cannot start as it is.",
    r"^QOSMin": "It asks for less than its QOS requires, so it cannot start as it is.",
    r"^(Assoc|QOS)Grp(?!\w*Run)\w*(Minutes|Wall)": "Its account or QOS has used up its allowance of time.",
    r"^QOSMax\w*PerUser|^AssocMaxJobs": "Its owner's running jobs have reached a limit. It can start when some end.",
    r"^(Assoc|QOS)\w|^Max\w*PerAccount": "Its account or QOS has reached a limit. It can start when other jobs end.",
    r"(?i)limit (has been )?reached|reached .*limit|exceeds? .*limit": "A limit on running jobs has been reached.",
    r"(?i)insufficient amount|not enough|it is full|offers only|requirements? .*not satisfied": (
        "It waits for enough CPUs, memory or GPUs to come free."
    ),
    r"^(Prolog|Cleaning)": "Its nodes are being made ready.",
    r"^not materialized": "HTCondor adds it to the queue when earlier jobs of its cluster make room.",
    r"^None$|(?i:new job is waiting)": "The scheduler has not looked at it yet.",
}
_EXPLAINED_HOLD = re.compile(r"held \(code ([0-9]+)\): (.+)")  # as the poller words HTCondor's holds
_LIMIT_OF_ONE_JOB = re.compile(r"(QOS|Assoc)Max(WallDuration|Cpu|Node|Memory|GRES)PerJob")
_JOBS_NAMED = 5
# Slurm keeps a requeued job back for as long as its credentials last, which is two minutes by default.
_REQUEUE_PAUSE_MS = 600_000


def why_pending(job: Job, queue: Queue | None, now: int) -> str:
    """Explain the reason, and quote it so that it can be looked up."""
    reason = job.reason or ""
    quoted = f" ({reason})" if reason else ""
    if hold := _EXPLAINED_HOLD.fullmatch(reason):
        return f"It is on hold because {hold[2]}. (hold code {hold[1]})"
    if words := _in_particular(job, reason, queue, now):
        return words + quoted
    if not reason:
        return "It is on hold until someone releases it." if job.held else "The scheduler gives no reason."
    for pattern, words in _REASONS.items():
        if re.search(pattern, reason):
            return words + quoted
    return f"The scheduler says: {reason}"


def _in_particular(job: Job, reason: str, queue: Queue | None, now: int) -> str | None:
    """Name the job that it waits for, its begin time, or the limit that it exceeds."""
    if job.depends_on and not reason.startswith("JobHeld"):
        named, more = ", ".join(job.depends_on[:_JOBS_NAMED]), len(job.depends_on) - _JOBS_NAMED
        jobs = f"job{'s' * (len(job.depends_on) > 1)} {named}" + (f" and {more} more" if more > 0 else "")
        if reason.startswith("DependencyNeverSatisfied"):
            return f"It depends on {jobs}, and that can no longer be fulfilled, so it will never start. Cancel it."
        return f"It waits for {jobs}, on which it depends."
    is_pause = not job.not_before or job.not_before - (job.submit or 0) <= _REQUEUE_PAUSE_MS
    if job.restarts and reason == "BeginTime" and is_pause:
        return "It was put back in the queue, and Slurm lets a moment pass before it may start again."
    if job.not_before:
        left = duration(max(0, job.not_before - now) / 1000)
        return f"It asked not to start before {utc_time(job.not_before)}, which is in {left}."
    if reason == "PartitionTimeLimit" and queue and queue.time_limit and job.time_limit:
        limits = f"{duration(job.time_limit)}, and queue {queue.name} allows {duration(queue.time_limit)}"
        return f"It asks for {limits}, so it cannot start as it is."
    if limit := _LIMIT_OF_ONE_JOB.match(reason):
        whose = (
            f"QOS {job.qos}" if limit[1] == "QOS" and job.qos else f"account {job.account}" if job.account else "Slurm"
        )
        asked = {
            "WallDuration": job.time_limit and duration(job.time_limit),
            "Cpu": job.cpus and counted(job.cpus, "CPU"),
            "Node": job.nodes and counted(job.nodes, "node"),
            "Memory": job.mem and size(job.mem),
            "GRES": job.gpus and counted(job.gpus, "GPU"),
        }.get(limit[2])
        if asked:
            return f"It asks for {asked}, which is more than {whose} allows one job, so it cannot start as it is."
    return None
