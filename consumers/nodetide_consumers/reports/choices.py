"""The words of a request for a report or a list."""

from collections.abc import Iterable, Sequence

from nodetide_schemas.errors import NodetideError

_SHORT_NAMES = {"waste": "wasted_core_hours", "gpu_waste": "wasted_gpu_hours"}


def sorted_column(sort: str) -> str:
    name = sort.strip().lower().removeprefix("-").replace("-", "_")
    return _SHORT_NAMES.get(name, name)


def words_in(items: Iterable[str]) -> list[str]:
    """An option may be repeated, or have commas between its words."""
    return list(dict.fromkeys(name.strip().lower() for item in items for name in item.split(",")))


def states_in(given: Iterable[str], known: Sequence[str]) -> list[str]:
    states = [state for state in words_in(given) if state]
    for state in states:
        if state not in known:
            raise NodetideError(f"cannot use the state {state!r}: choose from {', '.join(known)}")
    return states
