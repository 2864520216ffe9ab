"""The digest of a period's waste: one for each owner who wasted much, and one for administrators."""

import io
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from rich.console import Console, RenderableType

from nodetide_consumers.client.past import Past
from nodetide_consumers.notify.smtp import Mail, Mailer, mail_id
from nodetide_consumers.reports.calendar import day_of, day_start, parse_period
from nodetide_consumers.reports.figures import ReportRow
from nodetide_consumers.reports.run_list import RunsRequest
from nodetide_consumers.reports.usage import ReportRequest
from nodetide_consumers.store.forgetting import is_alias
from nodetide_consumers.terminal.cells import TableColumn, known, table
from nodetide_consumers.terminal.runs import runs_table
from nodetide_consumers.wording import amount, percent, printable
from nodetide_runtime.zones import find_zone
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings

_WIDTH = 78
_RUNS_NAMED = 5
_RANKED = 10
# By the report's column of waste: its unit, and the columns of what was held and how well it was used.
_RESOURCES = {
    "wasted_core_hours": ("core-hours", "core_hours", "cpu_efficiency"),
    "wasted_gpu_hours": ("GPU-hours", "gpu_hours", "gpu_efficiency"),
}


class Digest:
    def __init__(self, past: Past, settings: Settings, cluster: str, since: str | None, until: str | None) -> None:
        """By default it is of the last whole week, from Monday to Sunday."""
        self._past, self._settings, self._cluster = past, settings.mail, cluster
        self._mailer = Mailer(settings.mail)
        zone = find_zone(settings.report.timezone)
        today = day_of(now_ms(), zone)
        until = until or ("now" if since else str(day_start(today - timedelta(days=today.weekday()), zone)))
        _, end = parse_period(None, until, zone)
        start, _ = parse_period(since or str(day_start(day_of(end, zone) - timedelta(days=7), zone)), until, zone)
        self._request = ReportRequest(since=str(start), until=str(end))
        self._days = f"{day_of(start, zone)} to {day_of(end - 1, zone)}"

    def mails(self, user: str | None = None) -> Iterator[Mail]:
        """With `user`, give only that person's."""
        rows = list(self._past.report(replace(self._request, user=user)).rows)
        least = {
            "wasted_core_hours": self._settings.digest_core_hours,
            "wasted_gpu_hours": self._settings.digest_gpu_hours,
        }
        for row in rows:
            name = str(row.get("user", ""))
            wasted = [
                column for column in _RESOURCES if (hours := float(row.get(column, 0))) and hours >= least[column]
            ]
            if (
                wasted
                and name not in self._settings.opt_out
                and not is_alias(name)
                and (mail := self._for_owner(name, row, wasted)).to
            ):
                yield self._mailer.redirected(mail)
        if self._settings.admins and rows and user is None:
            yield self._mailer.redirected(self._for_admins(rows))

    def _for_owner(self, user: str, row: ReportRow, wasted: list[str]) -> Mail:
        parts: list[RenderableType] = []
        by_scheduler = None
        for column in wasted:
            request = RunsRequest(user=user, since=self._request.since, until=self._request.until, sort=column)
            runs = [run for run in self._past.runs(request, _RUNS_NAMED) if getattr(run, column)]
            by_scheduler = by_scheduler or next((run.mail_user for run in runs if run.mail_user), None)
            parts += [
                f"{_summary('your jobs', row, column)} Over their whole time, these left most unused:",
                runs_table(runs, _WIDTH, column),
            ]
        parts.append(
            "`nodetide job ID` says why, and what to ask for next time. A smaller request often starts sooner."
        )
        body = _text(parts) + self._mailer.link("users", user)
        subject = f"[{self._cluster}] What your jobs left unused, {self._days}"
        return Mail(
            mail_id(self._cluster, self._days, user), self._mailer.addresses_of(user, by_scheduler), subject, body
        )

    def _for_admins(self, users: list[ReportRow]) -> Mail:
        total, accounts = (
            self._past.total(self._request),
            list(self._past.report(replace(self._request, by=["account"])).rows),
        )
        parts: list[RenderableType] = []
        for column in (column for column in _RESOURCES if total.get(column)):
            parts += [
                _summary("all jobs", total, column),
                _ranking("user", users, column),
                _ranking("account", accounts, column),
            ]
        body = _text(parts or ["No waste was measured."])
        return Mail(
            mail_id(self._cluster, self._days), self._settings.admins, f"[{self._cluster}] Waste, {self._days}", body
        )


def _summary(whose: str, row: ReportRow, column: str) -> str:
    unit, held, efficiency = _RESOURCES[column]
    hours, used, unused = amount(float(row[held])), percent(float(row[efficiency])), amount(float(row[column]))
    return f"{whose.capitalize()} held {hours} {unit}. Those measured used {used}, and left {unused} {unit} unused."


def _ranking(key: str, rows: list[ReportRow], column: str) -> RenderableType:
    unit, held, efficiency = _RESOURCES[column]
    columns = [
        TableColumn(key.upper(), key, lambda row, _: row.get(key), is_flexible=True),
        TableColumn(unit.upper(), held, lambda row, _: known(amount, row.get(held)), True),
        TableColumn("USED", efficiency, lambda row, _: known(percent, row.get(efficiency)), True),
        TableColumn("WASTED", column, lambda row, _: known(amount, row.get(column)), True),
    ]
    most = sorted((row for row in rows if row.get(column)), key=lambda row: -float(row[column]))
    return table(columns, most[:_RANKED], 0, _WIDTH)


def _text(parts: list[RenderableType]) -> str:
    text = io.StringIO()
    console = Console(file=text, width=_WIDTH, color_system=None, highlight=False, markup=False)
    for part in parts:
        console.print(textwrap.fill(printable(part), _WIDTH, break_on_hyphens=False) if isinstance(part, str) else part)
        console.print()
    return text.getvalue().rstrip() + "\n"
