"""What a site's own package builds on, and how it is loaded. `nodetide.plugins` offers the classes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, get_type_hints

import msgspec
import msgspec.inspect

from nodetide_schemas.errors import NodetideError

if TYPE_CHECKING:  # the agent has no use for these
    from nodetide_schemas.findings import Finding
    from nodetide_schemas.sample import Sample
    from nodetide_schemas.scheduler import FinishedRun, Job, Node, Queue, Snapshot
    from nodetide_schemas.state import JobState


class Plugin(ABC):
    """Annotate `settings` with a dataclass, and it is filled from the table `[plugins.NAME]`."""

    settings: Any

    def __init__(self, settings: Any) -> None:
        self.settings = settings


class Collector(Plugin):
    """Measures something on each node. Its entry point is in `nodetide.collectors`."""

    @abstractmethod
    def collect(self) -> Mapping[str, float]:
        """Return values by series, such as `fan_rpm{fan="1"}`. It is called for each sample, in a thread of its own."""


class Fault(NamedTuple):
    """What a rule sees."""

    what: str
    """The finding's summary without its subject and full stop, such as `has a fan that stands still`."""
    evidence: Mapping[str, float] = {}


class Rule(Plugin):
    """Its entry point is in `nodetide.rules`. A site can override `severity` and `window` in `[plugins.NAME]`."""

    advice: ClassVar[str]
    severity: ClassVar[Literal["info", "warning", "critical"]] = "warning"
    window: ClassVar[float] = 300.0
    """Seconds for which a fault must last before its finding opens."""


class NodeRule(Rule):
    @abstractmethod
    def check(self, sample: "Sample", /) -> Fault | None:
        """Judge a node by its current sample, which must not be changed."""


class JobRule(Rule):
    @abstractmethod
    def check(self, job: "JobState", /) -> Fault | None:
        """Judge a running job, all of whose nodes report it."""


class Refused(Exception):
    """A sink will never take one of the messages that it was given. That one is found, and set aside."""


class Sink(Plugin):
    """Its entry point, in `nodetide.sinks`, is named after the scheme of its URLs."""

    topics: ClassVar[Sequence[Literal["samples", "scheduler", "jobs", "findings"]]] = ("samples",)

    @abstractmethod
    def open(self, url: str) -> None: ...

    @abstractmethod
    def write(self, messages: Sequence["Sample | Snapshot | FinishedRun | Finding"]) -> None:
        """Store them durably, or raise and be given them again. After a crash, some may also come again."""

    def close(self) -> None:
        return


class Scheduler(Plugin):
    """Its entry point is in `nodetide.schedulers`. Its methods run side by side in threads, and each fails alone."""

    @abstractmethod
    def nodes(self) -> Iterable["Node"]: ...

    @abstractmethod
    def jobs(self) -> Iterable["Job"]:
        """Return every pending and running job."""

    def queues(self) -> Iterable["Queue"]:
        return ()

    def finished_runs(self, since: int, until: int) -> Iterable["Job"]:
        """Return at least the runs that ended between these Unix milliseconds."""
        return ()


def installed(group: str) -> list[str]:
    """Return the names in a group such as `rules`. Nothing is imported."""
    return sorted(entry_points(group=f"nodetide.{group}").names)


def load_plugin(group: str, name: str, base: type[Any], table: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return a plug-in's class and its settings, or raise NodetideError."""
    found = next(iter(entry_points(group=f"nodetide.{group}", name=name)), None)
    if found is None:
        there = ", ".join(installed(group)) or "none"
        raise NodetideError(f"no installed package has {name!r} in nodetide.{group}; it has: {there}")
    try:
        kind = found.load()
        is_fit = isinstance(kind, type) and issubclass(kind, base)
        settings_type = is_fit and get_type_hints(kind)["settings"]
    except Exception as error:
        raise NodetideError(f"the plug-in {name} cannot be loaded: {blame(error)}") from error
    if not is_fit:
        raise NodetideError(f"the plug-in {name} must be a subclass of nodetide.plugins.{base.__name__}")
    return kind, _settings(name, settings_type, table)


def _settings(name: str, kind: Any, table: Mapping[str, Any]) -> Any:
    known = [field.encode_name for field in getattr(msgspec.inspect.type_info(kind), "fields", ())]
    for key in sorted(table.keys() - set(known)):
        raise NodetideError(f"unknown setting plugins.{name}.{key}; that plug-in has: {', '.join(known) or 'none'}")
    try:
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        raise NodetideError(f"bad settings in [plugins.{name}]: {error}") from None


def blame(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
