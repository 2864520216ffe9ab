"""A list of runs, as `nodetide jobs` prints it."""

from collections.abc import Sequence

from rich.segment import Segments

from nodetide_consumers.terminal.cells import TableColumn, local_time, number, table
from nodetide_consumers.terminal.views import JOB_COLUMNS
from nodetide_consumers.wording import amount, duration, percent
from nodetide_schemas.past import ListedRun


def _exit(run: ListedRun, _: int) -> str | None:
    return f"signal {run.signal}" if run.signal else None if run.exit_code is None else str(run.exit_code)


_COLUMNS = [
    *(each._replace(drop=0) if each.field == "state" else each for each in JOB_COLUMNS[:5]),
    TableColumn("EXIT", "exit_code", _exit, True, 2),
    TableColumn("STARTED", "start", lambda run, _: local_time(run.start), drop=4),
    TableColumn("ENDED", "end", lambda run, _: local_time(run.end), drop=1),
    number("TIME", "elapsed", duration),
    number("CPUS", "cpus_alloc", amount, 3),
    number("CPU%", "cpu_efficiency", percent),
    number("MEM%", "mem_efficiency", percent, 2),
    number("WASTED CORE-H", "wasted_core_hours", amount, 3),
]
_GPU_COLUMNS = [number("GPU%", "gpu_efficiency", percent, 2), number("WASTED GPU-H", "wasted_gpu_hours", amount, 3)]


def runs_table(runs: Sequence[ListedRun], width: int, sorted_by: str) -> Segments:
    columns = _COLUMNS + (_GPU_COLUMNS if any(run.gpus_alloc for run in runs) else [])
    if sorted_by == "wasted_gpu_hours":
        columns = [
            each._replace(drop={"gpu_efficiency": 0, "cpu_efficiency": 2}.get(each.field, each.drop))
            for each in columns
        ]
    if len({run.user for run in runs}) == 1:
        columns = [each._replace(drop=6) if each.field == "user" else each for each in columns]
    return table(columns, runs, 0, width, f"-{sorted_by}")
