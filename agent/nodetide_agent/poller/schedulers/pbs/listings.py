"""The text, JSON and XML forms of PBS's full listings, each brought to the same flat attributes."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from nodetide_agent.poller.schedulers.common.documents import line_of, parse_json, parse_xml
from nodetide_agent.poller.schedulers.common.records import flatten
from nodetide_agent.poller.schedulers.errors import SchedulerError

NAME = "name"
"""The attribute under which an entry's own name or id is put."""

Entries = list[tuple[int, dict[str, str]]]
"""Each entry's first line, and its attributes."""

JOB_HEADING = re.compile(r"Job Id: (\S+)\s*")
QUEUE_HEADING = re.compile(r"Queue: (\S+)\s*")
NODE_HEADING = re.compile(r"(\S+)\s*")

_ATTRIBUTE = re.compile(r" {2,8}([\w.-]+) = ?(.*)")
_ENVIRONMENT = re.compile(r'^( +)"Variable_List":\{\n(?:\1 .*\n)*+(?=\1\})', re.MULTILINE)


def text_entries(text: str, heading: re.Pattern[str]) -> Entries:
    """Read blocks of `name = value` lines. Long values go on after a tab, and may hold line breaks of their own."""
    entries: list[tuple[int, dict[str, list[str]]]] = []
    value: list[str] = []
    after_blank = True
    for number, line in enumerate(text.split("\n"), 1):
        # Jobs and queues have a marked heading. A node's is any word, so it must also follow a blank line.
        if (start := heading.fullmatch(line)) and (after_blank or heading is not NODE_HEADING):
            entries.append((number, {NAME: [start[1]]}))
            value = []
        elif entries and (attribute := _ATTRIBUTE.fullmatch(line)):
            value = [attribute[2]]
            # The first wins, so that a line break in a later value cannot overwrite the owner or the state.
            entries[-1][1].setdefault(attribute[1], value)
        elif line.startswith("\t"):
            value.append(line[1:])
        after_blank = not line.strip()
    if text.strip() and not entries:
        raise SchedulerError("the output is not a PBS listing")
    return [(number, {name: "".join(parts).strip() for name, parts in entry.items()}) for number, entry in entries]


def json_entries(text: str, section: str) -> Entries:
    """Read the `Jobs`, `nodes` or `Queue` of `-F json`. PBS leaves an empty section out."""
    # Environments are what PBS most often fails to escape, and they are not wanted.
    text = _ENVIRONMENT.sub(lambda found: f'{found[1]}"Variable_List":{{' + "\n" * found[0].count("\n"), text)
    document = parse_json(text)
    if not isinstance(document, dict) or not (section in document or "pbs_version" in document):
        raise SchedulerError(f"the JSON has no {section}")
    entries = document.get(section, {})
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise SchedulerError(f"the JSON's {section} is not an object of objects")
    lines = {line.strip(): number for number, line in enumerate(text.split("\n"), 1) if line.endswith("{")}
    return [(lines.get(f'"{name}":{{', 1), {**flatten(entry), NAME: name}) for name, entry in entries.items()]


def xml_entries(text: str, tag: str) -> Entries:
    """Read the `Job` or `Node` elements of Torque's XML. With none to show, it prints nothing."""
    roots = parse_xml(text)
    if any(root.tag != "Data" for root in roots) or (text.strip() and not roots):
        raise SchedulerError("the output is not Torque's XML")
    return [(line_of(element), dict(_xml_attributes(element))) for root in roots for element in root.findall(tag)]


def _xml_attributes(element: Element) -> Iterator[tuple[str, str]]:
    # Early releases write the id as the element's own text.
    yield NAME, (element.findtext("Job_Id") or element.text or "").strip()
    for child in element:
        yield child.tag, (child.text or "").strip()
        for inner in child:
            yield f"{child.tag}.{inner.tag}", (inner.text or "").strip()
