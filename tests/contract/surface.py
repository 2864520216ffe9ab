"""What users build on, as lines of `NAME: TYPE`. Each function gives the lines of one golden file."""

import importlib
import inspect
import json
import re
from pathlib import Path

import msgspec
from prometheus_client.parser import text_string_to_metric_families

import nodetide
from nodetide.cli import COMMANDS, main
from nodetide_consumers.detect.rule_tables import SettingsWithRules
from nodetide_schemas.state import UnlistedUse
from tools.generate import SCHEMAS

ROOT = Path(__file__).parents[2]


def commands():
    for name in COMMANDS:
        yield f"{name}: command"
        for parameter in main.get_command(None, name).params:
            kind = "flag" if getattr(parameter, "is_flag", False) else parameter.type.name
            many = " (repeats)" if parameter.multiple or parameter.nargs == -1 else ""
            for option in parameter.opts:
                yield f"{name} {option}: {kind}{many}"
                yield from (f"{name} {option}: may be {choice}" for choice in getattr(parameter.type, "choices", ()))


def _fields(schema, path, definitions):
    """Name each field by its path, so that renaming a class is no break. Each of its types and values is a line."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for choice in schema.get("anyOf", ()):
        yield from _fields(choice, path, definitions)
    yield from (f"{path}: may be {value}" for value in schema.get("enum", ()))
    if schema.get("type", "null") != "null":
        yield f"{path}: {schema['type']}"
    for name, field in schema.get("properties", {}).items():
        yield from _fields(field, f"{path}.{name}".lstrip("."), definitions)
    yield from (f"{path}.{name}: always present" for name in schema.get("required", ()))
    for part in (schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())):
        if isinstance(part, dict):
            yield from _fields(part, f"{path}[]", definitions)


def _schema_lines(schema, path):
    return [line for line in _fields(schema, path, schema.get("$defs", {})) if not line.startswith(":")]


def settings():
    return _schema_lines(msgspec.json.schema(SettingsWithRules), "")


def messages():
    for path in SCHEMAS.glob("*.schema.json"):
        yield from _schema_lines(json.loads(path.read_text()), path.name.removesuffix(".schema.json"))


def python():
    """`nodetide.__all__` with its methods and fields, and the names that the manual's examples import."""
    yield from _schema_lines(msgspec.json.schema(UnlistedUse), "UnlistedUse")
    for name in nodetide.__all__:
        value = getattr(nodetide, name)
        yield f"{name}: {'class' if inspect.isclass(value) else type(value).__name__}"
        if inspect.isclass(value) and issubclass(value, msgspec.Struct):
            yield from _schema_lines(msgspec.json.schema(value), name)
        elif inspect.isclass(value):
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if method == "__init__" or not method.startswith("_"):
                    yield from _parameters(f"{name}.{method}", function)
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    for module, names in re.findall(r"(?m)^from (nodetide\S*) import (.*)", manual):
        for name in names.split(", "):
            value = getattr(importlib.import_module(module), name)
            yield f"{module}.{name}: {'class' if inspect.isclass(value) else 'value'}"


def _parameters(name, function):
    yield f"{name}: method"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by name" if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else f"at {position}"
        if position:
            yield f"{name}({parameter.name}): {place}"


def metrics(scrapes):
    for family in (family for text in scrapes for family in text_string_to_metric_families(text)):
        for sample in family.samples:
            yield f"{sample.name}: {family.type} {{{','.join(sorted(sample.labels))}}}"


def routes(app):
    return [f"{route.resource.canonical}: {route.method}" for route in app.router.routes() if route.method != "HEAD"]


def tables(store):
    for (table,) in store.query("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"):
        yield from (f"{table}.{column}: {kind}" for column, kind in store.columns(table).items())
