"""The reference tables of the settings, and the commented example file."""

import json
import textwrap
from collections.abc import Iterator

import msgspec
from msgspec import inspect as types

from nodetide_consumers.detect.rule_tables import SettingsWithRules
from tools.fields import descriptions, markdown_table, structs_in, summary, type_name

_EXAMPLE_HEADER = """\
# Settings for nodetide, each shown with its default. Every role can share one file.
# Put it at /etc/nodetide/nodetide.toml, or name it with --config or NODETIDE_CONFIG.
"""


def _tables(kind: types.Type, name: str = "", repeated: bool = False) -> Iterator[tuple[str, types.StructType]]:
    """Yield the TOML header and the type of each table."""
    struct = next(structs_in(kind))
    yield ("" if not name else f"[[{name}]]" if repeated else f"[{name}]"), struct
    for field in struct.fields:
        if any(structs_in(field.type)):
            inner = f"{name}.{field.encode_name}".lstrip(".")
            yield from _tables(field.type, inner, isinstance(field.type, types.CollectionType))


def _values(struct: types.StructType) -> Iterator[tuple[types.Field, str | None, str]]:
    """Yield each plain field with its default, as TOML, and its description."""
    for field in struct.fields:
        if not any(structs_in(field.type)):
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            yield field, _toml(default), descriptions(struct.cls)[field.name]


def _toml(value: object) -> str | None:
    if value is None or value is msgspec.NODEFAULT:
        return None
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def settings_tables() -> str:
    sections = []
    for header, struct in _tables(types.type_info(SettingsWithRules)):
        rows = [
            [f"`{field.encode_name}`", type_name(field.type), f"`{default}`" if default else "", description]
            for field, default, description in _values(struct)
        ]
        table = markdown_table(["Key", "Type", "Default", "Meaning"], rows)
        sections.append(f"## {f'`{header}`' if header else 'Top level'}\n\n{summary(struct.cls)}\n\n{table}")
    return "\n\n".join(sections)


def example_file() -> str:
    blocks = [_EXAMPLE_HEADER]
    for header, struct in _tables(types.type_info(SettingsWithRules)):
        if header:
            # An empty entry of a repeated table would be a setting of its own.
            blocks.append(f"\n{_comment(summary(struct.cls))}\n{'#' if header.startswith('[[') else ''}{header}\n")
        for field, default, description in _values(struct):
            blocks.append(f"{_comment(description)}\n#{field.encode_name} ={f' {default}' if default else ''}\n")
    return "\n".join(blocks)


def _comment(text: str) -> str:
    return textwrap.fill(text, 110, initial_indent="# ", subsequent_indent="# ")
