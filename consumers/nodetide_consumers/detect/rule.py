"""What a rule is. docs/findings.md shows how to add one."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from nodetide_consumers.detect.facts import Facts, JobFacts, NodeFacts
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings

FactsT = TypeVar("FactsT", bound=Facts)
LimitsT = TypeVar("LimitsT", bound=RuleSettings)

_LONGEST_STARTUP = 0.4  # as a share of the window
_NAMES_IN_A_SUMMARY = 3


class Symptom(NamedTuple):
    """A rule's account of one fault."""

    what: str
    """The summary without its subject and full stop, such as `has used 0.01 of 8 CPUs`."""
    evidence: Mapping[str, float | None]
    """The numbers behind the finding. Values that are None are left out."""
    nodes: Sequence[str] | None = None
    """The default is the node, or all of the job's nodes."""
    jobs: Sequence[str] | None = None
    """For a node, the jobs that are affected. The default is all that are on it."""
    user: str | None = None
    """For a node, the user who is responsible."""
    at_most: Severity = "critical"
    """The highest severity that the evidence supports so far. The rule's `severity` setting is a ceiling too."""
    advice: str | None = None
    """The default is the rule's own."""
    waste: float | None = None
    """What a job has wasted, where 1 is worth a warning. It is added up over the jobs that share a finding."""


class Rule(Generic[FactsT, LimitsT]):
    """Says whether one job or node shows a symptom now. The engine does the waiting, grouping and resolving."""

    name: ClassVar[str]
    advice: ClassVar[str]
    defaults: ClassVar[RuleSettings] = RuleSettings()
    """Its settings. Where their class extends `RuleSettings`, users can change them in `[detect.NAME]`."""
    yields_to: ClassVar[tuple[str, ...]] = ()
    """Rules that explain the same fault better. This one is quiet while any has a finding on the subject.

    For a job it also waits for a window after that, so that a fault which lapses is not reported under two names.
    """
    delay: ClassVar[float] = 0.0
    """Seconds that the symptom may take to show after the fault begins. They count towards the window."""

    def __init__(self, settings: DetectSettings) -> None:
        self.settings = settings
        self.limits = self.limits_in(settings)
        self.wait = max(self.limits.window - self.delay, self.limits.window / 2)
        """Seconds for which `check` must hold."""
        self.lookback: float = self.limits.window
        """Seconds of the stream that a replica replays for this rule when it takes over."""

    @classmethod
    def limits_in(cls, settings: DetectSettings) -> LimitsT:
        """Return this rule's table, or its defaults where `settings` has no table for it."""
        return cast(LimitsT, getattr(settings, cls.name, cls.defaults))

    def check(self, facts: FactsT, /) -> bool | None:
        """Return whether the symptom shows, or None if that cannot be told. It runs very often, so keep it cheap."""
        raise NotImplementedError

    def describe(self, facts: FactsT, /) -> Symptom:
        """Return the finding's text and evidence. It is called only after a check has just returned True."""
        raise NotImplementedError

    def persists(self, facts: FactsT, finding: Finding, /) -> bool | None:
        """Return whether an open finding still stands. A looser test than `check` keeps it from flapping."""
        return self.check(facts)


class JobRule(Rule[JobFacts, LimitsT]):
    """A rule about jobs. All the tasks of an array share one finding."""

    hidden_by_startup: ClassVar[bool] = False
    """The symptom cannot show until the job is working, so a short start-up counts towards the window."""
    urgent: ClassVar[bool] = False
    """It looks for a brief event, so it runs in every evaluation, even those in which the job's totals are stale."""
    by_name: ClassVar[bool] = False
    """It finds a habit of a script, so jobs of one user and name share a finding."""

    def check_at_end(self, job: JobFacts, /) -> bool:
        """Return whether a job that has just ended gets a finding. Its totals are as they last were."""
        return False

    def startup(self, job: JobFacts, /) -> float:
        """Return the seconds of start-up that count towards the wait when the symptom first shows."""
        return job.age if self.hidden_by_startup and job.age <= self.limits.window * _LONGEST_STARTUP else 0.0


class NodeRule(Rule[NodeFacts, LimitsT]):
    """A rule about nodes. In a sample, each job that another replica watches is only an OtherPart."""

    together: ClassVar[bool] = False
    """One cause often strikes many nodes at once, and they then share one finding. One replica runs such a rule."""
    reads_all: ClassVar[bool] = False
    """It is `together` and needs more of a sample than an OtherNode has, so that replica decodes every one."""


AnyRule = Rule[Any, Any]


def some_of(names: Sequence[str]) -> str:
    """List the first few names for a summary, as in `a, b, c and 9 more`."""
    rest = len(names) - _NAMES_IN_A_SUMMARY
    return ", ".join(names[:_NAMES_IN_A_SUMMARY]) + (f" and {rest:,} more" if rest > 0 else "")
