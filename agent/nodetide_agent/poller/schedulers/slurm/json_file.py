"""Saved JSON from Slurm's commands or slurmrestd."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from typing import Any

import msgspec

from nodetide_agent.poller.schedulers.common.json_slices import SlicedList
from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import BadRow, ClusterNamed, SavedRecord
from nodetide_agent.poller.schedulers.slurm.json_cluster import JsonNode, JsonPartition, node_of_json, queue_of_json
from nodetide_agent.poller.schedulers.slurm.json_decoding import decode_mended, decode_record
from nodetide_agent.poller.schedulers.slurm.json_jobs import JsonJob, job_of_json
from nodetide_agent.poller.schedulers.slurm.json_runs import JsonRun, run_of_json
from nodetide_agent.poller.schedulers.slurm.json_stream import JOBS_OPENING, split_records
from nodetide_agent.poller.schedulers.slurm.json_values import Envelope, Shape
from nodetide_agent.poller.schedulers.slurm.statistics import statistics_of_json
from nodetide_schemas.scheduler import Statistics

_SIGNS = re.compile(r'"(?:jobs|nodes|partitions|sinfo)"\s*:\s*\[|"server_thread_count"|"[Ss]lurm"\s*:\s*\{')


class _Document(Envelope):
    jobs: list[msgspec.Raw] | None = None
    nodes: list[msgspec.Raw] | None = None
    partitions: list[msgspec.Raw] | None = None
    statistics: dict[str, Any] | None = None


class _JobKind(Shape):
    job_state: object = None


def recognise(head: str) -> bool:
    return head.startswith("{") and bool(_SIGNS.search(head))


def read(pieces: Iterable[str], zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    listed = SlicedList(JOBS_OPENING, count_lines=True)
    clusters: set[str | None] = set()

    def converted(
        records: Iterable[tuple[int, msgspec.Raw]], parse: Callable[[msgspec.Raw], tuple[str | None, SavedRecord]]
    ) -> Iterator[SavedRecord | BadRow]:
        for item in convert_each(records, parse):
            if isinstance(item, BadRow):
                yield item
            else:
                clusters.add(item[0])
                yield item[1]

    for data, jobs in listed.slices(map(str.encode, pieces), lambda data: (data, split_records(data))):
        yield from converted(_with_lines(data, jobs, listed.lines_above_slice), _job)
    try:
        document = decode_mended(msgspec.json.Decoder(_Document).decode, listed.rest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SchedulerError(_explain(listed, error)) from None
    document.raise_problem()
    lists = [(document.nodes, _node), (document.partitions, _queue), (document.jobs, _job)]
    if document.statistics is None and all(records is None for records, _ in lists):
        raise SchedulerError(
            "it holds no jobs, nodes, partitions or statistics. From Slurm 23.02, `sinfo --json` groups nodes: "
            "save `scontrol show node --json` instead"
        )
    if document.statistics is not None:
        yield Statistics(values=statistics_of_json(document.statistics))
    for records, parse in lists:
        yield from converted(_with_lines(listed.rest, records or [], listed.lines_cut), parse)
    yield from (ClusterNamed(name or document.slurm.cluster or "") for name in clusters)


def _explain(listed: SlicedList, error: Exception) -> str:
    found = re.search(r" ?\(byte (\d+)\)", str(error))
    offset = int(found[1]) if found else len(listed.rest)
    line = listed.rest.count(b"\n", 0, offset) + 1 + (listed.lines_cut if offset >= len(listed.head) else 0)
    reason = str(error).replace(found[0], "") if found else str(error)
    return reason if isinstance(error, msgspec.ValidationError) else f"line {line}: {reason}"


def _with_lines(data: bytes, records: list[msgspec.Raw], lines_above: int) -> Iterator[tuple[int, msgspec.Raw]]:
    offset, line = 0, lines_above + 1
    for raw in records:
        # A mended record is not in the file as it is here, so it takes the line of the one before it.
        if (found := data.find(raw, offset)) >= 0:
            offset, line = found + 1, line + data.count(b"\n", offset, found)
        yield line, raw


def _node(raw: msgspec.Raw) -> tuple[None, SavedRecord]:
    return None, node_of_json(decode_record(raw, JsonNode))


def _queue(raw: msgspec.Raw) -> tuple[None, SavedRecord]:
    return None, queue_of_json(decode_record(raw, JsonPartition))


def _job(raw: msgspec.Raw) -> tuple[str | None, SavedRecord]:
    if decode_record(raw, _JobKind).job_state is None:
        run = decode_record(raw, JsonRun)
        return run.cluster, run_of_json(run)
    job = decode_record(raw, JsonJob)
    return job.cluster, job_of_json(job)
