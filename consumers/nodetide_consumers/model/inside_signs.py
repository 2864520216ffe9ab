"""What one look inside a job shows. The diagnosis, the rules and the store's summaries all go by this."""

from typing import Literal, NamedTuple

from nodetide_schemas.inside import Inside, Threads

Activity = Literal["blocked", "sleeping", "serial", "other"]
Crowding = Literal["pinned", "oversubscribed", "contended"]

_ASLEEP_CPUS = 0.02
_ONE_THREAD = (0.5, 1.3)
# Half a thread that always waits is more than any scheduling noise.
_LEAST_WAITING = 0.5
_CONTENDED_SHARE = 0.3
_THROTTLED_SHARE = 0.25
_SWAPPING_FAULTS = 50
_REMOTE_SHARE = 0.5
_NO_THREADS = Threads(count=0)


class Signs(NamedTuple):
    """Looks with the same signs make one phase. None of them depends on what the scheduler gave the job."""

    activity: Activity
    busy_class: int
    """The busy threads, in classes that end at each power of two."""
    outnumber_their_cpus: bool
    waits: bool
    throttled: bool
    swapping: bool
    remote_memory: bool


def signs_of(look: Inside) -> Signs:
    threads = look.threads or _NO_THREADS
    return Signs(
        _activity(look, threads),
        (threads.busy - 1).bit_length() if threads.busy else -1,
        threads.busy > (threads.busy_cpus or threads.busy),
        (threads.waiting or 0) >= _LEAST_WAITING,
        (look.throttled or 0) >= _THROTTLED_SHARE,
        look.mem_swap > 0 and look.major_faults >= _SWAPPING_FAULTS,
        (look.mem_remote or 0) >= _REMOTE_SHARE,
    )


def _activity(look: Inside, threads: Threads) -> Activity:
    if look.cpus_used is None or threads.stopped:
        return "other"
    # What the job would use if it never had to wait for a CPU.
    demand = look.cpus_used + (threads.waiting or 0)
    # A brief wait in the kernel is normal, so it counts only if such waits are most of what those threads do.
    if threads.stuck or demand < threads.blocked / 2:
        return "blocked"
    if threads.count and not threads.running and demand < _ASLEEP_CPUS:
        return "sleeping"
    return "serial" if _ONE_THREAD[0] <= demand <= _ONE_THREAD[1] and threads.busy <= 1 else "other"


def cpus_at_hand(look: Inside, allocated: float | None) -> float | None:
    """A job's cgroup can allow it fewer CPUs than the scheduler counts, or more."""
    return min(filter(None, (look.cpus, allocated)), default=None)


def crowding(look: Inside, allocated: float | None) -> Crowding | None:
    """Say why a job's threads lack CPUs, given how many it holds on the node. `contended` is the fault of others."""
    threads, signs, cpus = look.threads, signs_of(look), cpus_at_hand(look, allocated)
    if threads is None or not threads.busy or not cpus or signs.throttled:
        return None
    if signs.waits and signs.outnumber_their_cpus and (threads.busy_cpus or cpus) < cpus:
        return "pinned"
    # Where nothing confines a job, its extra threads do not wait, but take the CPUs of others.
    if threads.busy > max(1, cpus) and (look.cpus_used or 0) + (threads.waiting or 0) >= cpus + _LEAST_WAITING:
        return "oversubscribed"
    return "contended" if (threads.waiting or 0) >= _CONTENDED_SHARE * threads.busy else None
