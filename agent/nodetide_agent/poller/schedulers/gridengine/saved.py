"""The kinds of saved Grid Engine output."""

import re
from collections.abc import Iterator
from datetime import tzinfo

from nodetide_agent.poller.schedulers.common.documents import parse_xml_root, xml_root_name
from nodetide_agent.poller.schedulers.formats import BadRow, SavedFormat, SavedRecord, StreamedFormat, lines_of
from nodetide_agent.poller.schedulers.gridengine import accounting, jobs, nodes

_QACCT = re.compile(r"={20,} *\n+qname ")
_EMPTY_LOG = re.compile(r"# Version: .*\n#.*\n# DO NOT MODIFY THIS FILE MANUALLY")


def _is_accounting(head: str) -> bool:
    return bool(_EMPTY_LOG.match(head)) or any(accounting.is_record(line) for line in head.split("\n", 10)[:10])


def _read_listing(text: str, zone: tzinfo | None) -> Iterator[SavedRecord | BadRow]:
    root = parse_xml_root(text, "job_info")
    yield from nodes.read_listed_hosts(root)
    yield from nodes.read_queues(root)
    yield from jobs.read_listing(root, zone, {})


GRIDENGINE_FORMATS = (
    StreamedFormat(
        "the accounting file",
        "gridengine",
        _is_accounting,
        lambda pieces, _: accounting.join_tasks(accounting.read_entries(lines_of(pieces), {})),
    ),
    StreamedFormat(
        "qacct -j",
        "gridengine",
        lambda head: bool(_QACCT.match(head)),
        lambda pieces, zone: accounting.join_tasks(accounting.read_qacct(lines_of(pieces), zone)),
        is_listing=True,
    ),
    SavedFormat("qstat -xml", "gridengine", lambda head: xml_root_name(head) == "job_info", _read_listing),
    SavedFormat(
        "qstat -xml -j",
        "gridengine",
        lambda head: xml_root_name(head) in ("detailed_job_info", "unknown_jobs"),
        lambda text, _: jobs.read_details(jobs.parse_details(text)),
    ),
    SavedFormat(
        "qhost -xml",
        "gridengine",
        lambda head: xml_root_name(head) == "qhost",
        lambda text, _: nodes.read_hosts(parse_xml_root(text, "qhost")),
    ),
)
