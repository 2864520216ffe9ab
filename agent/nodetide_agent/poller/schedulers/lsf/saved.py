"""The kinds of saved LSF output."""

import re

from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.formats import SavedFormat, StreamedFormat, lines_of
from nodetide_agent.poller.schedulers.lsf import accounting, long_form, tables

_JSON = re.compile(r'\{\s*"(?:COMMAND"\s*:\s*"(?:bjobs|bhosts|bqueues)"|RECORDS"\s*:)')
_NEEDED_COLUMNS = ({"JOBID", "STAT"}, {"HOST_NAME", "STATUS"}, {"QUEUE_NAME", "STATUS"})


def _is_table(head: str) -> bool:
    columns = set(re.findall(r"\w+", head.partition("\n")[0]))
    return any(needed <= columns for needed in _NEEDED_COLUMNS) and not head.startswith("{")


LSF_FORMATS = (
    StreamedFormat(
        "lsb.acct",
        "lsf",
        lambda head: any(accounting.RECORD_START.match(line) for line in head.split("\n", 5)[:5]),
        lambda pieces, _: accounting.read_accounting(lines_of(pieces)),
    ),
    SavedFormat(
        "bjobs, bhosts or bqueues, with -o and -json",
        "lsf",
        lambda head: bool(_JSON.match(head)),
        lambda text, zone: convert_each(tables.json_rows(text), lambda fields: tables.row_from(fields, zone)),
    ),
    SavedFormat("bjobs, bhosts or bqueues, with a header", "lsf", _is_table, tables.read_table),
    SavedFormat(
        "bjobs -l or bacct -l",
        "lsf",
        lambda head: bool(long_form.HEADING.search(head[:2000])),
        long_form.read_long_form,
        is_listing=True,
    ),
)
