"""Turning raw entries into records, so that a damaged entry costs only itself."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.losses import Losses, current_losses
from nodetide_schemas.scheduler import Allocation, Job

RawT = TypeVar("RawT")
RecordT = TypeVar("RecordT")

Fields = Mapping[str, str]

_MOST_TASK_RANGES = 1000  # keeps a job's record small enough for one message


class UnreadableState(ValueError):
    """A record says which job or node it is, but not what state that is in."""

    def __init__(self, record_id: str, state: object) -> None:
        problem = f"the state {str(state)[:40]!r}, which is not known" if state else "no state"
        super().__init__(f"{record_id[:40]} has {problem}")
        self.record_id = record_id


def convert_each(
    entries: Iterable[tuple[int, RawT]], convert: Callable[[RawT], RecordT | None]
) -> Iterator[RecordT | BadRow]:
    """Convert (line, entry) pairs. `convert` raises ValueError for a damaged entry, and returns None to skip one."""
    losses = current_losses()
    for line, entry in entries:
        losses.position = (line, entry)
        try:
            record = convert(entry)
        except (ValueError, OverflowError, RecursionError) as error:
            yield BadRow(line, str(error)[:200], error.record_id if isinstance(error, UnreadableState) else None)
        else:
            if record is not None:
                yield record


def readable(program: str, items: Iterable[RecordT | BadRow]) -> list[RecordT]:
    """Return the records of a command's answer, and count the skipped ones. If most are skipped, refuse it."""
    listed = list(items)
    records = [item for item in listed if not isinstance(item, BadRow)]
    skipped = [item for item in listed if isinstance(item, BadRow)]
    Losses(skipped=skipped, records_read=len(records)).require_most(program)
    current_losses().skipped += skipped
    return records


def skip_damaged(source: object, items: Iterable[RecordT | BadRow]) -> Iterator[RecordT]:
    """Count and pass over accounting's damaged records, which would otherwise hold up every later one for ever."""
    losses = current_losses()
    for item in items:
        if isinstance(item, BadRow):
            losses.skipped.append(item._replace(reason=f"in {source}, {item.reason}"))
        else:
            losses.records_read += 1
            yield item


def numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Number the lines that are not blank."""
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def required(fields: Fields, name: str) -> str:
    value = fields.get(name, "").strip()
    if not value:
        raise ValueError(f"it has no {name}")
    return value


def flatten(entry: Any) -> dict[str, str]:
    """Give a JSON object's scalars as text, with those of an inner object under `outer.inner`."""
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    fields: dict[str, str] = {}
    for name, value in entry.items():
        inner = {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
        fields |= {key: str(each) for key, each in inner.items() if isinstance(each, str | int | float)}
    return fields


def merge_allocations(parts: Iterable[Allocation]) -> list[Allocation]:
    """Add up the parts that lie on the same node."""
    by_node: dict[str, Allocation] = {}
    for part in parts:
        if not part.node:
            raise ValueError("it names a host with no name")
        held = by_node.setdefault(part.node, Allocation(node=part.node))
        for resource in ("cpus", "mem", "gpus"):
            if (value := getattr(part, resource)) is not None:
                setattr(held, resource, (getattr(held, resource) or 0) + value)
    return list(by_node.values())


def name_gpus(allocations: Iterable[Allocation], devices: Iterable[tuple[str, str]]) -> None:
    """Set each host's GPUs from (host, id) pairs, in which a device that tasks share comes once for each."""
    by_host: defaultdict[str, set[str]] = defaultdict(set)
    for host, device in devices:
        if host and device.strip():
            by_host[host].add(device.strip())
    parts = list(allocations)
    if any(part.node in by_host for part in parts):
        for part in parts:
            part.gpus, part.gpu_ids = len(by_host[part.node]), sorted(by_host[part.node]) or None


def node_list(allocations: Iterable[Allocation]) -> str | None:
    return ",".join(allocation.node for allocation in allocations) or None


def fold_tasks(job: Job, tasks: Sequence[range] | None) -> None:
    """Make a record stand for these tasks of its array. Ranges that are unknown or empty leave it standing for one."""
    if tasks and (count := sum(map(len, tasks))):
        job.count = count
        if len(tasks) <= _MOST_TASK_RANGES:
            job.array_ranges = [(each.start, each.stop - 1, each.step) for each in tasks]
