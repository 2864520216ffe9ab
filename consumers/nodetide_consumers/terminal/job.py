"""One job or array, as `nodetide job` prints it."""

from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from nodetide_consumers.advice.outcome import FAILED_STATES
from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.job_totals import all_nodes_report
from nodetide_consumers.terminal.cells import TableColumn, bar, local_time, number, plain, severity, table
from nodetide_consumers.terminal.job_inside import nodes_over_time, programs_table, steps_table
from nodetide_consumers.terminal.silences import with_silence
from nodetide_consumers.terminal.sparkline import sparkline
from nodetide_consumers.terminal.views import JOB_COLUMNS
from nodetide_consumers.wording import amount, counted, duration, percent, size
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import History
from nodetide_schemas.review import JobReview, NodeUse
from nodetide_schemas.state import JobDetail, JobState

_MOST_ROWS = 12
_INDENT = 2
_RESOURCES = {"cpu": "CPU", "memory": "Memory", "gpu": "GPU", "time": "Time"}
_NODE = TableColumn(
    "NODE",
    "node",
    lambda node, _: plain(f"{node.node} (silent)", "yellow") if node.silent else node.node,
    is_flexible=True,
)
_USE_COLUMNS = [
    _NODE,
    number("CPUS", "cpus_alloc", amount),
    number("MEAN", "cpus_used", amount),
    number("PEAK", "cpus_used_peak", amount),
    number("CPU%", "cpu_efficiency", percent),
    number("MEMORY", "mem_alloc", size),
    number("MEM%", "mem_efficiency", percent),
]
_GPU_COLUMNS = [number("GPUS", "gpus_alloc", amount), number("GPU%", "gpu_efficiency", percent)]
_MEMORY_COLUMNS = [
    _NODE,
    number("PEAK", "mem_peak", size),
    number("ANONYMOUS", "mem_anon", size),
    number("SHARED", "mem_shared", size),
    number("CACHE", "mem_cache", size),
    number("KERNEL PEAK", "mem_kernel_peak", size),
]
_MEMORY_NOTE = "Peak is what could not be reclaimed. The kernel's peak includes cache."
_TASK_COLUMNS = [column for column in JOB_COLUMNS if column.field not in ("user", "name", "queues")]


def print_job(detail: JobDetail, review: JobReview, history: History | None, now: int, console: Console) -> None:
    width = console.width - _INDENT
    console.print(_title(detail))
    console.print(plain(review.outcome, "bold red" if review.failed else "bold"))
    on_its_nodes = ("Findings on its nodes", _findings(detail.node_findings, now))
    sections = [
        ("Diagnosis", _diagnosis(review)),
        *([on_its_nodes] if review.failed else []),
        ("", _facts(detail, review)),
        ("Earlier runs", _bullets(review.earlier_runs)),
        ("Efficiency", _efficiency(review)),
        ("Over time", _plots(detail.job, history, width) if history else ()),
        ("Steps", steps_table(review, detail.scheduled.steps_omitted if detail.scheduled else 0, now, width)),
        ("Programs", programs_table(review.programs, width)),
        ("Nodes over time", nodes_over_time(history, review, width) if history else ()),
        ("By node", _by_node(review.nodes, width)),
        ("Memory", _memory(review.nodes, width)),
        ("Components" if detail.job.het_id else "Tasks", _tasks(detail, now, width)),
        ("Findings", _findings(detail.findings, now)),
        *([] if review.failed else [on_its_nodes]),
        ("Next time", _bullets(review.advice)),
    ]
    for title, content in sections:
        if parts := list(content):
            console.print(Text(f"\n{title}" if title else "", "bold"))
            for part in parts:
                _print_indented(part, console)
    if review.command_line:
        console.print(Text("\n  ") + plain(review.command_line, "bold cyan"), soft_wrap=True)  # one line, to be copied
        if review.caveat:
            _print_indented(plain(review.caveat, "dim"), console)


def _print_indented(part: RenderableType, console: Console) -> None:
    for segments in console.render_lines(part, console.options.update_width(console.width - _INDENT), pad=False):
        line = Text.assemble(" " * _INDENT, *((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line)


def _title(detail: JobDetail) -> Text:
    job = detail.job
    whole = f"Heterogeneous job {job.het_id}" if job.het_id else f"Array {job.array_id or job.id}"
    subject = whole if detail.tasks else f"Job {job.display_id or job.id}"
    return Text.assemble(plain(subject, "bold"), "  ", plain(job.name or ""))


def _diagnosis(review: JobReview) -> Iterator[RenderableType]:
    yield from _bullets([diagnosis.summary for diagnosis in review.diagnosis or ()])
    if review.diagnosis_note:
        yield plain(review.diagnosis_note)


def _facts(detail: JobDetail, review: JobReview) -> Iterator[RenderableType]:
    job, is_single = detail.job, not detail.tasks
    nodes = detail.scheduled.node_list if detail.scheduled and is_single else None
    lines = [
        {"user": job.user, "account": job.account, "queue": ",".join(job.queues), "nodes": nodes},
        {
            "submitted": local_time(job.submit),
            "waited": duration(max(0, job.start - job.waiting_since) / 1000)
            if job.start and job.waiting_since
            else None,
            "started": local_time(job.start),
            "ended": local_time(job.end if is_single else None),
        },
        {"asks for": _request(job) if job.state == "pending" else None},
        {"folder": detail.scheduled.work_dir if detail.scheduled else None},
        {"output": detail.scheduled.output_file if detail.scheduled and is_single else None},
    ]
    for line in lines:
        if facts := [Text.assemble((f"{name} ", "dim"), plain(value)) for name, value in line.items() if value]:
            yield Text("  ").join(facts)
    if is_single and job.state == "running" and job.nodes and not all_nodes_report(job):
        silent = [node.node for node in review.nodes if node.silent]
        named = f" Silent: {', '.join(silent[:_MOST_ROWS])}{'…' * (len(silent) > _MOST_ROWS)}" if silent else ""
        yield plain(f"{job.nodes_reporting} of its {counted(job.nodes, 'node')} report it now.{named}", "yellow")


def _request(job: JobState) -> str:
    counts = {"node": job.nodes, "CPU": job.cpus_alloc, "GPU": job.gpus_alloc}
    asked = [counted(count, noun) for noun, count in counts.items() if count]
    asked += [write(value) for write, value in ((size, job.mem_alloc), (duration, job.time_limit)) if value]
    return ", ".join(asked)


def _efficiency(review: JobReview) -> Iterator[RenderableType]:
    grid = Table.grid(padding=(0, 1))
    for each in review.efficiency:
        gauge = "" if each.share is None else bar(each.share, width=12) + f" {percent(each.share):>4}"
        grid.add_row(_RESOURCES[each.resource].ljust(6), gauge, plain(each.text))
    if review.efficiency:
        yield grid


def _plots(job: JobState, history: History, width: int) -> Iterator[RenderableType]:
    plots = [
        ("CPU", "cpus_used", job.cpus_alloc, amount),
        ("Memory", "mem_peak", job.mem_alloc, size),
        ("GPU", "gpus_used", job.gpus_alloc, amount),
    ]
    for name, column, held, write in plots:
        values = history.values.get(column, [])
        if len(values) > 1 and (top := held or highest(values)):
            line = sparkline(values, top, min(72, width - 24))
            yield Text.assemble(name.ljust(7), (line, "cyan"), (f" 0 to {write(top)}", "dim"))


def _some_rows(
    columns: Sequence[TableColumn], rows: Sequence[object], now: int, width: int, omitted: int = 0
) -> Iterator[RenderableType]:
    if rows:
        yield table(columns, rows[:_MOST_ROWS], now, width)
    if more := len(rows[_MOST_ROWS:]) + omitted:
        yield Text(f"and {more:,} more, which --json lists", "dim")


def _by_node(nodes: Sequence[NodeUse], width: int) -> Iterator[RenderableType]:
    columns = _USE_COLUMNS + (_GPU_COLUMNS if any(node.gpus_alloc for node in nodes) else [])
    least_busy_first = sorted(nodes, key=lambda node: (not node.silent, node.cpu_efficiency or 0))
    return _some_rows(columns, least_busy_first if len(nodes) > _MOST_ROWS else nodes, 0, width)


def _memory(nodes: Sequence[NodeUse], width: int) -> Iterator[RenderableType]:
    fullest_first = sorted(nodes, key=lambda node: -(node.mem_peak or 0))
    yield from _some_rows(_MEMORY_COLUMNS, fullest_first if len(nodes) > _MOST_ROWS else nodes, 0, width)
    if nodes:
        yield Text(_MEMORY_NOTE, "dim")


def _tasks(detail: JobDetail, now: int, width: int) -> Iterator[RenderableType]:
    def failed_first(task: JobState) -> tuple[bool, int, str]:
        name = task.display_id or task.id
        return task.state not in FAILED_STATES, len(name), name

    return _some_rows(_TASK_COLUMNS, sorted(detail.tasks, key=failed_first), now, width, detail.tasks_omitted)


def _findings(findings: Sequence[Finding], now: int) -> Iterator[RenderableType]:
    grid = Table.grid(padding=(0, 2))
    for finding in findings:
        grid.add_row(
            severity(finding), Text("\n").join([plain(with_silence(finding, now)), plain(finding.advice, "dim")])
        )
    if findings:
        yield grid


def _bullets(texts: Sequence[str]) -> Iterator[RenderableType]:
    grid = Table.grid(padding=(0, 1))
    for text in texts:
        grid.add_row("-", plain(text))
    if texts:
        yield grid
