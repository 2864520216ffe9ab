"""The JSON Schemas of the messages, and their reference tables."""

import json
from typing import Any

import msgspec
from msgspec import inspect as types

from nodetide_schemas.findings import Finding
from nodetide_schemas.mailed import Mailed
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, SnapshotPart
from nodetide_schemas.silences import Silence
from nodetide_schemas.state import StateMessage
from tools.fields import descriptions, markdown_table, structs_in, summary, type_name

# By the topic that carries each.
MESSAGES: dict[str, Any] = {
    "samples": Sample,
    "scheduler": SnapshotPart,
    "jobs": FinishedRun,
    "state": StateMessage,
    "findings": Finding,
    "silences": Silence,
    "mailed": Mailed,
    "rejected": Rejected,
}


def json_schema(message: Any) -> str:
    schema = msgspec.json.schema(message)
    for struct in structs_in(types.type_info(message)):
        properties = schema["$defs"][struct.cls.__name__]["properties"]
        for field in struct.fields:
            properties[field.encode_name]["description"] = descriptions(struct.cls)[field.name]
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


def message_tables() -> str:
    structs = {struct.cls: struct for message in MESSAGES.values() for struct in structs_in(types.type_info(message))}
    return "\n\n".join(_table(struct) for struct in structs.values())


def _table(struct: types.StructType) -> str:
    rows = [[f"**`{struct.tag_field}`**", f"`{struct.tag}`", "What the record is."]] if struct.tag_field else []
    for field in struct.fields:
        name = f"**`{field.encode_name}`**" if field.required else f"`{field.encode_name}`"
        implied = field.default not in (None, msgspec.NODEFAULT)
        default = f" `{json.dumps(field.default)}` if absent." if implied else ""
        rows.append([name, type_name(field.type), descriptions(struct.cls)[field.name] + default])
    table = markdown_table(["Field", "Type", "Meaning"], rows)
    return f"### {struct.cls.__name__}\n\n{summary(struct.cls)}\n\n{table}"
