"""Which of a line's cells belong to which column of `sacct -P`, when users' text may hold the delimiter."""

import re
from collections.abc import Sequence

ID_COLUMNS = ("jobid", "jobidraw")
FREE_TEXT = frozenset(
    {"jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline", "workdir", "extra"}
    | {"stdout", "stderr", "stdin", "container", "wckey"}
)
_NUMBER = re.compile(r"[\d.]*[KMG]?")
_TIME = re.compile(r"(?:\d[\d\s:./TZ+-]*|Unknown|None)?")
_DURATION = re.compile(r"(?:[\d-]+:[\d:.]+|UNLIMITED|Partition_Limit|INVALID)?")
_TRES = re.compile(r"(?:\S+=\S*)?")
_WORD = re.compile(r"\S*")
# What the fixed columns look like, which shows where the free text between them ends.
SHAPES = {
    **dict.fromkeys(ID_COLUMNS, re.compile(r"\d\S*")),
    "state": re.compile(r"[A-Z_]{4,}(?: by \d+)?\+?"),
    **dict.fromkeys(("exitcode", "derivedexitcode"), re.compile(r"(?:\d+:\d+)?")),
    **dict.fromkeys(("submit", "eligible", "start", "end"), _TIME),
    **dict.fromkeys(("elapsed", "suspended", "timelimit", "totalcpu", "cputime", "usercpu", "systemcpu"), _DURATION),
    **dict.fromkeys(("alloctres", "reqtres", "tresusageintot", "tresusageinmax"), _TRES),
    **dict.fromkeys(("uid", "gid", "alloccpus", "ncpus", "reqcpus", "nnodes", "allocnodes", "ntasks"), _NUMBER),
    **dict.fromkeys(("elapsedraw", "cputimeraw", "dbindex", "consumedenergyraw", "maxrss", "averss"), _NUMBER),
    **dict.fromkeys(("user", "cluster", "partition", "qos"), _WORD),
}
_BILLED = {*SHAPES, "account"}
_MAX_EXTRA_DELIMITERS = 500


class RowShape:
    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self.names = names
        self._delimiter = delimiter
        self.free = [number for number, name in enumerate(names) if name in FREE_TEXT]
        """The places of the columns of free text."""

    def fit(self, cells: list[str], *, greedy: bool | None = None) -> list[str] | None:
        """Give extra delimiters to free text, so that every fixed column looks as it should.

        Where that leaves it open, the job's name gets them. With `greedy` it is the last such column, or the first.
        """
        extra = len(cells) - len(self.names)
        if not 0 <= extra <= _MAX_EXTRA_DELIMITERS:
            return None
        # By the extra delimiters used so far, the row up to the current column.
        partial: dict[int, list[str]] = {0: []}
        for number, name in enumerate(self.names):
            if name in FREE_TEXT:
                takes_all = name == "jobname" if greedy is None else greedy
                partial = self._with_free_text(partial, cells[number : number + extra + 1], takes_all)
            else:
                shape = SHAPES.get(name)
                partial = {
                    used: [*row, cell]
                    for used, row in partial.items()
                    if "\n" not in (cell := cells[number + used]) and (not shape or shape.fullmatch(cell.strip()))
                }
            if not partial:
                return None
        return partial.get(extra)

    def _with_free_text(self, partial: dict[int, list[str]], cells: list[str], greedy: bool) -> dict[int, list[str]]:
        grown = {}
        for used in range(min(partial), len(cells)):
            before = min(partial) if greedy else max(earlier for earlier in partial if earlier <= used)
            grown[used] = [*partial[before], self._delimiter.join(cells[before : used + 1])]
        return grown

    def fits_two_ways(self, cells: list[str]) -> bool:
        """Tell whether one user's text could imitate the fixed columns that lie between it and another."""
        if len(self.free) < 2 or len(cells) == len(self.names):
            return False
        ways = (self.fit(cells, greedy=greedy) or () for greedy in (True, False))
        first, last = ([cell for name, cell in zip(self.names, way, strict=False) if name in _BILLED] for way in ways)
        return first != last

    def breaks_off_in_text(self, cells: list[str]) -> bool:
        """Tell whether a line starts as a row does, and nothing shows that it got past some free text."""
        if not self.free or len(cells) <= self.free[0] or not self._are_shaped(0, cells[: self.free[0]]):
            return False
        if len(cells) > len(self.names) or not self._are_shaped(0, whole := cells[:-1]):
            return True
        after = max(number for number in self.free if number < len(cells)) + 1
        return not self._have_values(after, whole[after:])

    def is_end_of_row(self, cells: list[str]) -> bool:
        """Tell whether a line ends as a row does after its last free text, but does not start as one."""
        if not self.free or self._are_shaped(0, cells[: self.free[0] or 1]):
            return False
        after = self.free[-1] + 1
        last = cells[len(cells) - (len(self.names) - after) :]
        return len(cells) > len(self.names) - after and self._are_shaped(after, last) and self._have_values(after, last)

    def _are_shaped(self, first: int, cells: Sequence[str]) -> bool:
        pairs = zip(self.names[first:], cells, strict=False)
        return all(name not in SHAPES or SHAPES[name].fullmatch(cell.strip()) for name, cell in pairs)

    def _have_values(self, first: int, cells: Sequence[str]) -> bool:
        return any(name in SHAPES and cell.strip() for name, cell in zip(self.names[first:], cells, strict=False))
