"""Saved JSON from Slurm's commands or slurmrestd."""

import re
from collections.abc import Callable, Iterator
from datetime import tzinfo
from typing import Any

import msgspec

from nodetide_agent.schedulers.errors import SchedulerError
from nodetide_agent.schedulers.formats import BadRow, ClusterNamed, SavedRecord
from nodetide_agent.schedulers.slurm.json_cluster import JsonNode, JsonPartition, node_of_json, queue_of_json
from nodetide_agent.schedulers.slurm.json_jobs import JsonJob, job_of_json
from nodetide_agent.schedulers.slurm.json_runs import JsonRun, run_of_json
from nodetide_agent.schedulers.slurm.json_values import Envelope, Shape
from nodetide_agent.schedulers.slurm.statistics import statistics_of_json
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


def read(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    data = text.encode()
    try:
        document = msgspec.json.decode(data, type=_Document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SchedulerError(_explain(data, error)) from None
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
        yield from _read_records(data, records or [], parse, document.slurm.cluster)


def _explain(data: bytes, error: Exception) -> str:
    offset = re.search(r"\(byte (\d+)\)", str(error))
    line = data.count(b"\n", 0, int(offset[1]) if offset else len(data)) + 1
    return str(error) if isinstance(error, msgspec.ValidationError) else f"line {line}: {error}"


def _read_records(
    data: bytes,
    records: list[msgspec.Raw],
    parse: Callable[[msgspec.Raw], tuple[str | None, SavedRecord]],
    cluster: str | None,
) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    offset, line = 0, 1
    for raw in records:
        try:
            named, record = parse(raw)
        except (ValueError, RecursionError) as error:
            found = data.find(raw, offset)
            offset, line = found + 1, line + data.count(b"\n", offset, found)
            yield BadRow(line, str(error))
        else:
            yield ClusterNamed(named or cluster or "")
            yield record


def _node(raw: msgspec.Raw) -> tuple[None, SavedRecord]:
    return None, node_of_json(msgspec.json.decode(raw, type=JsonNode))


def _queue(raw: msgspec.Raw) -> tuple[None, SavedRecord]:
    return None, queue_of_json(msgspec.json.decode(raw, type=JsonPartition))


def _job(raw: msgspec.Raw) -> tuple[str | None, SavedRecord]:
    if msgspec.json.decode(raw, type=_JobKind).job_state is None:
        run = msgspec.json.decode(raw, type=JsonRun)
        return run.cluster, run_of_json(run)
    job = msgspec.json.decode(raw, type=JsonJob)
    return job.cluster, job_of_json(job)
