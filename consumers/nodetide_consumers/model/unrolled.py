"""Turns a loop over the table of measures into straight code, as `dataclasses` does with a class's fields.

These loops run for every job of every sample. With `getattr` they make a view of the cluster a fifth slower.
"""

from collections.abc import Callable, Iterable
from typing import Any


def unrolled(parameters: str, statements: Iterable[str]) -> Callable[..., Any]:
    """Return a function with this body. It must come from the table alone, and never from a message or a setting."""
    namespace: dict[str, Any] = {}
    exec("\n    ".join([f"def function({parameters}):", *statements]), namespace)
    function: Callable[..., Any] = namespace["function"]
    return function


def reading(record: str, field: str) -> str:
    """Return an expression for a field such as `mem` or `io.read`. It gives None where the inner record is absent."""
    inner, dot, _ = field.partition(".")
    return f"({record}.{inner} and {record}.{field})" if dot else f"{record}.{field}"
