"""The usage report, as the HTTP API asks for it."""

from collections.abc import Mapping
from dataclasses import fields

import msgspec

from nodetide_consumers.reports.usage import ReportRequest, ReportRow, usage_report
from nodetide_consumers.store import Store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

_PARAMETERS = [field.name for field in fields(ReportRequest)]


def answer_report(store: Store, settings: Settings, query: Mapping[str, str], only_user: str | None) -> list[ReportRow]:
    """With `only_user`, count that user's jobs and no one else's, whatever the query says."""
    for name in query:
        if name not in _PARAMETERS:
            raise NodetideError(f"unknown parameter {name!r}; the parameters are {', '.join(_PARAMETERS)}")
    asked: dict[str, object] = {**query, "by": [query.get("by", "user")]}
    if only_user is not None and asked.setdefault("user", only_user) != only_user:
        return []
    try:
        request = msgspec.convert(asked, ReportRequest, strict=False)
    except msgspec.ValidationError as error:
        raise NodetideError(f"bad parameter: {error}") from None
    return list(usage_report(store, request, settings.report).rows)
