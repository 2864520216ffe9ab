"""Saved output of `sacct -P`, whose names and comments may hold the delimiter and line breaks, unquoted."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import tzinfo

from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.common.spill import Spill
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import BadRow, ClusterNamed, SavedRecord, lines_of
from nodetide_agent.poller.schedulers.slurm.fields import SlurmFields
from nodetide_agent.poller.schedulers.slurm.sacct_columns import FREE_TEXT, ID_COLUMNS, SHAPES
from nodetide_agent.poller.schedulers.slurm.sacct_lines import Header, Table
from nodetide_agent.poller.schedulers.slurm.sacct_rows import RunCollector

_HEADER_WITHIN_LINES = 20
_SPREADSHEET_DELIMITERS = (",", ";", "\t")
_ID_NUMBERS = re.compile(r"\s*(\d{1,18})(?:[_+](\d{1,18}))?")
_IDS_TOGETHER, _GROUPS = 1024, 4093
# A delimiter such as `|4f9c2e71b0|`, which no user could have put in a name.
_SECRET_DELIMITER = re.compile(r"[^\w\s]\w{8,}[^\w\s]")


def _find_header(lines: Sequence[str]) -> Header | None:
    """Look past a title, or the command that a user pasted above the output."""
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        bare = line.replace('"', "").strip(" ")
        if not (gap := re.search(r"[^\w ][^\w ]*", bare)):
            continue
        delimiter = gap[0][0] if len(set(gap[0])) == 1 else gap[0]
        secret = _SECRET_DELIMITER.match(bare, gap.start())
        if secret and bare.count(secret[0]) > 1 and not secret[0][1:-1].isalpha():
            delimiter = secret[0]
        columns = [column.strip().lower() for column in bare.split(delimiter)]
        if all(column.isidentifier() or not column for column in columns) and _is_sacct(columns):
            return Header(number, delimiter, columns, delimiter in _SPREADSHEET_DELIMITERS or '"' in line)
    return None


def _is_sacct(columns: list[str]) -> bool:
    return any(column in columns for column in ID_COLUMNS) and len(set(columns) & (SHAPES.keys() | {"jobname"})) > 1


def recognise(head: str) -> bool:
    header = _find_header(head.split("\n", _HEADER_WITHIN_LINES))
    # LSF's bjobs has a JOBID column too.
    return header is not None and "stat" not in header.columns


def read(pieces: Iterable[str], zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    lines = itertools.dropwhile(lambda pair: not pair[1].strip(), enumerate(lines_of(pieces)))
    top = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
    header = _find_header([line for _, line in top])
    if header is None or "state" not in header.columns:
        raise SchedulerError("it has no State column: add State to sacct's --format")
    below = (line for _, line in itertools.chain(top[header.line + 1 :], lines))
    id_columns = [header.columns.index(name) for name in reversed(ID_COLUMNS) if name in header.columns]
    # A job's rows may be far apart, as in a file that was sorted or joined from several. So all are set aside first.
    with closing(Spill[tuple[int, list[str]]]()) as spill:
        for row in Table(header, below).rows(top[header.line][0] + 1):
            if isinstance(row, BadRow):
                yield row
                continue
            line, cells = row
            job_id = next((cells[column] for column in id_columns if column < len(cells) and cells[column]), "")
            spill.add(_group_of(job_id), (line, cells))
        for rows in spill.groups():
            yield from _runs_in(rows, header.columns, zone)


def _group_of(job_id: str) -> int:
    """Put a job's rows in one group. Near ids go together, since a database stores them faster in order."""
    found = _ID_NUMBERS.match(job_id)
    return (int(found[1]) + int(found[2] or 0)) // _IDS_TOGETHER % _GROUPS if found else 0


def _runs_in(
    rows: Iterable[tuple[int, list[str]]], columns: list[str], zone: tzinfo | None
) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    collector = RunCollector(zone)
    taken = convert_each(rows, lambda cells: collector.add(_fields(columns, cells)))
    yield from (item for item in taken if isinstance(item, BadRow))
    for cluster, job in collector.finish():
        yield ClusterNamed(cluster)
        yield job


def _fields(columns: list[str], cells: list[str]) -> SlurmFields:
    if len(cells) != len(columns):
        raise ValueError(f"the row has {len(cells)} fields, and the header has {len(columns)}")
    pairs = zip(columns, cells, strict=True)
    # The first of two columns with one name wins.
    return SlurmFields(reversed([(name, cell if name in FREE_TEXT else cell.strip()) for name, cell in pairs]))
