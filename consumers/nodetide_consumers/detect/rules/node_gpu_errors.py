"""A GPU that is broken, one that is degraded, and an error on a GPU that is a program's fault."""

from dataclasses import dataclass, field
from typing import ClassVar

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.gpu_troubles import GpuPast, Grade, Trouble, troubles_of
from nodetide_consumers.detect.gpu_users import gpu_names, jobs_on
from nodetide_consumers.detect.rule import LimitsT, NodeRule, Symptom
from nodetide_consumers.model.joined import LiveNode
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.sample import Gpu
from nodetide_schemas.settings.detect import RuleSettings, Window

_DAY_S = 86_400.0
# The agent hears of an Xid at its next sample, and the detector may have been restarting then.
_XID_IS_NEWS_S = 300.0
_NOTES = "node_gpu_errors.past"


class NodeGpuErrorsSettings(RuleSettings, frozen=True):
    """A GPU that needs a reset, a reboot or a replacement now."""

    severity: Severity = "critical"
    window: Window = 0.0


class NodeGpuDegradedSettings(RuleSettings, frozen=True):
    """A GPU that works, but whose memory or links need attention."""

    window: Window = 0.0


class NodeGpuAppErrorSettings(RuleSettings, frozen=True):
    """An Xid that a program has most likely caused."""

    severity: Severity = "info"
    window: Window = 0.0


@dataclass(slots=True)
class _Notes:
    """What the three rules share."""

    latest: LiveNode
    before: LiveNode
    """The node at its previous sample. An error often ends the job that it hits before the next."""
    pasts: dict[str, GpuPast] = field(default_factory=dict)
    troubles: list[tuple[Gpu, Trouble]] = field(default_factory=list)
    read_at: int = 0


def _notes(node: NodeFacts) -> _Notes | None:
    """Return None if the node's GPUs are unknown."""
    if node.sample is None or node.sample.gpus is None:
        return None
    notes: _Notes = node.notes.get(_NOTES) or node.notes.setdefault(_NOTES, _Notes(node.live, node.live))
    if notes.latest.sample is not node.sample or not notes.read_at:
        notes.before, notes.latest, notes.read_at = notes.latest, node.live, node.now
        notes.pasts = {gpu.uuid: notes.pasts.get(gpu.uuid) or GpuPast() for gpu in node.sample.gpus}
        notes.troubles = []
        for gpu in node.sample.gpus:
            notes.pasts[gpu.uuid].add(gpu, node.now)
            notes.troubles += [(gpu, each) for each in troubles_of(gpu, notes.pasts[gpu.uuid], node.now)]
    return notes


class _GpuRule(NodeRule[LimitsT]):
    grade: ClassVar[Grade]
    worse: ClassVar[tuple[Grade, ...]] = ()
    """A trouble of these grades explains a lesser one on the same card, but not on the node's others."""
    stands_s: ClassVar[float] = _DAY_S
    """For how long after an error the finding stands, unless the GPU is reset."""

    def check(self, node: NodeFacts) -> bool | None:
        notes = _notes(node)
        return None if notes is None else bool(notes.troubles and self._news(node, notes))

    def persists(self, node: NodeFacts, finding: Finding) -> bool | None:
        notes = _notes(node)
        if notes is None:
            return None
        # A replica that took the finding over did not see the count rise.
        is_young = node.now - finding.opened < 1000 * self.stands_s
        if (
            is_young
            and finding.evidence.get("errors")
            and any(past.counts.get("errors") for past in notes.pasts.values())
        ):
            return True
        return any((trouble.age_s or 0) < self.stands_s for _, trouble in notes.troubles if trouble.grade == self.grade)

    def describe(self, node: NodeFacts) -> Symptom:
        notes = node.notes[_NOTES]
        news = self._news(node, notes)
        gpus = list({gpu.uuid: gpu for gpu, _ in news}.values())
        told = " and ".join(dict.fromkeys(trouble.what for _, trouble in news))
        jobs = jobs_on(node.live, gpus) + jobs_on(notes.before, gpus)
        evidence = {
            "errors": sum(gpu.errors or 0 for gpu in gpus) or None if self.grade == "broken" else None,
            "gpus_failing": len(gpus),
            "xid": next((trouble.xid for _, trouble in news if trouble.xid is not None), None),
        }
        user = _only_user(notes, jobs) if self.grade == "application" else None
        return Symptom(f"reports {told} on {gpu_names(gpus)}", evidence, jobs=jobs, user=user, advice=news[0][1].repair)

    def _news(self, node: NodeFacts, notes: _Notes) -> list[tuple[Gpu, Trouble]]:
        """An older error would open the finding again each time that the node came back."""
        late_s = (node.now - notes.read_at) / 1000 - self.wait - 2 * self.settings.interval
        explained = {
            gpu.uuid for gpu, each in notes.troubles if each.grade in self.worse and (each.age_s or 0) < _DAY_S
        }
        return [
            (gpu, trouble)
            for gpu, trouble in notes.troubles
            if trouble.grade == self.grade
            and gpu.uuid not in explained
            and (trouble.age_s is None or trouble.age_s + late_s < (0 if trouble.xid is None else _XID_IS_NEWS_S))
        ]


def _only_user(notes: _Notes, jobs: list[str]) -> str | None:
    users = {job.user for node in (notes.before, notes.latest) for job in node.jobs if job.id in jobs}
    return users.pop() if len(users) == 1 else None


class NodeGpuErrors(_GpuRule[NodeGpuErrorsSettings]):
    name = "node_gpu_errors"
    advice = "Drain the node and reset or replace the GPU, and do not trust what the jobs on it computed."
    defaults = NodeGpuErrorsSettings()
    grade = "broken"


class NodeGpuDegraded(_GpuRule[NodeGpuDegradedSettings]):
    name = "node_gpu_degraded"
    advice = "Reset the GPU once its jobs have ended."
    defaults = NodeGpuDegradedSettings()
    worse = ("broken",)
    grade = "degraded"


class NodeGpuAppError(_GpuRule[NodeGpuAppErrorSettings]):
    name = "node_gpu_app_error"
    advice = "Debug the program. The GPU needs no repair."
    defaults = NodeGpuAppErrorSettings()
    worse = ("broken", "degraded")
    grade = "application"
    stands_s = 2 * _XID_IS_NEWS_S
