"""The kinds of saved PBS output."""

import re
from collections.abc import Iterable, Iterator
from datetime import tzinfo

from nodetide_agent.poller.schedulers.common.documents import xml_root_name
from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.formats import BadRow, SavedFormat, SavedRecord, StreamedFormat, lines_of
from nodetide_agent.poller.schedulers.pbs import listings, tables
from nodetide_agent.poller.schedulers.pbs.accounting import EVENT, read_accounting
from nodetide_agent.poller.schedulers.pbs.jobs import read_jobs
from nodetide_agent.poller.schedulers.pbs.listings import json_entries, text_entries, xml_entries
from nodetide_agent.poller.schedulers.pbs.nodes import read_nodes
from nodetide_agent.poller.schedulers.pbs.queues import queue_from

_JSON = re.compile(r'\{(?:\s*"Jobs"|.*?"pbs_version")\s*:', re.DOTALL)
_JSON_SECTION = re.compile(r'"(Jobs|nodes|Queue)"\s*:\s*\{')
_NODES = re.compile(r"\S+ *\n+ +(?:Mom|state|Host) = ")


def _read_json(text: str, zone: tzinfo | None) -> Iterable[SavedRecord | BadRow]:
    found = _JSON_SECTION.search(text)
    section = found[1] if found else "Jobs"
    entries = json_entries(text, section)
    if section == "Jobs":
        return read_jobs(entries, zone)
    return read_nodes(entries) if section == "nodes" else convert_each(entries, queue_from)


def _read_xml(text: str, zone: tzinfo | None) -> Iterator[SavedRecord | BadRow]:
    yield from read_jobs(xml_entries(text, "Job"), zone)
    yield from read_nodes(xml_entries(text, "Node"))


PBS_FORMATS = (
    StreamedFormat(
        "an accounting log",
        "pbs",
        lambda head: any(EVENT.match(line) for line in head.split("\n", 5)[:5]),
        lambda pieces, zone: read_accounting(lines_of(pieces), zone),
    ),
    SavedFormat(
        "qstat -f",
        "pbs",
        lambda head: head.startswith("Job Id: "),
        lambda text, zone: read_jobs(text_entries(text, listings.JOB_HEADING), zone),
        is_listing=True,
    ),
    SavedFormat(
        "qstat -Q -f",
        "pbs",
        lambda head: head.startswith("Queue: ") and "queue_type" in head,
        lambda text, _: convert_each(text_entries(text, listings.QUEUE_HEADING), queue_from),
        is_listing=True,
    ),
    SavedFormat(
        "pbsnodes -a",
        "pbs",
        lambda head: bool(_NODES.match(head)),
        lambda text, _: read_nodes(text_entries(text, listings.NODE_HEADING)),
        is_listing=True,
    ),
    SavedFormat(
        "qstat -f, qstat -Q -f or pbsnodes -a, with -F json", "pbs", lambda h: bool(_JSON.match(h)), _read_json
    ),
    SavedFormat("Torque's qstat -x or pbsnodes -x", "pbs", lambda head: xml_root_name(head) == "Data", _read_xml),
    SavedFormat(
        "qstat",
        "pbs",
        lambda head: bool(tables.JOBS_HEADER.match(head)),
        lambda text, _: tables.read_job_table(text),
    ),
    SavedFormat(
        "qstat -q",
        "pbs",
        lambda head: bool(tables.QUEUES_HEADER.search(head[:1000])),
        lambda text, _: tables.read_queue_table(text),
    ),
)
