"""Each cause of a slow job in plain words, with what to change."""

from collections.abc import Callable

from nodetide_consumers.wording import amount, counted, percent, size
from nodetide_schemas.inside import Inside, Threads

Words = tuple[str, str]
"""What happens, without a full stop, and what to change."""

_NO_THREADS = Threads(count=0)


def _program(look: Inside) -> str | None:
    return (look.threads and look.threads.program) or (look.programs[0].name if look.programs else None)


def _threads_of(look: Inside, count: int) -> str:
    name = _program(look)
    return counted(count, "thread") + (f" of `{name}`" if name else "")


def wait_share(threads: Threads) -> float:
    return min(1.0, (threads.waiting or 0) / max(1, threads.busy))


def _pinned(look: Inside, cpus: float) -> Words:
    threads = look.threads or _NO_THREADS
    shared = "one" if threads.busy_cpus == 1 else threads.busy_cpus
    return (
        f"{_threads_of(look, threads.busy)} share {shared} of the job's {counted(cpus, 'CPU')}, "
        f"and wait {percent(wait_share(threads))} of the time",
        "Check `--cpu-bind`, `--cpus-per-task` and `OMP_PLACES`.",
    )


def _oversubscribed(look: Inside, cpus: float) -> Words:
    threads = look.threads or _NO_THREADS
    waits = f", and wait {percent(share)} of the time" if (share := wait_share(threads)) >= 0.05 else ""
    return (
        f"{_threads_of(look, threads.busy)} compete for the job's {counted(cpus, 'CPU')}{waits}",
        "Start fewer, as with `OMP_NUM_THREADS`, or ask for more CPUs.",
    )


def _blocked(look: Inside, _: float) -> Words:
    threads = look.threads or _NO_THREADS
    count = threads.stuck or threads.blocked
    where = f", in `{threads.wait_channel}`" if threads.wait_channel else ""
    what = f"{_threads_of(look, count)} {'is' if count == 1 else 'are'} blocked in the kernel{where}"
    if threads.stuck:
        return f"{what}, without any progress", "A file system or a device does not answer, so tell the administrators."
    moved = (look.file_read_rate or 0) + (look.file_write_rate or 0)
    return (
        f"{what}, waiting for files" + (f" that move at {size(moved)}/s" if moved else ""),
        "Read and write in larger pieces, or work on the node's own disk.",
    )


def _sleeping(look: Inside, _: float) -> Words:
    name, count = _program(look), (look.threads or _NO_THREADS).count
    who = "The job's only thread is" if count == 1 else f"All {count:,} threads of the job are"
    return (
        f"{who} asleep" + (f", and its main program is `{name}`" if name else ""),
        "It waits for a lock, a timer, input or another machine. Look at the end of its output for which.",
    )


def _serial(look: Inside, cpus: float) -> Words:
    name, step = _program(look), look.steps[0].name if look.steps else None
    who = f"`{name}`" if name else "The job"
    return serial_words(who if step is None else f"In step {step}, {who if name else 'the job'}", cpus)


def serial_words(who: str, cpus: float) -> Words:
    return (
        f"{who} keeps only one of the job's {counted(cpus, 'CPU')} busy",
        "Turn on its threads or start it with more tasks, or else run that part as a job of its own on one CPU.",
    )


def _swapping(look: Inside, _: float) -> Words:
    return (
        f"The job has {size(look.mem_swap)} in swap, and waits for {amount(look.major_faults)} pages a second",
        "Ask for more memory.",
    )


def _throttled(look: Inside, _: float) -> Words:
    return (
        f"The job is stopped in {percent(look.throttled or 0)} of its periods for having used up its CPU quota",
        "Raise its CPU limit, or start no more threads than the limit has CPUs.",
    )


def _remote_memory(look: Inside, _: float) -> Words:
    return (
        f"{percent(look.mem_remote or 0)} of the job's memory is on a NUMA node where none of its busy threads run",
        "Bind its threads, as with `OMP_PROC_BIND=true`, and let each be the first to touch its own data.",
    )


WORDS: dict[str, Callable[[Inside, float], Words]] = {
    "pinned": _pinned,
    "oversubscribed": _oversubscribed,
    "blocked": _blocked,
    "sleeping": _sleeping,
    "serial": _serial,
    "swapping": _swapping,
    "throttled": _throttled,
    "remote_memory": _remote_memory,
}
