"""The kinds of saved Slurm output."""

import re
from collections.abc import Callable, Iterator
from datetime import tzinfo

from nodetide_agent.poller.schedulers.formats import SavedFormat, StreamedFormat
from nodetide_agent.poller.schedulers.slurm import json_file, sacct_file, scontrol
from nodetide_agent.poller.schedulers.slurm.statistics import parse_sdiag
from nodetide_schemas.scheduler import Statistics

_SACCT_TABLE = re.compile(r"^[\w ]*\bJobID(?:Raw)?\b[\w ]*\n *-{3,}(?: +-{3,})+ *$", re.MULTILINE)


def _starts_with(pattern: str) -> Callable[[str], bool]:
    """Allow for a few lines above, such as the command that was typed."""
    return lambda head: any(re.match(pattern, line.lstrip()) for line in head.split("\n", 5)[:5])


def _read_sdiag(text: str, zone: tzinfo | None) -> Iterator[Statistics]:
    yield Statistics(values=parse_sdiag(text))


def is_sacct_table(head: str) -> bool:
    return bool(_SACCT_TABLE.search(head[:4000]))


SLURM_FORMATS = (
    StreamedFormat(
        "JSON from squeue, sinfo, scontrol, sacct, sdiag or slurmrestd", "slurm", json_file.recognise, json_file.read
    ),
    SavedFormat(
        "scontrol show node",
        "slurm",
        _starts_with(r"NodeName=\S+ (?:Arch|CoresPerSocket)="),
        scontrol.read_nodes,
        is_listing=True,
    ),
    SavedFormat("scontrol show job", "slurm", _starts_with(r"JobId=\d+ "), scontrol.read_jobs, is_listing=True),
    SavedFormat(
        "scontrol show partition", "slurm", _starts_with(r"PartitionName=\S"), scontrol.read_partitions, is_listing=True
    ),
    StreamedFormat("sacct -P, with its header", "slurm", sacct_file.recognise, sacct_file.read),
    SavedFormat("sdiag", "slurm", _starts_with("sdiag output at"), _read_sdiag, is_listing=True),
)
