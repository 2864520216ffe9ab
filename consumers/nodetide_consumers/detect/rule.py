"""What a rule is. docs/findings.md shows how to add one."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from nodetide_consumers.detect.facts import Facts, JobFacts, NodeFacts
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings

FactsT = TypeVar("FactsT", bound=Facts)
LimitsT = TypeVar("LimitsT", bound=RuleSettings)

_LONGEST_STARTUP = 0.4  # of the window
_NAMED = 3


class Symptom(NamedTuple):
    """A rule's account of one fault."""

    what: str
    """The summary less its subject and full stop, such as `has used 0.01 of 8 CPUs`."""
    evidence: Mapping[str, float | None]
    """What is None is left out."""
    nodes: Sequence[str] | None = None
    """The default is the node, or all of the job's nodes."""
    jobs: Sequence[str] | None = None
    """For a node, the jobs that are affected. The default is all that are on it."""
    user: str | None = None
    """For a node, the user who is responsible."""


class Rule(Generic[FactsT, LimitsT]):
    """Says whether one job or node shows a symptom now. The engine does the waiting, grouping and resolving."""

    name: ClassVar[str]
    advice: ClassVar[str]
    defaults: ClassVar[RuleSettings] = RuleSettings()
    """Its settings. Where their class extends `RuleSettings`, users can change them in `[detect.NAME]`."""
    yields_to: ClassVar[tuple[str, ...]] = ()
    """It stays quiet while one of these rules, which would say it better, has a finding on the same subject."""
    delay: ClassVar[float] = 0.0
    """Seconds by which its input may trail the fault. They count towards the window."""

    def __init__(self, settings: DetectSettings) -> None:
        self.settings = settings
        self.limits = self.limits_in(settings)
        self.wait = max(self.limits.window - self.delay, self.limits.window / 2)
        """Seconds for which `check` must hold."""

    @classmethod
    def limits_in(cls, settings: DetectSettings) -> LimitsT:
        """Return this rule's table, or its defaults where `settings` has no table for it."""
        return cast(LimitsT, getattr(settings, cls.name, cls.defaults))

    def check(self, facts: FactsT, /) -> bool | None:
        """Return whether the symptom shows, or None if that cannot be told. It runs very often, so keep it cheap."""
        raise NotImplementedError

    def describe(self, facts: FactsT, /) -> Symptom:
        """Give the words and numbers. It is called only when `check` has just returned True."""
        raise NotImplementedError

    def persists(self, facts: FactsT, finding: Finding, /) -> bool | None:
        """Return whether an open finding still stands. A looser test than `check` keeps it from flapping."""
        return self.check(facts)


class JobRule(Rule[JobFacts, LimitsT]):
    """A rule about jobs. All the tasks of an array share one finding."""

    hidden_by_startup: ClassVar[bool] = False
    """The symptom cannot show until the job is working, so a short start-up counts towards the window."""
    urgent: ClassVar[bool] = False
    """It is about an event, so it is checked at every evaluation. The job's totals may then be out of date."""

    def startup(self, job: JobFacts, /) -> float:
        """Return the seconds of the wait that count as served when the symptom first shows."""
        return job.age if self.hidden_by_startup and job.age <= self.limits.window * _LONGEST_STARTUP else 0.0


class NodeRule(Rule[NodeFacts, LimitsT]):
    """A rule about nodes."""

    together: ClassVar[bool] = False
    """One cause often strikes many nodes at once, and they then share one finding."""


AnyRule = Rule[Any, Any]


def some_of(names: Sequence[str]) -> str:
    """Name a few, for a summary."""
    rest = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
