"""A site's own scheduler as a back end."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.errors import NoAccounting, SchedulerError
from nodetide_runtime.plugins import Scheduler, blame, load_plugin
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import Job, Node, Queue
from nodetide_schemas.settings import Settings

T = TypeVar("T")


class PluginBackend(Backend):
    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        name = self._name = settings.poll.scheduler or ""
        kind, own_settings = load_plugin("schedulers", name, Scheduler, settings.plugins.get(name, {}))
        try:
            self._plugin: Scheduler = kind(own_settings)
        except Exception as error:
            raise NodetideError(f"the plug-in {name} cannot start: {blame(error)}") from error

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        return False

    def sources(self) -> SchedulerSources:
        return SchedulerSources(
            lambda: self._ask(Node, self._plugin.nodes),
            lambda: self._ask(Queue, self._plugin.queues),
            lambda: self._ask(Job, self._plugin.jobs),
        )

    def finished_runs(self, since: int, until: int) -> list[Job]:
        if type(self._plugin).finished_runs is Scheduler.finished_runs:
            raise NoAccounting(f"the plug-in {self._name} has no records of finished jobs")
        return self._ask(Job, lambda: self._plugin.finished_runs(since, until))

    def _ask(self, kind: type[T], read: Callable[[], Iterable[Any]]) -> list[T]:
        try:
            records = list(read())
        except (Exception, SystemExit) as error:
            raise SchedulerError(f"the plug-in {self._name} failed: {blame(error)}") from error
        if not all(isinstance(record, kind) for record in records):
            raise SchedulerError(f"the plug-in {self._name} gave something other than a {kind.__name__}")
        return records
