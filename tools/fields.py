"""Reads the descriptions that the code gives its fields."""

import ast
import functools
import inspect
import itertools
import textwrap
from collections.abc import Iterator

from msgspec import inspect as types

from nodetide_consumers.detect import rule_tables

_TYPE_NAMES = {
    types.BoolType: "boolean",
    types.BytesType: "base64",
    types.DateType: "date",
    types.FloatType: "number",
    types.IntType: "integer",
    types.StrType: "string",
}


@functools.cache
def descriptions(struct: type) -> dict[str, str]:
    """Return the string that stands under each field of a class and of its bases."""
    found = {}
    for base in reversed(struct.__mro__):
        # The classes of `rule_tables` are built at run time. They have no source, and add only tables.
        if base.__module__.startswith("nodetide") and base.__module__ != rule_tables.__name__:
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            assert isinstance(definition, ast.ClassDef)
            for field, text in itertools.pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return found


def summary(struct: type) -> str:
    return " ".join((struct.__doc__ or "").split())


def structs_in(kind: types.Type) -> Iterator[types.StructType]:
    """Yield each struct that a type is or holds, outermost first and with repeats."""
    if isinstance(kind, types.StructType):
        yield kind
        parts = [field.type for field in kind.fields]
    elif isinstance(kind, types.UnionType):
        parts = list(kind.types)
    elif isinstance(kind, types.CollectionType):
        parts = [kind.item_type]
    elif isinstance(kind, types.DictType):
        parts = [kind.value_type]
    else:
        parts = []
    for part in parts:
        yield from structs_in(part)


def type_name(kind: types.Type) -> str:
    match kind:
        case types.UnionType():
            return " or ".join(type_name(part) for part in kind.types if not isinstance(part, types.NoneType))
        case types.StructType():
            return kind.cls.__name__
        case types.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
        case types.TupleType():
            return f"list of {len(kind.item_types)}"
        case types.CollectionType():
            return f"list of {type_name(kind.item_type)}"
        case types.DictType():
            return f"map of {type_name(kind.value_type)}"
    return _TYPE_NAMES.get(type(kind), "any")


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
