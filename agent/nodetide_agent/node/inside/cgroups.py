"""What a job's cgroups say of its inside: its steps, its throttling and where its memory lies."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from nodetide_agent.node.files import list_folder, number_after, read_file, read_if_possible
from nodetide_agent.node.inside.rounding import short
from nodetide_agent.node.jobs import cgroup_formats as formats
from nodetide_agent.node.jobs.cgroup_job import CgroupFolders
from nodetide_agent.node.jobs.cgroup_jobs import estimate_birth_ms
from nodetide_schemas.inside import Inside, StepUse
from nodetide_schemas.limits import MAX_NAME_LENGTH, MAX_STEPS_IN_A_LOOK
from nodetide_schemas.record import clean_text, now_ms

T = TypeVar("T")

_STEP = "step_"
_MOST_STEPS_READ = 256
_IDLE_EXTERN_S = 1.0
_ANONYMOUS_ROW = re.compile(rb"(?m)^(?:hierarchical_)?anon[ =].*")
_NUMA_COUNT = re.compile(rb" N(\d+)=(\d+)")


def add_steps(look: Inside, folders: CgroupFolders, before: Mapping[str, float]) -> dict[str, float]:
    """Fill in the steps, and return their CPU times for the next look."""
    top = folders.cpu_time or folders.memory
    names = [name for name in list_folder(top) if name.startswith(_STEP)] if top else []
    cpu_file = "cpuacct.usage" if folders.is_v1_cpu_time else "cpu.stat"
    times, steps = {}, []
    for name in names[:_MOST_STEPS_READ]:
        step = StepUse(name=clean_text(os.fsencode(name.removeprefix(_STEP)), MAX_NAME_LENGTH) or name)
        cpu_s = _value(folders.cpu_time, f"{name}/{cpu_file}", formats.parse_cpu_seconds)
        if cpu_s is not None:
            times[name], step.cpu_s = cpu_s, short(cpu_s, 1)
            step.cpus_used = short(max(0.0, cpu_s - before.get(name, 0)) / look.seconds, 2) if look.seconds else None
        if step.name != "extern" or (cpu_s or 0) >= _IDLE_EXTERN_S:
            steps.append((name, step))
    steps.sort(key=lambda pair: (pair[1].cpus_used or 0, pair[1].cpu_s or 0), reverse=True)
    for name, step in steps[:MAX_STEPS_IN_A_LOOK]:
        step.age = max(0, now_ms() - estimate_birth_ms(f"{top}/{name}")) // 1000
        use = _value(
            folders.memory, f"{name}/memory.stat", lambda stat: formats.parse_memory_stat(stat, v1=folders.is_v1_memory)
        )
        step.mem = use.unreclaimable if use else None
        look.steps.append(step)
    look.steps_omitted = len(names[_MOST_STEPS_READ:]) + len(steps[MAX_STEPS_IN_A_LOOK:])
    return times


def read_periods(folders: CgroupFolders) -> tuple[int, int] | None:
    """Return how many periods of its CPU quota have passed, and in how many the job was throttled."""
    return _value(folders.cpu_quota, "cpu.stat", _parse_periods)


def _parse_periods(stat: bytes) -> tuple[int, int]:
    return number_after(stat, b"nr_periods ") or 0, number_after(stat, b"nr_throttled ") or 0


def read_numa_nodes(root: str) -> dict[int, set[int]]:
    """Return the CPUs of each NUMA node."""
    top, nodes = f"{root}/sys/devices/system/node", {}
    for name in list_folder(top):
        with suppress(ValueError):
            nodes[int(name.removeprefix("node"))] = formats.parse_cpu_list(read_if_possible(f"{top}/{name}/cpulist"))
    return nodes


def remote_share(folders: CgroupFolders, numa_nodes: Mapping[int, set[int]], cpus: set[int]) -> float | None:
    """A NUMA node without CPUs, such as a GPU's or fast memory's, is used on purpose, and is not remote."""
    if not cpus or sum(map(bool, numa_nodes.values())) < 2:
        return None
    # Version 1 has a row for the cgroup alone, and a later one that includes its steps.
    rows = _value(folders.memory, "memory.numa_stat", _ANONYMOUS_ROW.findall)
    sizes = {int(node): int(size) for node, size in _NUMA_COUNT.findall(rows[-1])} if rows else {}
    remote = sum(size for node, size in sizes.items() if numa_nodes.get(node) and cpus.isdisjoint(numa_nodes[node]))
    return short(remote / sum(sizes.values()), 2) if any(sizes.values()) else None


def _value(folder: str | None, name: str, parse: Callable[[bytes], T]) -> T | None:
    """A step may end at any moment, so a file that is missing is no fault."""
    try:
        return parse(read_file(f"{folder}/{name}")) if folder else None
    except (OSError, ValueError, IndexError):
        return None
