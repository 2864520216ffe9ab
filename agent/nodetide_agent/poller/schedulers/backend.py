"""What the poller asks of every scheduler."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.losses import Losses, counting, current_losses
from nodetide_schemas.scheduler import FairShare, Job, Node, Queue
from nodetide_schemas.settings import Settings

T = TypeVar("T")


class SchedulerSources(NamedTuple):
    """The readers of one poll. They run at the same time, in threads, and each fails alone.

    A reader returns every record that it can read, and reports the others through `common.records.readable`. If it
    has no answer it raises SchedulerError: a failure must never look like an empty cluster.
    None, or raising NotProvided, means that the scheduler has no such thing.
    """

    nodes: Callable[[], list[Node]]
    queues: Callable[[], list[Queue]]
    jobs: Callable[[], list[Job]]
    shares: Callable[[], list[FairShare]] | None = None
    statistics: Callable[[], dict[str, float]] | None = None


class UntrackedResources(NamedTuple):
    found: str
    fix: str


class Backend(ABC):
    """One scheduler. Making one asks the scheduler nothing, and raises only for a wrong setting."""

    version: str | None = None
    """The scheduler's release, once a reader has learnt it."""

    time_used_is_current = False
    """A running job's `time_used` is up to the second, by this machine's clock, and leaves out its suspensions."""

    accounting_step_s: float | None = None
    """The longest period to ask `finished_runs` for at once. None suits a log, which is read whole anyway."""

    def __init__(self, settings: Settings, commands: Commands) -> None:
        self.settings = settings
        self.commands = commands

    @classmethod
    @abstractmethod
    def detect(cls, settings: Settings) -> bool:
        """Say whether this scheduler is set up here, without asking its server."""

    @abstractmethod
    def sources(self) -> SchedulerSources:
        """Return the readers for a new poll, without waiting for anything."""

    def prepare_single_poll(self) -> None:  # noqa: B027
        """Learn now what a long-lived poller would learn over its first few polls."""

    def untracked_resources(self, nodes: Iterable[Node]) -> UntrackedResources | None:
        """Say what accounting leaves out that a bill needs. Raise SchedulerError if that cannot be asked."""
        return None

    @abstractmethod
    def finished_runs(self, since: int, until: int) -> Iterable[Job]:
        """Give every run that ended in that period (Unix milliseconds), or raise SchedulerError.

        Runs from outside the period, and repeats, do no harm. A run has the same (id, submit, start) as it had in
        snapshots. This is called from its own thread, so it may overlap a poll.
        Raise NoAccounting where the scheduler keeps no such records.
        """


def once(read: Callable[[], T]) -> Callable[[], T]:
    """Let several readers of one poll share one command. The first runs it, and all get its result and its losses."""
    lock = threading.Lock()
    outcome: Future[tuple[T, Losses]] = Future()

    def shared() -> T:
        with lock:
            if not outcome.done():
                try:
                    with counting() as losses:
                        outcome.set_result((read(), losses))
                except Exception as error:
                    outcome.set_exception(error)
        result, losses = outcome.result()
        current_losses().add(losses)
        return result

    return shared
