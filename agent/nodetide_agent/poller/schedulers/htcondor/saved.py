"""The kinds of saved HTCondor output."""

import re

from nodetide_agent.poller.schedulers.common.documents import xml_root_name
from nodetide_agent.poller.schedulers.formats import SavedFormat, StreamedFormat, lines_of
from nodetide_agent.poller.schedulers.htcondor import ads
from nodetide_agent.poller.schedulers.htcondor.pool import read_ads

_COMMANDS = "condor_q, condor_history or condor_status"
_TELLING_NAME = r"(?:ClusterId|JobStatus|SlotType|Machine|MyType)"


def _is_long(head: str) -> bool:
    starts_as_one = head.startswith("-- ") or ads.ATTRIBUTE.match(head)
    return bool(starts_as_one and re.search(rf"^{_TELLING_NAME} = ", head, re.MULTILINE))


HTCONDOR_FORMATS = (
    StreamedFormat(
        f"{_COMMANDS}, with -long; the history file",
        "htcondor",
        _is_long,
        lambda pieces, _: read_ads(ads.long_ads(lines_of(pieces))),
    ),
    SavedFormat(
        f"{_COMMANDS}, with -xml",
        "htcondor",
        lambda head: xml_root_name(head) == "classads",
        lambda text, _: read_ads(ads.xml_ads(text)),
    ),
    StreamedFormat(
        f"{_COMMANDS}, with -json",
        "htcondor",
        lambda head: head.startswith("[") and bool(re.search(rf'"{_TELLING_NAME}" ?:', head)),
        lambda pieces, _: read_ads(ads.sliced_json_ads(pieces)),
    ),
)
