"""The manual's own commands, for tests to run."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_blocks(page, heading, language="sh"):
    """The blocks of code in the section of docs/PAGE whose heading starts so."""
    sections = re.split(r"(?m)^## ", (ROOT / "docs" / page).read_text())
    (section,) = [text for text in sections if text.startswith(heading)]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)


def swapped(text, swaps):
    for old, new in swaps.items():
        text = text.replace(old, str(new))
    return text


def bash(script):
    return ["bash", "-euo", "pipefail", "-c", script]
