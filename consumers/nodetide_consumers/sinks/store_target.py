"""nodetide's own tables as a sink's target, with their roll-ups and retention."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from nodetide_consumers.sinks.upkeep import BackgroundUpkeep, Upkeep
from nodetide_consumers.store import Store, open_again, open_store, url_scheme
from nodetide_consumers.store.positions import Positions, Progress, check_not_behind
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import Received
from nodetide_runtime.transport import Partition
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, JOBS, SAMPLES, SCHEDULER, Topic


class StoreTarget:
    topics: Sequence[Topic] = (SAMPLES, SCHEDULER, JOBS, FINDINGS)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._upkeep: Upkeep | BackgroundUpkeep | None = None
        self.positions: Positions = {}

    @cached_property
    def _store(self) -> Store:
        settings = self._settings
        return open_store(settings.store, settings.cluster, password_file=settings.sink.password_file)

    def open(self) -> str:
        self._let_go()
        self.positions = {}
        store, settings = self._store, self._settings
        if url_scheme(settings.store or "") == "sqlite":  # which has one writer at a time anyway
            self._upkeep = Upkeep(store, settings.sink)
        else:
            self._upkeep = BackgroundUpkeep(
                open_again(store, settings.store, settings.sink.password_file), settings.sink
            )
        return store.id

    def follow(self, topic_ids: Mapping[str, str], inherited: Mapping[Partition, int]) -> Positions:
        self._store.positions()  # which raises if the store has been replaced since it was opened
        gone = self._store.follow_topics(topic_ids, inherited)
        self.positions = self._store.positions()
        return gone

    def write(self, records: Sequence[Received], reached: Positions | None = None) -> Written:
        """Each topic has a transaction of its own, so that sinks do not wait for each other's locks on `runs`."""
        store = self._store
        stored = store.positions()
        check_not_behind(stored, self.positions)
        self.positions = stored
        moves = {key: at for key, at in (reached or {}).items() if at.is_past(stored.get(key))}

        @contextmanager
        def moving(*topics: Topic) -> Iterator[Progress]:
            names = [topic.name(store.cluster) for topic in topics]
            progress = Progress(self.positions, {key: moves.pop(key) for key in list(moves) if key[0] in names})
            yield progress
            self.positions = {**self.positions, **progress.reached}

        snapshots = [(content, taken) for content, taken in records if isinstance(content, Snapshot)]
        for number, (snapshot, taken) in enumerate(snapshots, 1):
            with moving(SCHEDULER) if number == len(snapshots) else moving() as progress:
                store.write_snapshot(snapshot, taken, progress)
        if findings := [content for content, _ in records if isinstance(content, Finding)]:
            with moving(FINDINGS) as progress:
                store.write_findings(findings, progress)
        if runs := [content for content, _ in records if isinstance(content, FinishedRun)]:
            with moving(JOBS) as progress:
                store.write_runs(runs, progress)
        # Samples go last: were a later write to fail, the retry would take them for duplicates and report no gaps.
        if samples := [(content, appended) for content, appended in records if isinstance(content, Sample)]:
            with moving(*self.topics) as progress:
                return store.write_samples(samples, progress)
        if moves:
            with moving(*self.topics) as progress:
                store.advance(progress)
        return Written()

    def maintain(self, *, after_outage: bool = False) -> str | None:
        if self._upkeep is None:
            return None
        if after_outage:
            self._upkeep.retry_failed()
        return self._upkeep.do_due()

    def forget(self, user: str) -> Counter[str]:
        return self._store.forget(user)[1]

    def close(self) -> None:
        if self._upkeep is not None:
            self._upkeep.finish()
        self._let_go()

    def _let_go(self) -> None:
        if self._upkeep is not None:
            self._upkeep.close()
            self._upkeep = None
        if (store := vars(self).pop("_store", None)) is not None:
            store.close()
