"""ClassAds in their long, XML and JSON forms. Values are kept as text, under lower-case names."""

import re
from collections.abc import Iterable, Iterator

from nodetide_agent.poller.schedulers.common.documents import line_of, object_lines, parse_json, parse_xml
from nodetide_agent.poller.schedulers.common.json_slices import SlicedList
from nodetide_agent.poller.schedulers.errors import SchedulerError

Ad = tuple[int, dict[str, str]]
"""An ad's first line, and its attributes."""
Ads = list[Ad]

EXPRESSION = ""
"""Stands for a value that only HTCondor can work out. It reads as unknown, and unlike an absent one has no default."""

ATTRIBUTE = re.compile(r"([A-Za-z_][\w.]*) = (.*)")

_LITERAL = re.compile(r'"((?:[^"]|(?<=\\)")*)"|(-?[0-9][0-9.eE+-]*|true|false)', re.IGNORECASE)
_LIST_OPENING = re.compile(rb'\A\s*\[(?=\s*\{\s*("))')


def long_ads(lines: Iterable[str]) -> Iterator[Ad]:
    """Read `-long` output, or a history file, in which a line of stars ends each ad."""
    ad: Ad | None = None
    for number, line in enumerate(lines, 1):
        if attribute := ATTRIBUTE.fullmatch(line.strip()):
            ad = ad or (number, {})
            if literal := _LITERAL.fullmatch(attribute[2]):
                ad[1][attribute[1].lower()] = literal[2].lower() if literal[2] else literal[1].replace('\\"', '"')
            elif attribute[2].lower() != "undefined":
                ad[1][attribute[1].lower()] = EXPRESSION
        elif line.strip() and not line.startswith(("***", "-- ")):
            raise SchedulerError(f"line {number} is not `Name = value`")
        elif ad:
            yield ad
            ad = None
    if ad:
        yield ad


def xml_ads(text: str) -> Ads:
    ads = []
    for root in parse_xml(text):
        for ad in root.findall("c"):
            fields = {}
            for attribute in ad.findall("a"):
                for value in attribute:
                    name = attribute.get("n", "").lower()
                    if value.tag == "b":
                        fields[name] = "true" if value.get("v") == "t" else "false"
                    elif value.tag in ("s", "i", "r"):
                        fields[name] = value.text or ""
                    elif value.tag == "e":
                        fields[name] = EXPRESSION
            ads.append((line_of(ad), fields))
    return ads


def json_ads(text: str, lines_above: int = 0) -> Ads:
    """Read `-json` output. With no ads to show, the commands print nothing."""
    document = parse_json(text, lines_above) if text.strip() else []
    if not isinstance(document, list) or not all(isinstance(ad, dict) for ad in document):
        raise SchedulerError("the JSON is not a list of ClassAds")
    lines = object_lines(text, len(document))
    return [(lines_above + line, _json_values(ad)) for line, ad in zip(lines, document, strict=True)]


def sliced_json_ads(pieces: Iterable[str]) -> Iterator[Ad]:
    """Read `-json` output of any length."""
    listed = SlicedList(_LIST_OPENING, count_lines=True)

    def decode(data: bytes) -> Ads:
        try:
            return json_ads(data.decode(), listed.lines_above_slice)
        except SchedulerError as error:
            raise ValueError from error

    for ads in listed.slices(map(str.encode, pieces), decode):
        yield from ads
    yield from json_ads(listed.rest.decode(), listed.lines_cut)


def _json_values(ad: dict[str, object]) -> dict[str, str]:
    return {name.lower(): _json_value(value) for name, value in ad.items() if isinstance(value, bool | str)}


def _json_value(value: bool | str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return EXPRESSION if value.startswith("/Expr(") else value
