"""Gathers a site's files and collectors into a sample's `extra`. Each is read in a thread, and fails alone."""

import logging
from collections.abc import Mapping
from typing import Any

from nodetide_agent.node.background import BackgroundReader
from nodetide_agent.node.site.readings import Readings, checked
from nodetide_agent.node.site.textfiles import Textfiles
from nodetide_agent.node.source_health import SourceError, SourceStates, describe
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.limits import MAX_EXTRA_SERIES, MAX_NAME_LENGTH
from nodetide_schemas.record import clean_text
from nodetide_schemas.settings import Settings

log = logging.getLogger(__name__)

_PATIENCE_S = 0.25

_Answers = dict[str, Readings | str]


class SiteSources:
    def __init__(self, settings: Settings, health: SourceStates) -> None:
        node, self._health = settings.node, health
        self._readers: dict[str, BackgroundReader[_Answers]] = {}
        if node.textfile_dir:
            self._readers["textfile"] = BackgroundReader(
                "textfile", Textfiles(node.textfile_dir, node.textfile_max_age).read
            )
        for name in node.collectors:
            plugin = _Plugin(name, settings.plugins.get(name, {}))
            self._readers[plugin.source] = BackgroundReader(name, plugin.read)
        self._named: list[str] = []

    def start(self) -> None:
        for reader in self._readers.values():
            reader.ask()

    def finish(self) -> Readings | None:
        answers: _Answers = {}
        for source, reader in self._readers.items():
            try:
                answers |= reader.answer(_PATIENCE_S) or {}
            except Exception as error:
                answers[source] = describe(error)
        for source in self._named:
            self._health.absent(source)
        self._named = [clean_text(source, MAX_NAME_LENGTH) for source in answers]
        extra: Readings = {}
        for source, answer in zip(self._named, answers.values(), strict=True):
            if isinstance(answer, str):
                self._health.failed(source, answer)
            elif repeated := answer.keys() & extra.keys():
                self._health.failed(source, f"an earlier file or collector has {min(repeated)} too")
            elif len(answer) + len(extra) > MAX_EXTRA_SERIES:
                self._health.failed(source, f"with its series, the node would have over {MAX_EXTRA_SERIES}")
            else:
                extra |= answer
                self._health.ok(source)
        return extra or None

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()


class _Plugin:
    """Even its import may hang, so that too waits for the collector's own thread."""

    def __init__(self, name: str, table: Mapping[str, Any]) -> None:
        self.source, self._name, self._table = f"plugin:{name}", name, table
        self._loaded: tuple[Any, Any] | str | None = None
        self._collector: Any = None

    def read(self) -> _Answers:
        from nodetide_runtime.plugins import Collector, blame, load_plugin

        if self._loaded is None:
            try:
                self._loaded = load_plugin("collectors", self._name, Collector, self._table)
            except NodetideError as error:
                self._loaded = str(error)
        if isinstance(self._loaded, str):
            return {self.source: self._loaded}
        try:
            if self._collector is None:
                kind, settings = self._loaded
                self._collector = kind(settings)
            return {self.source: checked(self._collector.collect().items())}
        except SourceError:
            raise
        except (Exception, SystemExit) as error:
            log.debug("the collector %s failed", self._name, exc_info=True)
            return {self.source: blame(error)}
