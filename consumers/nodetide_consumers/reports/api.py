"""The usage report, as the HTTP API asks for it."""

import itertools
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import fields
from typing import Annotated

import msgspec

from nodetide_consumers.reports.usage import ReportRequest, ReportRow, usage_report
from nodetide_consumers.store import Store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

_PARAMETERS = [*(field.name for field in fields(ReportRequest)), "limit", "offset"]
_Rows = Annotated[int, msgspec.Meta(ge=0, le=10**18)]


class _Page(msgspec.Struct):
    limit: _Rows | None = None
    offset: _Rows = 0


def answer_report(
    store: Store, settings: Settings, query: Mapping[str, str], only_user: str | None
) -> Generator[ReportRow, None, None]:
    """With `only_user`, count that user's jobs and no one else's, whatever the query says."""
    for name in query:
        if name not in _PARAMETERS:
            raise NodetideError(f"unknown parameter {name!r}; the parameters are {', '.join(_PARAMETERS)}")
    asked: dict[str, object] = {**query, "by": [query.get("by", "user")]}
    if "exclude_state" in query:
        asked["exclude_state"] = [query["exclude_state"]]
    if only_user is not None and asked.setdefault("user", only_user) != only_user:
        return
    try:
        request, page = msgspec.convert(asked, ReportRequest, strict=False), msgspec.convert(asked, _Page, strict=False)
    except msgspec.ValidationError as error:
        raise NodetideError(f"bad parameter: {error}") from None
    end = None if page.limit is None else page.offset + page.limit
    with closing(usage_report(store, request, settings.report, end).rows) as rows:
        yield from itertools.islice(rows, page.offset, end)
