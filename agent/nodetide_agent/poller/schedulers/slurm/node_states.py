"""A node's state: Slurm's base state and flags, and the one word that sinfo makes of them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nodetide_agent.poller.schedulers.common.records import UnreadableState

_BASES = frozenset({"idle", "mixed", "allocated", "down", "error", "future", "unknown"})
_USABLE_BASES = frozenset({"idle", "mixed", "allocated"})
_UNUSABLE_FLAGS = frozenset({"drain", "fail", "not_responding", "maintenance", "invalid_reg", "reboot_issued"})
_SPELLINGS = {"maint": "maintenance", "res": "reserved", "no_respond": "not_responding", "reboot": "reboot_requested"}
# In the order in which sinfo prefers them, since it shows only one.
_SUFFIXES = {
    "$": "maintenance",
    "^": "reboot_issued",
    "@": "reboot_requested",
    "#": "powering_up",
    "%": "powering_down",
    "~": "powered_down",
    "!": "power_down",
    "*": "not_responding",
}
_MARKS = {**_SUFFIXES, "-": "planned"}
_KNOWN_FLAGS = _UNUSABLE_FLAGS.union(_MARKS.values(), ("completing", "reserved", "cloud"))


class SlurmNodeState(NamedTuple):
    base: str
    flags: list[str]
    available: bool
    native: str


def node_state(name: str, state: str) -> SlurmNodeState:
    """Read the state of the node `name`, or raise ValueError. A flag that is not known here is kept as it is."""
    parsed = _parse(state)
    if parsed.base == "unknown" and "unknown" not in state.lower() and not _KNOWN_FLAGS.intersection(parsed.flags):
        raise UnreadableState(name, state)
    return parsed


@lru_cache(maxsize=1024)
def _parse(state: str) -> SlurmNodeState:
    """Read `MIXED+DRAIN`. Older releases put a flag's mark on a word, as in `DOWN*+DRAIN`."""
    words = []
    for word in state.lower().split("+"):
        bare = word.rstrip("".join(_MARKS))
        words += [bare, *(_MARKS[mark] for mark in word[len(bare) :])]
    return _state(_SPELLINGS.get(word, word) for word in words if word)


def _state(words: Iterable[str]) -> SlurmNodeState:
    found = set(words)
    base = min(found & _BASES, default="unknown")
    flags = found - _BASES
    available = base in _USABLE_BASES and not flags & _UNUSABLE_FLAGS
    return SlurmNodeState(base, sorted(flags), available, _long_state(base, flags))


def _long_state(base: str, flags: set[str]) -> str:
    busy = base in ("allocated", "mixed")
    silent = "*" if "not_responding" in flags else ""
    suffix = next((mark for mark, flag in _SUFFIXES.items() if flag in flags), "")
    if "invalid_reg" in flags:
        return "inval"
    if "maintenance" in flags and not (busy or base == "down" or "drain" in flags):
        return "maint" + silent
    if flags & {"reboot_requested", "reboot_issued"} and not busy:
        return "reboot" + ("^" if "reboot_issued" in flags else silent)
    if "drain" in flags:
        return ("draining" if busy or "completing" in flags else "drained") + suffix
    if "fail" in flags:
        return ("failing" if base == "allocated" or "completing" in flags else "fail") + silent
    if "completing" in flags and base != "down":
        return base + (suffix or "+") if base == "allocated" else "completing" + suffix
    if base == "idle" and not suffix:
        return next((flag for flag in ("reserved", "blocked", "planned") if flag in flags), base)
    return base + (suffix or ("-" if base == "mixed" and "planned" in flags else ""))
