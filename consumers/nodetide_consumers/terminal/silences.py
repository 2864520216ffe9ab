"""Silences as terminal text."""

from collections.abc import Sequence

from rich.console import Console

from nodetide_consumers.terminal.cells import TableColumn, plain, table
from nodetide_consumers.wording import duration
from nodetide_schemas.findings import Finding
from nodetide_schemas.silences import Silence

_NAMES_SHOWN = 3
_UNNAMED = "an administrator"


def subject(silence: Silence) -> str:
    if silence.finding:
        return f"finding {silence.finding}"
    kind, names = ("job", silence.jobs) if silence.jobs else ("node", silence.nodes)
    rest = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    what = (
        f"{kind}{'s' if names[1:] else ''} {', '.join(names[:_NAMES_SHOWN])}{rest}" if names else f"user {silence.user}"
    )
    return f"{silence.rule} on {what}" if silence.rule else what


def with_silence(finding: Finding, now: int) -> str:
    """Return a finding's summary. Who silenced it and why comes first, since a narrow screen cuts the end off."""
    silenced = finding.silenced
    if silenced is None or finding.resolved:
        return finding.summary
    why = f"{silenced.by or _UNNAMED}: {silenced.reason}; " if silenced.reason else ""
    return f"[{why}{duration(max(0, silenced.end - now) / 1000)} left] {finding.summary}"


def print_silences(silences: Sequence[Silence], now: int, console: Console) -> None:
    columns = [
        TableColumn("ID", "id", lambda silence, _: silence.id),
        TableColumn("QUIETS", "subject", lambda silence, _: subject(silence), is_flexible=True),
        TableColumn("LEFT", "end", _time_left, is_number=True),
        TableColumn("BY", "by", lambda silence, _: silence.by or _UNNAMED),
        TableColumn("REASON", "reason", lambda silence, _: silence.reason, is_flexible=True),
    ]
    console.print(table(columns, silences, now, console.width) if silences else plain("No silence is in force."))


def _time_left(silence: Silence, now: int) -> str:
    return duration((silence.end - now) / 1000) if silence.end > now else "ended"
