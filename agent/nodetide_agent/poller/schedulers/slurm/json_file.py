"""Saved JSON from Slurm's commands or slurmrestd."""

import re
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

import msgspec

from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import BadRow, ClusterNamed, SavedRecord
from nodetide_agent.poller.schedulers.slurm.json_cluster import JsonNode, JsonPartition, node_of_json, queue_of_json
from nodetide_agent.poller.schedulers.slurm.json_decoding import decode_mended, decode_record
from nodetide_agent.poller.schedulers.slurm.json_jobs import JsonJob, job_of_json
from nodetide_agent.poller.schedulers.slurm.json_runs import JsonRun, run_of_json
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


def read(text: str, zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    try:
        document = decode_mended(msgspec.json.Decoder(_Document).decode, data := text.encode())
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
        for item in convert_each(_with_lines(data, records or []), parse):
            if isinstance(item, BadRow):
                yield item
            else:
                yield ClusterNamed(item[0] or document.slurm.cluster or "")
                yield item[1]


def _explain(data: bytes, error: Exception) -> str:
    offset = re.search(r"\(byte (\d+)\)", str(error))
    line = data.count(b"\n", 0, int(offset[1]) if offset else len(data)) + 1
    return str(error) if isinstance(error, msgspec.ValidationError) else f"line {line}: {error}"


def _with_lines(data: bytes, records: list[msgspec.Raw]) -> Iterator[tuple[int, msgspec.Raw]]:
    offset, line = 0, 1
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
