"""The settings, extended with a `[detect.RULE]` table for each rule.

The plain `Settings` knows no rule, so that the agent need not import them. These subclasses are built from
`RULE_TABLE`. Each is bound to its own name here, because `up` pickles its settings for its child processes.
"""

from collections.abc import Mapping
from typing import TypeVar, cast

from msgspec import defstruct, field

from nodetide_consumers.detect.rules import RULE_TABLE
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings
from nodetide_schemas.settings.section import Section

SectionT = TypeVar("SectionT", bound=Section)


def _extended(name: str, base: type[SectionT], tables: Mapping[str, type[Section]]) -> type[SectionT]:
    fields = [(key, table, field(default_factory=table)) for key, table in tables.items()]
    namespace = {"__doc__": base.__doc__}
    return cast(type[SectionT], defstruct(name, fields, bases=(base,), module=__name__, namespace=namespace))


DetectSettingsWithRules = _extended(
    "DetectSettingsWithRules",
    DetectSettings,
    {rule.name: type(rule.defaults) for rule in RULE_TABLE if type(rule.defaults) is not RuleSettings},
)
SettingsWithRules = _extended("SettingsWithRules", Settings, {"detect": DetectSettingsWithRules})
