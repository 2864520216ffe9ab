"""What an agent would see inside a simulated job, once a minute."""

from nodetide_agent.simulator.behaviour import Use
from nodetide_agent.simulator.machines import SimJobPart
from nodetide_schemas.inside import Inside, ProgramUse, StepUse, Threads

_EVERY_S = 59.5
_SCRIPT_MEM = 3 * 2**20
_LONGEST_PROCESS_NAME = 15


def look_inside(part: SimJobPart, use: Use, mem: int, now: float) -> Inside | None:
    if part.looked_at is None:  # the first look has no rates, and a real one would be followed by another soon
        part.looked_at, part.cpu_s_at_look = now, part.cpu_s
    seconds = now - part.looked_at
    if seconds < _EVERY_S:
        return None
    cpus_used = round((part.cpu_s - part.cpu_s_at_look) / seconds, 2)
    part.looked_at, part.cpu_s_at_look = now, part.cpu_s
    age, name = int(now - part.job.start), (part.job.record.name or "a.out")[:_LONGEST_PROCESS_NAME]
    steps = [StepUse(name="0", age=max(0, age - 2), cpu_s=round(part.cpu_s, 1), cpus_used=cpus_used, mem=mem)]
    if part.rank == 0:
        steps.append(StepUse(name="batch", age=age, cpu_s=0.1, cpus_used=0.0, mem=_SCRIPT_MEM))
    return Inside(
        seconds=round(seconds, 1),
        cpus=part.cpus,
        cpus_used=cpus_used,
        steps=steps,
        programs=[ProgramUse(name=name, cpus_used=cpus_used, mem=mem)],
        threads=_threads(part.cpus, use, cpus_used, name),
    )


def _threads(cpus: int, use: Use, cpus_used: float, program: str) -> Threads:
    workers = int(cpus * use.threads_per_cpu)
    is_crowded = cpus_used >= 0.5 and (use.pinned_to or (use.threads_per_cpu > 1 and use.cpu > 0.5))
    busy = workers if is_crowded else min(workers, round(cpus_used))
    blocked = min(workers - busy, use.stuck_threads or round(cpus * use.iowait))
    return Threads(
        count=workers + 1,
        running=busy,
        sleeping=workers + 1 - busy - blocked,
        blocked=blocked,
        stuck=min(blocked, use.stuck_threads),
        busy=busy,
        busy_cpus=(use.pinned_to or cpus) if busy else None,
        waiting=round(max(0.0, busy - cpus_used), 2) if is_crowded else 0.0,
        program=program if busy or blocked else None,
    )
