"""One record of Slurm's text output, by the names of its fields."""

from collections.abc import Callable
from typing import TypeVar

from nodetide_agent.poller.schedulers.losses import optional

T = TypeVar("T")


class SlurmFields(dict[str, str]):
    """A field that is missing reads as empty."""

    def __missing__(self, name: str) -> str:
        return ""

    def read(self, name: str, parse: Callable[[str], T]) -> T | None:
        """Parse a value that the record can do without. An unreadable one is unknown, and is counted."""
        return optional(name, parse, self[name])

    def require(self, name: str, parse: Callable[[str], T]) -> T:
        """Parse a value without which the record would mislead, or raise ValueError."""
        try:
            return parse(self[name])
        except ValueError as error:
            raise ValueError(f"in {name}, {error}") from None
