"""Lists of runs and usage reports, from the store itself or through a server."""

from collections.abc import Generator, Sequence
from dataclasses import asdict, replace
from typing import Any, Protocol

from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.reports.figures import ReportRow
from nodetide_consumers.reports.query import explain_no_runs
from nodetide_consumers.reports.run_list import RunsRequest, list_runs
from nodetide_consumers.reports.usage import Report, ReportRequest, key_columns, paged, usage_report, usage_total
from nodetide_consumers.store import Store
from nodetide_schemas.past import ListedRun
from nodetide_schemas.settings.report import ReportSettings


class Past(Protocol):
    """Finish or close one answer before asking for the next."""

    def runs(self, request: RunsRequest, limit: int | None) -> Generator[ListedRun, None, None]: ...

    def report(self, request: ReportRequest, limit: int | None = None) -> Report: ...

    def total(self, request: ReportRequest) -> ReportRow:
        """Return the figures of all the report's rows together, or nothing if it has none."""

    def explain_no_runs(self) -> str: ...


class StoredPast:
    def __init__(self, store: Store, settings: ReportSettings, clusters: Sequence[str] = ()) -> None:
        """Reports are of `clusters`, or else of the store's own."""
        self.store, self._settings, self._clusters = store, settings, clusters or [store.cluster]

    def runs(self, request: RunsRequest, limit: int | None) -> Generator[ListedRun, None, None]:
        return list_runs(self.store, request, self._settings, limit)

    def report(self, request: ReportRequest, limit: int | None = None) -> Report:
        return paged(usage_report(self.store, request, self._settings, limit, self._clusters), 0, limit)

    def total(self, request: ReportRequest) -> ReportRow:
        return usage_total(self.store, request, self._settings, self._clusters)

    def explain_no_runs(self) -> str:
        return explain_no_runs(self.store)


class ServedPast:
    def __init__(self, client: ApiClient) -> None:
        self.client = client

    def runs(self, request: RunsRequest, limit: int | None) -> Generator[ListedRun, None, None]:
        yield from self.client.runs(**_given(request), **({} if limit is None else {"limit": limit}))

    def report(self, request: ReportRequest, limit: int | None = None) -> Report:
        keys = key_columns(request.by)
        return Report(keys, (row for row in self.client.report(**_given(request), limit=limit)))

    def total(self, request: ReportRequest) -> ReportRow:
        rows = self.client.report(**_given(replace(request, by=["cluster"], sort=None)))
        return {name: value for row in rows for name, value in row.items() if name != "cluster"}

    def explain_no_runs(self) -> str:
        return "No stored run that you may see matches the period and the filters."


def _given(request: RunsRequest | ReportRequest) -> dict[str, Any]:
    return {name: value for name, value in asdict(request).items() if value is not None and value != ()}
