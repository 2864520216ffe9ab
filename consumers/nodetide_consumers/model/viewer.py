"""Whose jobs an ordinary user may see."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self


class Viewer(NamedTuple):
    name: str
    accounts: frozenset[str] = frozenset()
    """The accounts that they lead, and whose jobs they see beside their own."""

    @classmethod
    def named(cls, name: str, leaders: Mapping[str, Sequence[str]]) -> Self:
        led = [account for account, names in leaders.items() if name in names]
        # Slurm writes accounts in lower case, however the site spelt them.
        return cls(name, frozenset([*led, *map(str.lower, led)]))

    def sees(self, user: str | None, account: str | None = None) -> bool:
        return user == self.name or account in self.accounts
