"""The OpenAPI description of the server's routes, and the AsyncAPI description of the topics."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta
from msgspec import inspect as types

from nodetide_consumers.serve import live_routes, report_routes, silence_routes
from nodetide_consumers.serve.listing import Listing
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import History, Run
from nodetide_schemas.lrms import LrmsInfo, LrmsOptions
from nodetide_schemas.past import ClusterMoment, Drain, ListedRun
from nodetide_schemas.silences import Silence, SilenceRequest
from nodetide_schemas.state import ClusterSummary, GroupState, JobDetail, JobState, NodeDetail, Page
from nodetide_schemas.suspects import Suspects
from nodetide_schemas.topics import ALL_TOPICS
from nodetide_schemas.version import __version__
from tools.fields import descriptions, structs_in, summary
from tools.message_reference import MESSAGES

_Whole = Annotated[int, Meta(ge=0, lt=10**18)]
_Which = Literal["true", "false", "any"]
_PAGING = {"limit": _Whole, "offset": _Whole}
_PERIOD = {"since": _Whole, "until": _Whole, "points": Annotated[int, Meta(ge=1, le=5000)]}


class Problem(msgspec.Struct):
    """Why a request failed."""

    error: str


class ColumnPage(msgspec.Struct):
    """The answer of a list that is asked for `columns`."""

    total: int
    columns: dict[str, list[Any]]


class Operation(NamedTuple):
    summary: str
    answers: Sequence[Any]
    """Its answer is one of these types, or else text."""
    parameters: Mapping[str, Any] = {}
    body: Any = None


def _listed(what: str, listing: Listing, **more: Any) -> Operation:
    filters = dict.fromkeys(listing.record.__struct_fields__, list[str])
    parameters = {**filters, **_PAGING, "sort": str, "search": str, "columns": str, **more}
    page: Any = Page
    return Operation(f"{what}. Any field is a filter.", [page[listing.record], ColumnPage], parameters)


def _fields(request: type) -> dict[str, Any]:
    return dict(getattr(request, "__annotations__", {})) | (
        _fields(request.__bases__[0]) if request is not object else {}
    )


_LRMS = {"queue": list[str], "user": list[str], "job": list[str]}
_GROUPS = {"users": "user", "accounts": "account", "queues": "queue"}
OPERATIONS = {
    "get /healthz": Operation("Whether the loop that reads Kafka turns.", []),
    "get /readyz": Operation("Whether the server has caught up.", []),
    "get /metrics": Operation("Prometheus's text format.", []),
    "get cluster": Operation("Capacity, use, the queue and findings.", [ClusterSummary]),
    "get nodes": _listed("Nodes", live_routes.NODES),
    "get nodes/{name}": Operation("One node.", [NodeDetail]),
    "get nodes/{name}/history": Operation("A node over time.", [History], _PERIOD),
    "get nodes/{name}/drains": Operation("When a node was out of service.", [list[Drain]], _PERIOD),
    **{f"get {route}": _listed(f"Each {kind}'s totals", live_routes.GROUPS) for route, kind in _GROUPS.items()},
    **{f"get {route}/{{name}}": Operation(f"One {kind}'s totals.", [GroupState]) for route, kind in _GROUPS.items()},
    "get users/{name}/history": Operation("A user over time.", [History], _PERIOD),
    "get jobs": _listed("Pending and running jobs", live_routes.JOBS, node=list[str]),
    "get jobs/{name}": Operation("One job or array, with its diagnosis and advice.", [JobDetail]),
    "get jobs/{name}/history": Operation("A job's latest run over time.", [History], _PERIOD),
    "get jobs/{name}/tasks": Operation("An array's tasks.", [Page[JobState]], {"state": list[str], **_PAGING}),
    "get jobs/{name}/runs": Operation("Every stored run of a job or an array.", [list[Run]]),
    "get runs": Operation("Past and present runs.", [list[ListedRun]], _fields(report_routes.RunsPage)),
    "get unlisted": _listed("What users run outside the scheduler", live_routes.UNLISTED),
    "get findings": _listed("Findings", live_routes.FINDINGS, resolved=_Which, since=_Whole, silenced=bool),
    "get findings/{name}": Operation("One finding.", [Finding]),
    "get silences": _listed("Silences", silence_routes.SILENCES, ended=_Which),
    "post silences": Operation("Make a silence.", [Silence], body=SilenceRequest),
    "delete silences/{name}": Operation("End a silence.", [Silence]),
    "get report": Operation("The rows of a usage report.", [list[dict[str, Any]]], _fields(report_routes.ReportPage)),
    "get load": Operation("Allocation, use, capacity and the queue.", [History], _fields(report_routes.LoadRequest)),
    "get moment": Operation("The cluster as it was at a time.", [ClusterMoment], {"at": str}),
    "get suspects": Operation("The nodes on which jobs fail more than they should.", [Suspects]),
    "get lrms-info": Operation("The batch system, as ARC's LRMSInfo describes it.", [LrmsInfo], _LRMS),
    "post lrms-info": Operation("The same, for options sent as JSON.", [LrmsInfo], body=LrmsOptions),
    "get openapi.json": Operation("This description.", [dict[str, Any]]),
}
"""By method and route. A route without a leading slash is below /api/v1."""


def _components(kinds: Sequence[Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Return each type's schema, and the described records that those refer to."""
    schemas, records = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    for struct in (struct for kind in kinds for struct in structs_in(types.type_info(kind))):
        for name, text in descriptions(struct.cls).items() if struct.cls.__name__ in records else ():
            records[struct.cls.__name__]["properties"].get(name, {})["description"] = text
    return dict(zip(kinds, schemas, strict=True)), records


def _parameter(name: str, kind: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)
    schema = next(each for each in schema.get("anyOf", [schema]) if each != {"type": "null"})
    return {"name": name, "in": "query", "required": name == "at", "schema": schema}


def openapi() -> str:
    kinds = [kind for each in OPERATIONS.values() for kind in (*each.answers, each.body) if kind]
    schemas, records = _components([*kinds, Problem])
    text = {"text/plain": {"schema": {"type": "string"}}}
    failure = {"description": "A failure.", "content": {"application/json": {"schema": schemas[Problem]}, **text}}
    paths: dict[str, Any] = {}
    for key, operation in OPERATIONS.items():
        method, route = key.split()
        answers = [schemas[kind] for kind in operation.answers]
        content: dict[str, Any] = (
            {"application/json": {"schema": {"anyOf": answers} if answers[1:] else answers[0]}} if answers else text
        )
        if "format" in operation.parameters:
            content = {**content, "text/csv": text["text/plain"]}
        named = [{"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}] * ("{name}" in route)
        described = {
            "operationId": "_".join("".join(c if c.isalnum() else " " for c in key).split()),
            "summary": operation.summary,
            "parameters": named + [_parameter(*each) for each in operation.parameters.items()],
            "responses": {"200": {"description": "The answer.", "content": content}, "default": failure},
        }
        if operation.body:
            body = {"application/json": {"schema": schemas[operation.body]}}
            described["requestBody"] = {"required": True, "content": body}
        paths.setdefault(route if route[0] == "/" else f"/api/v1/{route}", {})[method] = described
    schemes = {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")}
    return _text(
        {
            "openapi": "3.1.0",
            "info": {"title": "nodetide", "version": __version__},
            "security": [{}, *({name: []} for name in schemes)],
            "paths": paths,
            "components": {"schemas": records, "securitySchemes": schemes},
        }
    )


def asyncapi() -> str:
    schemas, records = _components(list(MESSAGES.values()))
    channels, operations = {}, {}
    for topic in ALL_TOPICS:
        kind = MESSAGES[topic.suffix]
        message = {
            "summary": summary(kind),
            "payload": schemas[kind],
            "bindings": {"kafka": {"key": {"type": "string"}}},
        }
        channels[topic.suffix] = {
            "address": topic.name("{cluster}"),
            "parameters": {"cluster": {"description": "The cluster's name."}},
            "messages": {kind.__name__: message},
            "bindings": {"kafka": {"partitions": topic.partitions}},
        }
        operations[f"send_{topic.suffix}"] = {"action": "send", "channel": {"$ref": f"#/channels/{topic.suffix}"}}
    return _text(
        {
            "asyncapi": "3.0.0",
            "info": {"title": "nodetide", "version": __version__},
            "defaultContentType": "application/json",
            "channels": channels,
            "operations": operations,
            "components": {"schemas": _in_draft_7(records)},
        }
    )


def _in_draft_7(schema: Any) -> Any:
    """AsyncAPI builds on an older JSON Schema, which writes tuples and tagged unions in other ways."""
    if isinstance(schema, list):
        return [*map(_in_draft_7, schema)]
    if not isinstance(schema, dict):
        return schema
    older = {key: _in_draft_7(value) for key, value in schema.items() if key != "discriminator"}
    if "prefixItems" in older:
        older["items"] = older.pop("prefixItems")
    return older


def _text(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=1) + "\n"
