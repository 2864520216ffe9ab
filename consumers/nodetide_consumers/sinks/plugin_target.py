"""A site's own sink as a target."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from nodetide_consumers.store import DataRefused, StoreUnavailable, url_scheme
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import Received
from nodetide_runtime.plugins import Refused, Sink, blame, load_plugin
from nodetide_runtime.secrets import redact
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, JOBS, SAMPLES, SCHEDULER, Topic

log = logging.getLogger(__name__)


class PluginTarget:
    def __init__(self, settings: Settings) -> None:
        self._url = settings.store or ""
        self._name = url_scheme(self._url)
        self._kind, self._settings = load_plugin("sinks", self._name, Sink, settings.plugins.get(self._name, {}))
        offered = {topic.suffix: topic for topic in (SAMPLES, SCHEDULER, JOBS, FINDINGS)}
        if not self._kind.topics or not {*self._kind.topics} <= offered.keys():
            raise NodetideError(f"the `topics` of the plug-in {self._name} must be some of {', '.join(offered)}")
        self.topics: Sequence[Topic] = [offered[name] for name in self._kind.topics]
        self._sink: Sink | None = None

    def open(self) -> str:
        with self._calling():
            self._opened()
        return f"plugin-{hashlib.sha256(redact(self._url).encode()).hexdigest()[:12]}"

    def write(self, records: Sequence[Received]) -> Written:
        with self._calling():
            self._opened().write([record.content for record in records])
        return Written(sum(isinstance(record.content, Sample) for record in records))

    def _opened(self) -> Sink:
        if self._sink is None:
            sink: Sink = self._kind(self._settings)
            sink.open(self._url)
            self._sink = sink
        return self._sink

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """After a failure the plug-in is made and opened anew, so it needs no code of its own to reconnect."""
        try:
            yield
        except Refused as refusal:
            raise DataRefused(f"the plug-in {self._name} refused it: {refusal}") from None
        except Exception as error:
            log.debug("the sink %s failed", self._name, exc_info=True)
            self.close()
            raise StoreUnavailable(f"the plug-in {self._name} failed: {blame(error)}") from None

    def maintain(self, *, after_outage: bool = False) -> None:
        pass

    def forget(self, user: str) -> Counter[str]:
        raise NodetideError(f"nodetide cannot take a person out of what the plug-in {self._name} has stored")

    def close(self) -> None:
        sink, self._sink = self._sink, None
        if sink:
            with suppress(Exception):
                sink.close()
