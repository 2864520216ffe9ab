"""The manual's own commands, for tests to run."""

import re
from pathlib import Path

from tests.services.processes import run_checked

ROOT = Path(__file__).parents[2]


def copy_sources(folder):
    """Make a clone of `deploy` and only the files that the image is built from, which shows that those are enough."""
    folder.mkdir(exist_ok=True)
    names = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    run_checked(["rm", "-rf", *names, "deploy"], cwd=folder)
    run_checked(["cp", "-r", *names, "deploy", folder], cwd=ROOT)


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
