"""A site's own rules, from thresholds in its settings and from plug-ins, as rules of the engine."""

import re
import threading
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec

from nodetide_consumers.detect.facts import Facts, JobFacts, NodeFacts
from nodetide_consumers.detect.rule import AnyRule, JobRule, NodeRule, Rule, Symptom
from nodetide_consumers.detect.rules import RULE_NAMES, RULE_TABLE
from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.job_totals import job_state
from nodetide_runtime import plugins
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import clean_text
from nodetide_schemas.series import split_series
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.detect import RuleSettings, Threshold

_PATIENCE_S = 3.0
_MOST_EVIDENCE = 20
_LIMITS = ("severity", "window")


def site_rule_names(settings: Settings) -> list[str]:
    return [*(each.name for each in settings.detect.thresholds), *settings.detect.plugins]


def all_rules(settings: Settings) -> tuple[type[AnyRule], ...]:
    """Return the built-in rules, and then the site's. Raise NodetideError for one that is set up wrongly."""
    names = site_rule_names(settings)
    for name in names:
        if name in RULE_NAMES or names.count(name) > 1:
            raise NodetideError(f"there are two rules named {name}: rename the site's")
        if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
            raise NodetideError(f"a rule's name has only letters, digits, `_` and `-`, unlike {name!r}")
    own = (_plugin_rule(name, settings.plugins.get(name, {})) for name in settings.detect.plugins)
    return *RULE_TABLE, *map(_threshold_rule, settings.detect.thresholds), *own


class _SiteRule(Rule[Any, RuleSettings]):
    @classmethod
    def limits_in(cls, _: object) -> RuleSettings:
        """It has no table under `[detect]`, where its name might be that of another setting."""
        return cls.defaults


class _ThresholdRule(_SiteRule, NodeRule[RuleSettings]):
    together = True
    threshold: ClassVar[Threshold]

    def check(self, node: NodeFacts) -> bool | None:
        beyond = self._beyond(node)
        return max(beyond)[0] > 0 if beyond else None

    def describe(self, node: NodeFacts) -> Symptom:
        _, series, value, side, limit = max(self._beyond(node))
        return Symptom(f"has {series} at {value:g}, which is {side} {limit:g}", {"value": value, side: limit})

    def _beyond(self, node: NodeFacts) -> list[tuple[float, str, float, str, float]]:
        """Return how far each series is beyond each limit."""
        if node.sample is None or not node.sample.extra:
            return []
        rule = self.threshold
        name, labels = split_series(rule.series) or ("", ())
        return [
            (sign * (value - limit), series, value, side, limit)
            for series, value in node.sample.extra.items()
            if series.startswith(name)
            and (parts := split_series(series))
            and parts[0] == name
            and {*labels} <= {*parts[1]}
            for sign, side, limit in ((1, "above", rule.above), (-1, "below", rule.below))
            if limit is not None
        ]


def _threshold_rule(threshold: Threshold) -> type[AnyRule]:
    if threshold.above is None and threshold.below is None:
        raise NodetideError(f"the threshold {threshold.name} needs `above` or `below`")
    if split_series(threshold.series) is None:
        raise NodetideError(f'the threshold {threshold.name} needs a series such as name{{label="value"}}')
    limits = RuleSettings(severity=threshold.severity, window=threshold.window)
    fields = {"name": threshold.name, "advice": threshold.advice, "defaults": limits, "threshold": threshold}
    return type(threshold.name, (_ThresholdRule,), fields)


class _Verdicts:
    """Asks a plug-in about every subject at once, in a thread, so that the engine can give up on one that hangs."""

    def __init__(self, name: str, kind: Any, settings: Any) -> None:
        self._name, self._kind, self._settings = name, kind, settings
        self._plugin: Any = None
        self._view: ClusterView | None = None
        self._thread: threading.Thread | None = None
        self._found: dict[str, Symptom | BaseException | None] = {}

    def of(self, subject: str, view: ClusterView) -> Symptom | None:
        """Raise if the plug-in did, or gave no answer."""
        if view is not self._view:
            self._view, self._found = view, {}
            if self._thread is None or not self._thread.is_alive():
                work = self._subjects(view), self._found
                self._thread = threading.Thread(target=self._ask, args=work, name=f"rule-{self._name}", daemon=True)
                self._thread.start()
                self._thread.join(_PATIENCE_S)
        verdict = self._found.get(subject, TimeoutError(f"it has not answered within {_PATIENCE_S:g} s"))
        if isinstance(verdict, BaseException):
            raise RuntimeError(plugins.blame(verdict)) from verdict
        return verdict

    def _subjects(self, view: ClusterView) -> Iterable[tuple[str, Any]]:
        if issubclass(self._kind, plugins.JobRule):
            return [(job.id, job) for job in map(job_state, view.jobs.values()) if job.state == "running"]
        return [(name, node.sample) for name, node in view.nodes.items() if node.sample]

    def _ask(self, subjects: Iterable[tuple[str, Any]], found: dict[str, Symptom | BaseException | None]) -> None:
        for key, subject in subjects:
            try:
                if self._plugin is None:
                    self._plugin = self._kind(self._settings)
                fault = self._plugin.check(subject)
                found[key] = None if fault is None else _symptom(fault)
            except (Exception, SystemExit) as error:
                found[key] = error


def _symptom(fault: plugins.Fault) -> Symptom:
    evidence = {
        clean_text(name, 64) or "value": float(value) for name, value in [*fault.evidence.items()][:_MOST_EVIDENCE]
    }
    return Symptom(clean_text(fault.what, 1000).rstrip("."), evidence)


class _PluginRule(_SiteRule):
    verdicts: ClassVar[_Verdicts]

    def check(self, facts: Facts) -> bool | None:
        key = self._key(facts)
        return None if key is None else self.verdicts.of(key, facts.view) is not None

    def describe(self, facts: Facts) -> Symptom:
        symptom = self.verdicts.of(self._key(facts) or "", facts.view)
        assert symptom is not None
        return symptom

    @staticmethod
    def _key(facts: Facts) -> str | None:
        if isinstance(facts, JobFacts):
            return facts.live.id if facts.whole and not facts.ended else None
        assert isinstance(facts, NodeFacts)
        return facts.subject if facts.sample else None


def _plugin_rule(name: str, table: dict[str, Any]) -> type[AnyRule]:
    own = {key: value for key, value in table.items() if key not in _LIMITS}
    kind, settings = plugins.load_plugin("rules", name, plugins.Rule, own)
    if not issubclass(kind, plugins.JobRule | plugins.NodeRule) or not isinstance(getattr(kind, "advice", None), str):
        raise NodetideError(f"the plug-in {name} must be a NodeRule or a JobRule, and have `advice`")
    try:
        limits = msgspec.convert(
            {key: table.get(key, getattr(kind, key)) for key in _LIMITS}, RuleSettings, strict=False
        )
    except msgspec.ValidationError as error:
        raise NodetideError(f"bad settings in [plugins.{name}]: {error}") from None
    fields = {"name": name, "advice": clean_text(kind.advice), "defaults": limits, "together": True, "reads_all": True}
    base = JobRule if issubclass(kind, plugins.JobRule) else NodeRule
    return type(name, (_PluginRule, base), fields | {"verdicts": _Verdicts(name, kind, settings)})
