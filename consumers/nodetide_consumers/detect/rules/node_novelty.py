"""A node that does something it has not done lately, with no change of jobs to explain it."""

from math import nan

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.novelty.detector import NoveltyDetector
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings.detect import RuleSettings, Window

# Each series is a share, with the smallest step that is worth a mark.
_MIN_CHANGES = {"cpu_busy": 0.2, "mem_used_share": 0.1, "cpu_iowait": 0.1}
_MINUTE_MS = 60_000
_EXPLAINED_FOR_MS = 15 * _MINUTE_MS
_MARKED_FOR_MS = 10 * _MINUTE_MS


class _Learner:
    """Feeds each minute's means to one detector for each series."""

    __slots__ = ("_count", "_detectors", "_jobs", "_jobs_changed", "_minute", "_sums", "hardware", "marked", "marks")

    def __init__(self, sample: Sample) -> None:
        self._detectors = [NoveltyDetector(min_change) for min_change in _MIN_CHANGES.values()]
        self._sums, self._count, self._minute = [0.0] * len(_MIN_CHANGES), 0, 0
        self._jobs = self._jobs_changed = 0
        self.hardware = sample.cpus, sample.mem_total
        self.marked = 0
        self.marks: dict[str, float] = {}

    def add(self, now: int, sample: Sample) -> None:
        minute = now // _MINUTE_MS
        if minute < self._minute:
            return  # this minute is being replayed, and has already been learnt
        if minute > self._minute:
            self._end_minute(now, sample)
            self._sums, self._count, self._minute = [0.0] * len(_MIN_CHANGES), 0, minute
        sums, available = self._sums, sample.mem_available
        sums[0] += nan if sample.cpu_busy is None else sample.cpu_busy
        sums[1] += 1 - available / sample.mem_total if available is not None and sample.mem_total else nan
        sums[2] += nan if sample.cpu_iowait is None else sample.cpu_iowait
        self._count += 1

    def _end_minute(self, now: int, sample: Sample) -> None:
        jobs = hash(frozenset([job.id for job in sample.jobs or ()]))
        if jobs != self._jobs:
            self._jobs, self._jobs_changed = jobs, now
        if not self._count:
            return
        marks = {
            name: total / self._count
            for name, detector, total in zip(_MIN_CHANGES, self._detectors, self._sums, strict=True)
            if detector.observe(self._minute * 60, total / self._count)
        }
        if marks and now - self._jobs_changed > _EXPLAINED_FOR_MS:
            self.marked, self.marks = now, marks


class NodeNoveltySettings(RuleSettings, frozen=True):
    """A node whose CPU, memory or I/O wait does something that it has not done lately."""

    severity: Severity = "info"
    window: Window = 0.0


class NodeNovelty(NodeRule[NodeNoveltySettings]):
    name = "node_novelty"
    advice = "No action is needed: this is a lead for when something else is wrong with the node or its jobs."
    defaults = NodeNoveltySettings()

    def check(self, node: NodeFacts) -> bool | None:
        sample, learner = node.sample, node.notes.get(self.name)
        if sample is not None:
            if learner is None or (
                sample.cpus and sample.mem_total and learner.hardware != (sample.cpus, sample.mem_total)
            ):
                learner = node.notes[self.name] = _Learner(sample)
            learner.add(node.now, sample)
        return learner is not None and 0 <= node.now - learner.marked < _MARKED_FOR_MS

    def persists(self, node: NodeFacts, _: Finding) -> bool | None:
        learner = node.notes.get(self.name)
        return learner is not None and node.now - learner.marked < _MARKED_FOR_MS

    def describe(self, node: NodeFacts) -> Symptom:
        marks = node.notes[self.name].marks
        values = " and ".join(f"{name} is {value:.0%}" for name, value in marks.items())
        return Symptom(f"behaves unlike it has lately: {values}", marks)
