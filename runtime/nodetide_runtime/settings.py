"""Layers a TOML file, NODETIDE_* variables and flags into checked settings."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import inspect

from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

CONFIG_VARIABLE = "NODETIDE_CONFIG"
_PROPERTY_PREFIX = "NODETIDE_KAFKA_PROPERTIES_"
# Kubernetes sets these in every pod for each Service whose name starts with "nodetide".
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT($|_\d+_)")

Tree = dict[str, Any]
_Variable = tuple[str, tuple[str, ...], object]
"""A variable's name, the keys of its setting, and its value."""


class SettingsError(NodetideError):
    """A setting is misspelt, or its value does not fit."""


class _UnknownSettingError(SettingsError):
    pass


def load_settings(
    path: str | None,
    environment: Mapping[str, str],
    flags: Mapping[str, object],
    defaults: Callable[[Settings], Mapping[str, object]] | None = None,
    *,
    extended: Callable[[], type[Settings]] | None = None,
) -> Settings:
    """Layer `defaults`, the file, the environment and `flags`, each overriding those before it.

    `defaults` is given the settings that the other layers make. Its result and `flags` are keyed by dotted name, and a
    value of None means that it was not given. `extended` returns a subclass of `Settings` with more tables. It is
    called only for a name that `Settings` lacks, so that most processes never import those tables.
    """
    tree = _read_file(path) if path else {}
    kind = Settings
    try:
        variables = _check_names(kind, tree, path, environment)
    except _UnknownSettingError:
        if extended is None:
            raise
        kind = extended()
        variables = _check_names(kind, tree, path, environment)
    _convert(tree, kind, f"in {path}")
    for variable, keys, value in variables:
        _put(tree, keys, value)
        _convert(tree, kind, f"from {variable}")
    for name, flag in flags.items():
        if flag is not None:
            _put(tree, name.split("."), flag)
    given = _convert(tree, kind, "on the command line")
    for name, default in defaults(given).items() if defaults else ():
        if default is not None:
            *tables, key = name.split(".")
            _table(tree, tables).setdefault(key, default)
    return _convert(tree, kind, "among the defaults")


def variable_name(keys: Iterable[str]) -> str:
    return "NODETIDE_" + "_".join(keys).upper()


def _read_file(path: str) -> Tree:
    import tomllib  # an agent that is given no file need not hold it

    try:
        with open(path, encoding="utf-8-sig") as file:
            tree = tomllib.loads(file.read())
    except OSError as error:
        raise SettingsError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
    kafka = tree.get("kafka")
    if isinstance(kafka, dict) and isinstance(kafka.get("properties"), dict):
        kafka["properties"] = dict(_undo_dotted_keys(kafka["properties"]))
    return tree


def _undo_dotted_keys(table: Tree, prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads an unquoted `linger.ms` as nested tables, but librdkafka wants it as one name."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _undo_dotted_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check_names(kind: type[Settings], tree: Tree, path: str | None, environment: Mapping[str, str]) -> list[_Variable]:
    """Refuse any key of the file, or any variable, that `kind` lacks. Return the variables that are set."""
    root = inspect.type_info(kind)
    for table, key, siblings in _unknown_keys(tree, root):
        suggestion = _suggest(root, table, key, siblings)
        raise _UnknownSettingError(f"unknown setting {'.'.join((*table, key))} in {path}{suggestion}")
    return list(_from_environment(root, environment))


def _unknown_keys(
    value: object, expected: inspect.Type, keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str, Collection[str]]]:
    """Yield the table and the name of each unknown key, with the keys that this table does have."""
    if isinstance(expected, inspect.ListType) and isinstance(value, list):
        for item in value:
            yield from _unknown_keys(item, expected.item_type, keys)
    elif isinstance(expected, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in expected.fields}
        for key, item in value.items():
            if key in fields:
                yield from _unknown_keys(item, fields[key], (*keys, key))
            else:
                yield keys, key, fields


def _suggest(root: inspect.Type, table: tuple[str, ...], key: str, siblings: Collection[str]) -> str:
    """Offer a near name in the same table, or else the same name in another table."""
    every_name = [".".join(keys) for keys, _ in _leaves(root)]
    sibling = _nearest(key, siblings, cutoff=0.7)
    moved = next((name for name in every_name if name.rpartition(".")[2] == key), None)
    if sibling or moved:
        return f"; did you mean {'.'.join((*table, sibling)) if sibling else moved}?"
    return (
        f"; did you mean {'.'.join((*table, _nearest(key, siblings) or ''))}? The keys here are {', '.join(siblings)}"
    )


def _nearest(name: str, candidates: Iterable[str], cutoff: float = 0.0) -> str | None:
    import difflib  # only needed on the way to an error

    return next(iter(difflib.get_close_matches(name, list(candidates), n=1, cutoff=cutoff)), None)


def _leaves(node: inspect.Type, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], inspect.Type]]:
    if isinstance(node, inspect.StructType):
        for field in node.fields:
            yield from _leaves(field.type, (*keys, field.encode_name))
    else:
        yield keys, node


def _from_environment(root: inspect.Type, environment: Mapping[str, str]) -> Iterator[_Variable]:
    known = {variable_name(keys): (keys, kind) for keys, kind in _leaves(root)}
    for variable, text in sorted(environment.items()):
        if not variable.startswith("NODETIDE_") or variable == CONFIG_VARIABLE or not text:
            continue
        if variable in known:
            keys, kind = known[variable]
            yield variable, keys, _parse_variable(variable, text, kind)
        elif variable.startswith(_PROPERTY_PREFIX):
            name = variable.removeprefix(_PROPERTY_PREFIX).lower().replace("_", ".")
            yield variable, ("kafka", "properties", name), text
        elif not _SERVICE_LINK.search(variable):
            meant = next((name for name in known if name.startswith(variable + "_")), None) or _nearest(variable, known)
            raise _UnknownSettingError(f"unknown variable {variable}; did you mean {meant}?")


def _parse_variable(variable: str, text: str, kind: inspect.Type) -> object:
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
    is_list = isinstance(kind, inspect.CollectionType)
    if isinstance(kind, inspect.DictType) or (is_list and text.startswith("[")):
        import orjson  # an agent that is given no such variable need not hold it

        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise SettingsError(f"{variable} must hold JSON: {error}") from None
    return [item.strip() for item in text.split(",")] if is_list else text


def _put(tree: Tree, keys: Iterable[str], value: object) -> None:
    *tables, last = keys
    _table(tree, tables)[last] = value


def _table(tree: Tree, keys: Iterable[str]) -> Tree:
    for key in keys:
        tree = tree.setdefault(key, {})
    return tree


def _convert(tree: Tree, kind: type[Settings], origin: str) -> Settings:
    try:
        return msgspec.convert(tree, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$.")
        name = location.rstrip("`")
        if name == "cluster":
            problem = "Expected only letters, digits, `_` and `-`"
        raise SettingsError(f"bad value for {name or 'a setting'} {origin}: {problem}") from None
