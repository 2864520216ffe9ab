"""JSON and XML as schedulers really write them."""

import json
import re
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from nodetide_agent.poller.schedulers.errors import SchedulerError

_JSON_TOKEN = re.compile(r'"((?:[^"\\]++|\\.)*+)("?)|[^\s"{}\[\],:]++', re.DOTALL)
_JSON_ESCAPE = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});)")
_XML_PROLOGUE = re.compile(r"<\?xml[^<>]*>|<!DOCTYPE[^<>\[]*>")
_XML_ROOT = re.compile(r"<([A-Za-z_][\w-]*)")
_LINE = " line"  # No real attribute has a space in its name.


def parse_json(text: str, lines_above: int = 0) -> Any:
    """Parse JSON, with every number as its text. Bare words such as `0042`, and stray backslashes, are mended."""
    try:
        try:
            return _load_json(text)
        except json.JSONDecodeError:
            return _load_json(_JSON_TOKEN.sub(_mend_token, text))
    except json.JSONDecodeError as error:
        raise SchedulerError(f"the JSON is damaged at line {lines_above + error.lineno}: {error.msg}") from None
    except RecursionError:
        raise SchedulerError("the JSON is nested too deeply") from None


def _load_json(text: str) -> Any:
    return json.loads(text, strict=False, parse_int=str, parse_float=str, parse_constant=str)


def _mend_token(token: re.Match[str]) -> str:
    if token[1] is None:
        return token[0] if token[0] in ("true", "false", "null") else json.dumps(token[0])
    return '"' + _JSON_ESCAPE.sub(lambda escape: escape[1] or "\\\\", token[1]) + token[2]


def object_lines(text: str, objects: int, outer: int = 0) -> list[int]:
    """Find the line of each object in a printed JSON list, which lies within `outer` others. Failing that, say 1."""
    starts = [number for number, line in enumerate(text.split("\n"), 1) if line.strip() == "{"][outer:]
    return starts if len(starts) == objects else [1] * objects


def xml_root_name(head: str) -> str | None:
    match = _XML_ROOT.match(_XML_PROLOGUE.sub("", head).lstrip())
    return match[1] if match else None


def parse_xml(text: str) -> list[Element]:
    """Parse one XML document, or several in a row, and return their roots.

    Control characters, bare ampersands and tags with no name are mended. Entities cannot be declared, since the text
    is parsed as the inside of an element.
    """
    text = _XML_PROLOGUE.sub("", _NOT_XML.sub("\ufffd", text))
    text = _BARE_AMPERSAND.sub("&amp;", text).replace("<>", "<element>").replace("</>", "</element>")
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, attributes: builder.start(
        tag, {**attributes, _LINE: str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(f"<documents>{text}</documents>", True)
    except expat.ExpatError as error:
        raise SchedulerError(
            f"the XML is damaged or cut short at line {error.lineno}: {expat.ErrorString(error.code)}"
        ) from None
    return list(builder.close())


def parse_xml_root(text: str, *expected: str) -> Element:
    roots = parse_xml(text)
    if len(roots) != 1 or roots[0].tag not in expected:
        found = ", ".join(f"<{root.tag[:40]}>" for root in roots[:3]) or "no XML"
        raise SchedulerError(f"expected one <{expected[0]}> document, and found {found}")
    return roots[0]


def line_of(element: Element) -> int:
    return int(element.get(_LINE, "1"))


def child_texts(element: Element) -> dict[str, str]:
    return {child.tag: (child.text or "").strip() for child in element}
