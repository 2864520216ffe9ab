"""Rewrites every file that is made from the code. A test fails while any is out of date."""

from pathlib import Path

from nodetide_schemas.lrms import LrmsInfo, LrmsOptions
from tools.api_reference import asyncapi, openapi
from tools.message_reference import MESSAGES, json_schema, message_tables
from tools.settings_reference import example_file, settings_tables

ROOT = Path(__file__).parent.parent
SCHEMAS = ROOT / "schemas/nodetide_schemas/json"
_MARKER = "<!-- The rest is written by `make generate`. -->\n"


def generated_files() -> dict[Path, str]:
    files = {SCHEMAS / f"{topic}.v1.schema.json": json_schema(message) for topic, message in MESSAGES.items()}
    files[SCHEMAS / "lrms-options.v1.schema.json"] = json_schema(LrmsOptions)
    files[SCHEMAS / "lrms-info.v1.schema.json"] = json_schema(LrmsInfo)
    files |= {SCHEMAS / "openapi.json": openapi(), SCHEMAS / "asyncapi.json": asyncapi()}
    files[ROOT / "deploy/nodetide.toml"] = example_file()
    for page, tables in (("settings.md", settings_tables()), ("messages.md", message_tables())):
        introduction, _ = (ROOT / "docs" / page).read_text().split(_MARKER)
        files[ROOT / "docs" / page] = f"{introduction}{_MARKER}\n{tables}\n"
    return files


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
