"""What a job's programs and threads did between two readings of them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodetide_agent.node.files import read_if_possible
from nodetide_agent.node.inside.rounding import short
from nodetide_agent.node.inside.tasks import ProcessReading, Thread
from nodetide_agent.node.jobs.cgroup_formats import parse_cpu_list
from nodetide_schemas.inside import Inside, ProgramUse, Threads
from nodetide_schemas.limits import MAX_NAME_LENGTH, MAX_PROGRAMS_IN_A_LOOK
from nodetide_schemas.record import clean_text

Processes = Mapping[int, ProcessReading]

_BUSY = 0.5
_LEAST_CPUS_LISTED = 0.01
_MOST_WAIT_CHANNELS_READ = 32
_STATES = {b"R": "running", b"D": "blocked", b"T": "stopped", b"t": "stopped"}


class Interval(NamedTuple):
    before: Processes
    seconds: float
    """0 at the first look."""
    newest_start: int
    """The latest start of a thread in `before`. One that started later has done all of its work since."""


class _Work(NamedTuple):
    thread: Thread
    program: bytes
    weight: float
    """How many threads it stands for."""
    ran_s: float | None
    waited_s: float


def newest_start(processes: Processes) -> int:
    return max((thread.start_ticks for each in processes.values() for thread in each.threads.values()), default=0)


def add_activity(look: Inside, processes: Processes, interval: Interval, weight: float) -> set[int]:
    """Fill in the look, and return the CPUs on which its busy threads last ran. A process stands for `weight`."""
    look.programs = _programs(processes, interval, weight)
    work = list(_work(processes, interval, weight))
    busy = [each for each in work if (each.ran_s or 0) + each.waited_s >= _BUSY * interval.seconds > 0]
    look.threads = _threads(work, busy, interval) if work else None
    if interval.seconds:
        pairs = [(now, old) for pid, now in processes.items() if (old := _earlier(pid, now, interval))]
        per_second = weight / interval.seconds
        faults = sum(max(0, now.stat.major_faults - old.stat.major_faults) for now, old in pairs)
        look.major_faults = short(faults * per_second, 1)
        # What a child has moved is added to its parent's count when it exits, so only the job's total can be compared.
        if (moved := _file_bytes(processes)) and (moved_before := _file_bytes(interval.before)):
            rates = [round(max(0, now - old) * per_second) for now, old in zip(moved, moved_before, strict=True)]
            look.file_read_rate, look.file_write_rate = rates
    return {each.thread.last_cpu for each in busy if each.thread.last_cpu is not None}


def _file_bytes(processes: Processes) -> list[int]:
    return [sum(way) for way in zip(*(each.file_bytes for each in processes.values() if each.file_bytes), strict=True)]


def _earlier(pid: int, process: ProcessReading, interval: Interval) -> ProcessReading | None:
    old = interval.before.get(pid)
    return old if old and old.stat.start_ticks == process.stat.start_ticks else None


def _programs(processes: Processes, interval: Interval, weight: float) -> list[ProgramUse]:
    totals: dict[bytes, list[float]] = {}
    for pid, process in processes.items():
        stat, old = process.stat, _earlier(pid, process, interval)
        total = totals.setdefault(stat.name, [0.0, 0.0, 0.0])
        total[0] += weight
        if old or stat.start_ticks >= interval.newest_start:
            total[1] += weight * max(0.0, stat.cpu_s - (old.stat.cpu_s if old else 0))
        total[2] += weight * stat.resident
    programs = [
        ProgramUse(
            name=_as_name(name),
            procs=round(procs),
            cpus_used=short(cpu_s / interval.seconds, 2) if interval.seconds else None,
            mem=round(mem),
        )
        for name, (procs, cpu_s, mem) in sorted(totals.items(), key=lambda item: item[1][1:], reverse=True)
    ]
    listed = [each for each in programs[: MAX_PROGRAMS_IN_A_LOOK - 1] if (each.cpus_used or 0) >= _LEAST_CPUS_LISTED]
    largest = max(programs, key=lambda program: program.mem or 0, default=None)
    return listed if largest is None or largest in listed else [*listed, largest]


def _work(processes: Processes, interval: Interval, weight: float) -> Iterator[_Work]:
    for pid, process in processes.items():
        old_process = _earlier(pid, process, interval)
        name, stands_for = process.stat.name, weight * max(1.0, process.stat.threads / max(1, len(process.threads)))
        for tid, thread in process.threads.items():
            old = old_process.threads.get(tid) if old_process else None
            if old and old.start_ticks == thread.start_ticks:
                ran, waited = thread.ran_s - old.ran_s, (thread.waited_s or 0) - (old.waited_s or 0)
                yield _Work(thread, name, stands_for, max(0.0, ran), max(0.0, waited))
            elif interval.seconds and thread.start_ticks >= interval.newest_start:
                yield _Work(thread, name, stands_for, thread.ran_s or None, thread.waited_s or 0)
            else:
                yield _Work(thread, name, stands_for, None, 0.0)


def _threads(work: list[_Work], busy: list[_Work], interval: Interval) -> Threads:
    blocked = [each for each in work if each.thread.state == b"D"]
    stuck = [each for each in blocked if each.ran_s == 0]
    threads = Threads(count=_count(work), busy=_count(busy), stuck=_count(stuck))
    states: dict[str, float] = {}
    for each in work:
        state = _STATES.get(each.thread.state, "sleeping")
        states[state] = states.get(state, 0) + each.weight
    for state, count in states.items():
        setattr(threads, state, round(count))
    if threads.count > len(work):
        threads.read = len(work)
    if interval.seconds and any(each.thread.waited_s is not None for each in work):
        threads.waiting = short(sum(each.weight * each.waited_s for each in work) / interval.seconds, 2)
    if telling := stuck or busy or blocked:
        threads.program = _as_name(Counter(each.program for each in telling).most_common(1)[0][0])
    threads.busy_cpus = _count_allowed_cpus(busy, is_part=threads.read is not None)
    channels = Counter(read_if_possible(f"{each.thread.folder}/wchan") for each in blocked[:_MOST_WAIT_CHANNELS_READ])
    del channels[b""], channels[b"0"]  # the kernel gives 0 to a reader who may not know
    if channels:
        threads.wait_channel = _as_name(channels.most_common(1)[0][0].strip())
    return threads


def _count(work: list[_Work]) -> int:
    return round(sum(each.weight for each in work))


def _count_allowed_cpus(busy: list[_Work], *, is_part: bool) -> int | None:
    statuses = (read_if_possible(f"{each.thread.folder}/status") for each in busy)
    lists = [status.partition(b"\nCpus_allowed_list:")[2].partition(b"\n")[0] for status in statuses]
    masks = set(filter(None, lists))
    # Where threads have masks of their own, those that were not read may have others.
    if not masks or (is_part and (len(masks) > 1 or len(busy) < 2)):
        return None
    return len(set().union(*map(parse_cpu_list, masks)))


def _as_name(name: bytes) -> str:
    return clean_text(name, MAX_NAME_LENGTH) or "?"
