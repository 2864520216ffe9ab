"""The pieces of Grafana's dashboard format that the dashboards use."""

import textwrap
from string import ascii_uppercase
from typing import Any

Json = dict[str, Any]

PROMETHEUS = {"type": "prometheus", "uid": "${prometheus}"}
POSTGRES = {"type": "grafana-postgresql-datasource", "uid": "${postgres}"}

_GRID_WIDTH = 24


def once(metric: str, by: str = "", where: str = "") -> str:
    """Select one of serve's gauges. Every replica exports the whole of it, so they are merged, never added."""
    return f"max by ({by}) ({selector(metric, where)})"


def selector(metric: str, where: str = "") -> str:
    return f'nodetide_{metric}{{cluster="$cluster"{", " if where else ""}{where}}}'


def rate(metric: str) -> str:
    return f"rate({selector(metric)}[$__rate_interval])"


def promql(expression: str, legend: str = "", *, instant: bool = False) -> Json:
    return {
        "datasource": PROMETHEUS,
        "expr": expression,
        "legendFormat": legend,
        "instant": instant,
        "range": not instant,
    }


def sql(query: str, form: str = "time_series") -> Json:
    text = textwrap.dedent(query).strip()
    return {"datasource": POSTGRES, "rawSql": text, "format": form, "rawQuery": True, "editorMode": "code"}


def _panel(kind: str, title: str, height: int, targets: list[Json], defaults: Json, **more: object) -> Json:
    return {
        "type": kind,
        "title": title,
        "gridPos": {"h": height},
        "datasource": targets[0]["datasource"],
        "targets": [target | {"refId": letter} for target, letter in zip(targets, ascii_uppercase, strict=False)],
        "fieldConfig": {"defaults": defaults, "overrides": []},
        **more,
    }


def stat(title: str, expression: str, unit: str = "short") -> Json:
    defaults = {"unit": unit, "color": {"mode": "fixed", "fixedColor": "text"}, "noValue": "unknown"}
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "graphMode": "none"}
    return _panel("stat", title, 4, [promql(expression, instant=True)], defaults, options=options)


def plot(title: str, unit: str, *targets: Json, links: list[Json] | None = None) -> Json:
    defaults = {"unit": unit, "min": 0, "custom": {"fillOpacity": 8, "showPoints": "never"}, "links": links or []}
    options = {"tooltip": {"mode": "multi", "sort": "desc"}, "legend": {"showLegend": True, "placement": "bottom"}}
    return _panel("timeseries", title, 8, list(targets), defaults, options=options, interval="30s")


def table(title: str, query: str, columns: dict[str, Json] | None = None, height: int = 9) -> Json:
    """`columns` gives a column's own field settings, such as its unit or links."""
    panel = _panel("table", title, height, [sql(query, "table")], {})
    panel["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": name},
            "properties": [{"id": key, "value": value} for key, value in settings.items()],
        }
        for name, settings in (columns or {}).items()
    ]
    return panel


def link(board: str, query: str) -> list[Json]:
    url = f"/d/nodetide-{board}?${{cluster:queryparam}}&{query}"
    return [{"title": f"Open this {board}", "url": url}]


def source_variable(source: Json) -> Json:
    name = source["uid"].strip("${}")
    return {"type": "datasource", "name": name, "query": source["type"]}


def query_variable(name: str, source: Json, query: str, **more: object) -> Json:
    return {"type": "query", "name": name, "datasource": source, "query": query, "refresh": 2, "sort": 1, **more}


CLUSTER_VARIABLES = [
    source_variable(PROMETHEUS),
    query_variable("cluster", PROMETHEUS, "label_values(nodetide_serve_ready, cluster)"),
]


def dashboard(name: str, variables: list[Json], *rows: list[Json]) -> Json:
    """Each row's panels share its width equally."""
    panels: list[Json] = []
    top = 0
    for row in rows:
        width = _GRID_WIDTH // len(row)
        for column, panel in enumerate(row):
            place = panel["gridPos"] | {"w": width, "x": column * width, "y": top}
            panels.append(panel | {"id": len(panels) + 1, "gridPos": place})
        top += max(panel["gridPos"]["h"] for panel in row)
    return {
        "uid": f"nodetide-{name}",
        "title": f"nodetide: {name}",
        "tags": ["nodetide"],
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "graphTooltip": 1,
        "links": [{"type": "dashboards", "tags": ["nodetide"], "includeVars": True, "keepTime": True}],
        "templating": {"list": variables},
        "panels": panels,
    }
