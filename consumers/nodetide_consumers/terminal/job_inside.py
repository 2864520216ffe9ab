"""A job's diagnosis, steps, programs and nodes against time, as `nodetide job` prints them."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from nodetide_consumers.model.arithmetic import highest, ratio
from nodetide_consumers.terminal.cells import TableColumn, known, number, plain, table
from nodetide_consumers.terminal.sparkline import sparkline
from nodetide_consumers.wording import amount, duration, size
from nodetide_schemas.history import History
from nodetide_schemas.inside import ProgramSeen
from nodetide_schemas.review import JobReview
from nodetide_schemas.scheduler import JobStep

_TIME_LINE_WIDTH = 24
_MOST_NODES = 12
_LONGEST_NODE_NAME = 20
_PROGRAM_COLUMNS = [
    TableColumn("PROGRAM", "name", lambda program, _: program.name, is_flexible=True),
    number("PROCESSES", "procs_peak", amount),
    number("CPU TIME", "cpu_s", duration),
    number("RESIDENT", "mem_peak", size),
]


def steps_table(review: JobReview, omitted: int, now: int, width: int) -> Iterator[RenderableType]:
    steps = review.steps
    if len(steps) < 2:
        return
    first = min((step.start for step in steps if step.start), default=0)
    last = max(step.end or now for step in steps)
    columns = [
        TableColumn("STEP", "name", lambda step, _: " ".join(filter(None, (step.name, step.title))), is_flexible=True),
        TableColumn("WHEN", "start", lambda step, _: _span(step, first, last, now)),
        TableColumn("TIME", "end", lambda step, _: known(duration, _seconds(step, now)), is_number=True),
        TableColumn("CPUS", "cpu_s", lambda step, _: known(amount, ratio(step.cpu_s, _seconds(step, now))), True),
        number("PEAK", "mem_peak", size, drop=1),
        TableColumn("ENDED", "state", lambda step, _: _ending(step)),
    ]
    yield table(columns, steps, now, width)
    if omitted:
        yield Text(f"and {omitted:,} shorter ones", "dim")


def _seconds(step: JobStep, now: int) -> float | None:
    return None if step.start is None else max(0, (step.end or now) - step.start) / 1000


def _span(step: JobStep, first: int, last: int, now: int) -> Text:
    if step.start is None:
        return Text("")
    begins, ends = (
        round((time - first) / max(1, last - first) * _TIME_LINE_WIDTH) for time in (step.start, step.end or now)
    )
    begins = min(begins, _TIME_LINE_WIDTH - 1)
    return Text(("·" * begins + "█" * max(1, ends - begins)).ljust(_TIME_LINE_WIDTH, "·"), "cyan")


def _ending(step: JobStep) -> Text:
    how = f", signal {step.signal}" if step.signal else f", exit {step.exit_code}" if step.exit_code else ""
    return plain(step.state and step.state.replace("_", " ") + how, "red" if how else "")


def programs_table(programs: Sequence[ProgramSeen], width: int) -> Iterator[RenderableType]:
    if programs:
        yield table(_PROGRAM_COLUMNS, programs, 0, width)


def nodes_over_time(history: History, review: JobReview, width: int) -> Iterator[RenderableType]:
    """Draw the least busy nodes and the busiest one on one scale, so that a node that differs stands out."""
    rows = {node: values["cpus_used"] for node, values in history.by_node.items() if "cpus_used" in values}
    top = highest(node.cpus_alloc for node in review.nodes) or highest(value for row in rows.values() for value in row)
    if len(rows) < 2 or len(history.times) < 2 or not top:
        return
    least_busy_first = sorted(rows, key=lambda node: sum(filter(None, rows[node])))
    names = {node: plain(node) for node in sorted({*least_busy_first[: _MOST_NODES - 1], least_busy_first[-1]})}
    name_width = min(_LONGEST_NODE_NAME, max(name.cell_len for name in names.values()))
    for node, name in names.items():
        name.truncate(name_width, overflow="ellipsis", pad=True)
        yield Text.assemble(name, "  ", (sparkline(rows[node], top, min(72, width - name_width - 2)), "cyan"))
    more = len(rows) - len(names) + history.nodes_omitted
    yield Text(f"CPUs used, 0 to {amount(top)}" + (f"; {more:,} busier nodes are left out" if more else ""), "dim")
