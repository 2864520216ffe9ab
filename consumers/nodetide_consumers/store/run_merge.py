"""Joins two records of one run. The later one corrects the earlier one, and never erases what it does not know.

Snapshots rank lowest, then imported files, and then the poller's records, by when it read them. A row notes, in
`inherited`, the rank of each fact that it has from an earlier record. So the order of arrival matters only between
records of the same rank, where the one that arrives last wins.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from nodetide_consumers.store.database import Database, Row
from nodetide_consumers.store.run_rows import COLUMNS, KEYS
from nodetide_schemas.scheduler import ACTIVE_STATES

_Record = dict[str, Any]

NOT_FINAL = ACTIVE_STATES | {"unknown"}
_SNAPSHOT_RANK, _FILE_RANK = 0, 1
_CUT_BY_SACCT = 128

_OF_THE_RECORD = (*KEYS, "source", "recorded", "scheduler", "ended", "inherited")
# The columns of a group make sense only together, so they all come from one record.
_GROUPS = {
    "display_id": ("display_id", "array_id", "array_task", "array_ranges", "task_count", "het_id"),
    "allocations": ("allocations", "node_count", "node_list"),
    "exit_code": ("exit_code", "signal"),
    "failed_step": ("failed_step", "failed_step_state", "failed_step_exit_code", "failed_step_signal"),
    "steps": ("steps", "steps_omitted"),
}
_GROUPED = {column for columns in _GROUPS.values() for column in columns}
_FACTS = {name: (name,) for name in COLUMNS if name not in _OF_THE_RECORD and name not in _GROUPED} | _GROUPS

_OUTCOME = {"exit_code", "reason", "failed_step", "failed_node", "cancelled_by"}
_LENGTH = {"time_used", "time_suspended"}
_HELD = ("cpus", "mem", "gpus", "nodes", "gpu_models", "tres", "submit_options", *_GROUPS["allocations"])
_USAGE = {"cpu_s", "mem_peak", "mem_peak_task", "step_tasks"}

_UNKNOWN = {"state": "unknown", "task_count": 1}

DELETE_RUN = "DELETE FROM runs WHERE cluster = ? AND job = ? AND submitted = ? AND started = ?"
_OVERWRITE = f"ON CONFLICT ({', '.join(KEYS)}) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in COLUMNS[len(KEYS) :]
)


def read_rows(db: Database, keys: Sequence[Row]) -> dict[Row, Row]:
    """Return the stored rows with these keys, which are all of one cluster, and any others of the same job ids."""
    if not keys:
        return {}
    wanted, ids = db.one_of({key[1] for key in keys})
    sql = f"SELECT {', '.join(COLUMNS)} FROM runs WHERE cluster = ? AND job {wanted}"
    return {row[: len(KEYS)]: row for row in db.query(sql, (keys[0][0], ids))}


def merge_into(db: Database, stored: dict[Row, Row], rows: Sequence[Row]) -> list[Row]:
    """Add rows to those that `read_rows` gave, in order. Write the rows that change, and return their keys."""
    result: dict[Row, Row] = {}
    for row in rows:
        key = row[: len(KEYS)]
        before = result.get(key) or stored.get(key)
        result[key] = row if before is None else merged(before, row)
    changed = {key: row for key, row in result.items() if row != stored.get(key)}
    db.insert("runs", COLUMNS, list(changed.values()), _OVERWRITE)
    return list(changed)


def absorb(db: Database, duplicates: Sequence[tuple[Row, Row]]) -> None:
    """Take pairs of keys of one run. Delete the first one's row, and give what it knew to the second."""
    stored = read_rows(db, [key for pair in duplicates for key in pair])
    kept: dict[Row, Row] = {}
    for dropped, key in duplicates:
        kept[key] = _joined(stored[dropped], kept.get(key) or stored[key])
        db.execute(DELETE_RUN, dropped)
    db.insert("runs", COLUMNS, [row for key, row in kept.items() if row != stored[key]], _OVERWRITE)


def is_from_a_file(row: Row) -> bool:
    return _rank(_record(row)) == _FILE_RANK


def without_files(row: Row) -> Row:
    """Return a row of the poller's without the facts that it has from an imported file."""
    record = _record(row)
    ranks = orjson.loads(record["inherited"] or "{}")
    for fact in [fact for fact, rank in ranks.items() if rank == _FILE_RANK]:
        record |= {column: _UNKNOWN.get(column) for column in _FACTS[fact]}
        del ranks[fact]
    return tuple((record | {"inherited": orjson.dumps(ranks).decode() if ranks else None}).values())


def _record(row: Row) -> _Record:
    return dict(zip(COLUMNS, row, strict=True))


def _joined(dropped: Row, kept: Row) -> Row:
    """`sacct -T` clips a run's times to its period, so two files may each hold a piece. `kept` starts first."""
    piece, first = _record(dropped), _record(kept)
    are_pieces = first["started"] < piece["started"] and first["ended"] < piece["ended"]
    if not (are_pieces and is_from_a_file(dropped) and is_from_a_file(kept)):
        return merged(dropped, kept)
    pieces = (first, piece)
    paused = (max(0, (each["ended"] - each["started"]) / 1000 - (each["time_used"] or math.inf)) for each in pieces)
    suspended = max(first["time_suspended"] or 0, piece["time_suspended"] or 0) or sum(paused)
    whole = {"started": first["started"], "ended": piece["ended"], "recorded": piece["ended"]}
    whole |= {"time_used": (whole["ended"] - whole["started"]) / 1000 - suspended, "time_suspended": suspended or None}
    whole |= {"eligible": first["eligible"], "time_waited": first["time_waited"]}
    whole |= {name: first[name] for name in KEYS}
    return merged(tuple((first | whole).values()), tuple((piece | whole).values()))


def merged(stored: Row, arriving: Row) -> Row:
    """Return all that two rows know, under the key of `arriving`."""
    if stored == arriving:
        return arriving
    old, new = _record(stored), _record(arriving)
    # While a job is completing, Slurm lists only the nodes that it has not yet left.
    if new["source"] == "snapshot" and new["state"] == "completing":
        new |= dict.fromkeys(_HELD)
    # The run after a resize may also have been recorded with a wrong start, and that record corrects nothing.
    later, earlier = (old, new) if _is_later(old, new) and old["started"] == new["started"] else (new, old)
    rank, earlier_rank = _rank(later), _rank(earlier)
    ranks, earlier_ranks = (orjson.loads(record["inherited"] or "{}") for record in (later, earlier))
    result = later | {name: new[name] for name in KEYS}
    for fact, columns in _FACTS.items():
        if not _knows(earlier, fact) or not _still_holds(fact, earlier, later):
            continue
        offered = earlier_ranks.get(fact, earlier_rank)
        if not _knows(later, fact):
            is_better = True
        elif offered > (held := ranks.get(fact, rank)) or (offered == held and earlier is new):
            is_better = not _says_less(fact, earlier, later)
        else:
            is_better = _says_less(fact, later, earlier)
        if is_better:
            result.update((column, earlier[column]) for column in columns)
            ranks[fact] = offered
    inherited = {fact: given for fact, given in sorted(ranks.items()) if given < rank}
    result["inherited"] = orjson.dumps(inherited).decode() if inherited else None
    return tuple(result.values())


def _rank(record: _Record) -> int:
    if record["source"] == "snapshot":
        return _SNAPSHOT_RANK
    # An import dates each run at its own end.
    return _FILE_RANK if record["recorded"] == record["ended"] else max(_FILE_RANK + 1, int(record["recorded"]))


def _is_later(record: _Record, other: _Record) -> bool:
    rank, other_rank = _rank(record), _rank(other)
    return bool(record["ended"] > other["ended"] if rank == other_rank == _FILE_RANK else rank > other_rank)


def _knows(record: _Record, fact: str) -> bool:
    if fact in _GROUPS:
        return any(record[column] is not None for column in _GROUPS[fact] if column != "task_count")
    return record[fact] is not None and (fact != "state" or record[fact] != "unknown")


def _still_holds(fact: str, earlier: _Record, later: _Record) -> bool:
    """Tell whether an earlier record's fact can be true of the run as the later one describes it."""
    is_unfinished = earlier["source"] == "snapshot" and earlier["state"] in NOT_FINAL
    if fact in _LENGTH:
        if is_unfinished:
            return fact == "time_suspended" and later["ended"] is None
        return bool(earlier["started"] == later["started"] and earlier["ended"] == later["ended"])
    if fact in _OUTCOME:
        return not is_unfinished and later["state"] in (earlier["state"], "unknown")
    if fact in _USAGE or fact == "state":
        return not is_unfinished  # what a run had used so far would pass for its total
    return fact != "time_waited" or earlier["started"] == later["started"]


def _says_less(fact: str, record: _Record, other: _Record) -> bool:
    """Tell whether a record's value only stands in for one that it lacks, and that the other record has."""
    return fact in _STAND_INS and record[fact] != other[fact] and _STAND_INS[fact](fact, record, other)


def _is_the_request(fact: str, record: _Record, other: _Record) -> bool:
    """A file of sacct's with no AllocTRES may have only what was asked for."""
    asked = f"{fact}_req"
    has_no_tres = record["scheduler"] == "slurm" and record["tres"] is None
    return has_no_tres and record[fact] == record[asked] and other[asked] in (None, record[asked])


def _lacks_gpus(_: str, record: _Record, other: _Record) -> bool:
    """0.1.0's poller wrote 0 where Slurm tracks no GPUs, and the controller shows an ended job's request."""
    is_request = record["source"] == "snapshot" and record["ended"] is not None
    return bool(record["gpus"] < other["gpus"] and (is_request or not record["gpus"]))


def _is_a_part(fact: str, record: _Record, other: _Record) -> bool:
    """Slurm's accounting has only the resources and GPU models that the site tracks."""
    return bool(orjson.loads(record[fact]).items() < orjson.loads(other[fact]).items())


def _lacks_shares(_: str, record: _Record, other: _Record) -> bool:
    """Accounting rarely says what a job held on each node, and Grid Engine's names only the first node."""
    own, others = (orjson.loads(each["allocations"] or "[]") for each in (record, other))
    if any(record[total] not in (None, other[total]) and other[total] is not None for total in ("cpus", "mem")):
        return not own
    nodes, other_nodes = ({held["node"] for held in each} for each in (own, others))
    if nodes == other_nodes:
        return (_values_in(own), bool(record["node_list"])) < (_values_in(others), bool(other["node_list"]))
    return nodes < other_nodes and record["nodes"] in (None, len(other_nodes))


def _values_in(allocations: list[dict[str, Any]]) -> int:
    return sum(bool(value) for held in allocations for value in held.values())


def _is_cut(_: str, record: _Record, other: _Record) -> bool:
    """sacct prints exit status 137 as 9."""
    return record["exit_code"] is not None and record["exit_code"] + _CUT_BY_SACCT == other["exit_code"]


def _is_start_to_end(_: str, record: _Record, other: _Record) -> bool:
    """A file with no elapsed time does not know of suspensions."""
    span = (record["ended"] or 0) - record["started"]
    return bool(other["time_used"] < record["time_used"] == span / 1000)


def _is_of_fewer_tasks(_: str, record: _Record, other: _Record) -> bool:
    """A file that has only MaxRSS does not know the peak of all the tasks."""
    same_task = record["mem_peak_task"] is not None and record["mem_peak_task"] == other["mem_peak_task"]
    return same_task and record["mem_peak"] < other["mem_peak"]


_STAND_INS: dict[str, Callable[[str, _Record, _Record], bool]] = {
    **dict.fromkeys(("cpus", "mem", "nodes"), _is_the_request),
    **dict.fromkeys(("gpu_models", "tres"), _is_a_part),
    "gpus": _lacks_gpus,
    "allocations": _lacks_shares,
    "exit_code": _is_cut,
    "time_used": _is_start_to_end,
    "mem_peak": _is_of_fewer_tasks,
}
