"""The live cluster, on the whole screen or printed once."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rich.console import Console, Group, RenderableType
from rich.control import Control
from rich.text import Text

from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.terminal.cells import plain, table
from nodetide_consumers.terminal.keyboard import read_keys, unbuffered
from nodetide_consumers.terminal.selection import Selection, after_key
from nodetide_consumers.terminal.summary import summary_lines
from nodetide_consumers.terminal.views import VIEWS
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.state import ClusterSummary, Page

EVERY_ROW = 10**9

_KEYS = "tab view  ←→ sort  r reverse  / search  ↑↓ scroll  q quit"
_LINES_AROUND_ROWS = 3  # the tabs, the titles and the keys
_RESIZE_CHECK_S = 0.25


class FetchedPage(NamedTuple):
    selection: Selection
    cluster: ClusterSummary
    page: Page[Any]


def ask(client: ApiClient, selection: Selection, limit: int) -> FetchedPage:
    page = client.get(selection.view, VIEWS[selection.view].page, limit=limit, **selection.query)
    return FetchedPage(selection, client.cluster(), page)


def print_once(client: ApiClient, selections: Sequence[Selection], limit: int, console: Console) -> None:
    answers = [ask(client, selection, limit) for selection in selections]
    console.print(Group(*summary_lines(answers[0].cluster)))
    for answer in answers:
        shown, total = len(answer.page.items), answer.page.total
        if answer.selection.view == "unlisted" and not total and len(answers) > 1:
            continue  # many clusters have an agent on no such node
        count = f"{shown:,} of {total:,}" if shown < total else f"{total:,}"
        console.print(Text(f"\n{answer.selection.view.capitalize()}: {count}", "bold"))
        console.print(_rows(answer, shown, console.width), crop=False)


def watch(client: ApiClient, selection: Selection, interval: float, console: Console) -> None:
    """Run until the user quits. A server that is there at first may go away and come back."""
    answer = ask(client, selection, console.height)
    problem: str | None = None
    drawn: object = None
    terminal, due = sys.stdin.fileno(), time.monotonic() + interval
    with unbuffered(terminal), console.screen() as screen, suppress(KeyboardInterrupt, EOFError):
        while True:
            heading = _heading(answer, problem)
            rows = max(1, console.height - len(heading) - _LINES_AROUND_ROWS)
            if drawn != (drawing := (answer, problem, selection, console.size)):
                with console:  # one write, so that nothing flickers
                    console.control(Control.home())
                    screen.update(_screen(heading, answer, selection, rows, console.width))
                drawn = drawing
            before = selection
            for key in read_keys(terminal, _RESIZE_CHECK_S):
                if (chosen := after_key(selection, key, answer.page.total, rows)) is None:
                    return
                selection = chosen
            if selection != before or time.monotonic() >= due:
                try:
                    answer, problem = ask(client, selection, console.height), None
                except NodetideError as error:
                    problem = str(error)
                due = time.monotonic() + interval


def _heading(answer: FetchedPage, problem: str | None) -> list[Text]:
    lines = summary_lines(answer.cluster)
    return [*lines, plain(f"Disconnected, and trying again: {problem}", "bold red")] if problem else lines


def _screen(heading: list[Text], answer: FetchedPage, selection: Selection, rows: int, width: int) -> RenderableType:
    shown = min(rows, len(answer.page.items))
    first = answer.selection.offset
    tabs = Text(" ").join(
        Text(f"[{name}]", "bold reverse") if name == answer.selection.view else Text(f" {name} ") for name in VIEWS
    )
    remarks = [f"{first + 1:,}-{first + shown:,} of {answer.page.total:,}"] if shown else []
    remarks += [f"{name}={value}" for name, value in answer.selection.applied_filters.items()]
    remarks += [f"/{answer.selection.search}"] if answer.selection.search else []
    remarks += [f"only {answer.cluster.viewer}'s jobs"] if answer.cluster.viewer else []
    top = [*heading, tabs + plain("  " + "  ".join(remarks), "dim")]
    keys = plain(f"Search: {selection.search}_") if selection.is_typing else Text(_KEYS, "dim")
    for line in (*top, keys):
        line.truncate(width, overflow="ellipsis")
    return Group(*top, _rows(answer, shown, width), *[Text()] * (rows - shown), keys)


def _rows(answer: FetchedPage, count: int, width: int) -> RenderableType:
    selection, view = answer.selection, VIEWS[answer.selection.view]
    if not count:
        return Text("Nothing matches." if selection.search or selection.applied_filters else view.when_empty, "dim")
    return table(view.columns, answer.page.items[:count], answer.cluster.now, width, selection.sort)
