"""Which of the scheduler's nodes an agent's host name means."""

from collections.abc import Iterable


def short_name(host: str) -> str:
    return host.partition(".")[0]


class NodeNames:
    """Either side's name may be short or qualified, and in any case. A name that several nodes share means none."""

    def __init__(self, nodes: Iterable[tuple[str, str | None]]) -> None:
        """Take each node's name in the scheduler, with its host name where the scheduler gives one."""
        self._exact: set[str] = set()
        self._whole: dict[str, str | None] = {}
        self._short: dict[str, str | None] = {}
        for node, host in nodes:
            self._exact.add(node)
            for name in filter(None, (node, host)):
                for index, alias in ((self._whole, name.lower()), (self._short, short_name(name.lower()))):
                    index[alias] = node if index.get(alias, node) == node else None

    def find(self, host: str) -> str | None:
        """Return the scheduler's name for a host."""
        if host in self._exact:
            return host
        host = host.lower()
        if host in self._whole:
            return self._whole[host]
        # Two qualified names that differ are two machines, as cn1.a and cn1.b are.
        return self._whole.get(short_name(host)) if "." in host else self._short.get(host)
