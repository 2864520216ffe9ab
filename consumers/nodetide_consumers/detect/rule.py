"""What a rule is. docs/findings.md shows how to add one."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from nodetide_consumers.detect.facts import Facts, JobFacts, NodeFacts
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings

FactsT = TypeVar("FactsT", bound=Facts)
LimitsT = TypeVar("LimitsT", bound=RuleSettings)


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
    """The settings of a rule that has no table of its own under `[detect]`."""
    yields_to: ClassVar[tuple[str, ...]] = ()
    """It stays quiet while one of these rules, which would say it better, has a finding on the same subject."""
    delay: ClassVar[float] = 0.0
    """Seconds by which its input may trail the fault. They count towards the window."""

    def __init__(self, settings: DetectSettings) -> None:
        self.settings = settings
        self.limits: LimitsT = getattr(settings, self.name, self.defaults)  # type: ignore[arg-type]
        self.wait = max(self.limits.window - self.delay, self.limits.window / 2)
        """Seconds for which `check` must hold."""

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


class NodeRule(Rule[NodeFacts, LimitsT]):
    """A rule about nodes."""

    together: ClassVar[bool] = False
    """One cause often strikes many nodes at once, and they then share one finding."""


AnyRule = Rule[Any, Any]
