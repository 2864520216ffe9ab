"""The pages on guarantees and security say what the code does."""

import re
import runpy
from pathlib import Path

from nodetide_schemas import limits
from nodetide_schemas.settings import Settings

ROOT = Path(__file__).resolve().parents[2]
GUARANTEES = (ROOT / "docs" / "guarantees.md").read_text()


def table_under(heading, page):
    section = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in section.splitlines() if line[:1] == "|"]
    return rows[2:]


def test_every_test_that_the_guarantees_name_exists():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    named = set(re.findall(r"`(test_\w+)`", GUARANTEES))

    assert named and named - set(re.findall(r"^(?:async )?def (test_\w+)", sources, re.MULTILINE)) == set()


def test_the_stated_limits_are_the_real_ones():
    stated = [row[1].split()[0] for row in table_under("Limits", GUARANTEES) if row[0] != "Nesting"]
    real = [limits.MAX_MESSAGE_BYTES, limits.MAX_JOBS_PER_NODE, limits.MAX_GPUS_PER_NODE, limits.MAX_NAME_LENGTH]
    real += [limits.MAX_TEXT_LENGTH, limits.MAX_SNAPSHOT_PARTS, Settings().serve.max_nodes]

    assert stated == [f"{limit:,}" for limit in real]


def test_the_documented_acls_are_those_that_the_script_creates():
    roles = runpy.run_path(str(ROOT / "deploy" / "kafka" / "create_users.py"))["ROLES"]

    def listed(topics):
        return ", ".join(topic.suffix for topic in topics)

    created = [[role, listed(needs.reads), listed(needs.writes), needs.group or ""] for role, needs in roles.items()]
    assert table_under("ACLs", (ROOT / "docs" / "security.md").read_text()) == created
