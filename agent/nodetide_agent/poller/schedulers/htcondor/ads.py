"""ClassAds in their long, XML and JSON forms. Values are kept as text, under lower-case names."""

import re

from nodetide_agent.poller.schedulers.common.documents import line_of, object_lines, parse_json, parse_xml
from nodetide_agent.poller.schedulers.errors import SchedulerError

Ads = list[tuple[int, dict[str, str]]]
"""Each ad's first line, and its attributes."""

EXPRESSION = ""
"""Stands for a value that only HTCondor can work out. It reads as unknown, and unlike an absent one has no default."""

ATTRIBUTE = re.compile(r"([A-Za-z_][\w.]*) = (.*)")

_LITERAL = re.compile(r'"((?:[^"]|(?<=\\)")*)"|(-?[0-9][0-9.eE+-]*|true|false)', re.IGNORECASE)


def long_ads(text: str) -> Ads:
    """Read `-long` output, or a history file, in which a line of stars ends each ad."""
    ads: Ads = []
    in_ad = False
    for number, line in enumerate(text.split("\n"), 1):
        if attribute := ATTRIBUTE.fullmatch(line.strip()):
            if not in_ad:
                ads.append((number, {}))
            in_ad = True
            if literal := _LITERAL.fullmatch(attribute[2]):
                value = literal[2].lower() if literal[2] else literal[1].replace('\\"', '"')
                ads[-1][1][attribute[1].lower()] = value
            elif attribute[2].lower() != "undefined":
                ads[-1][1][attribute[1].lower()] = EXPRESSION
        elif not line.strip() or line.startswith(("***", "-- ")):
            in_ad = False
        else:
            raise SchedulerError(f"line {number} is not `Name = value`")
    return ads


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


def json_ads(text: str) -> Ads:
    """Read `-json` output. With no ads to show, the commands print nothing."""
    document = parse_json(text) if text.strip() else []
    if not isinstance(document, list) or not all(isinstance(ad, dict) for ad in document):
        raise SchedulerError("the JSON is not a list of ClassAds")
    lines = object_lines(text, len(document))
    return [(line, _json_values(ad)) for line, ad in zip(lines, document, strict=True)]


def _json_values(ad: dict[str, object]) -> dict[str, str]:
    return {name.lower(): _json_value(value) for name, value in ad.items() if isinstance(value, bool | str)}


def _json_value(value: bool | str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return EXPRESSION if value.startswith("/Expr(") else value
