"""Decides a sample's `taken`: the node's own time if its clock is right, or else the time by the broker's clock."""

from nodetide_consumers.model.timing import taken_at
from nodetide_consumers.store.agent_epochs import Epoch
from nodetide_consumers.store.database import DAY_MS
from nodetide_schemas.sample import Sample

_TRUSTED_SKEW_MS = 30_000
_LONGEST_BACKLOG_MS = 366 * DAY_MS
_LONGEST_FREEZE_MS = DAY_MS
# An agent stops sending well within this time of a broker's going silent.
_SENT_INTO_A_FREEZE_S = 60


def place_in_time(sample: Sample, appended: int) -> int:
    """Place a sample by what it says of itself."""
    taken = taken_at(sample, appended)
    if appended - taken > _LONGEST_BACKLOG_MS:
        return appended
    return sample.ts if abs(sample.ts - taken) <= _TRUSTED_SKEW_MS else taken


def may_have_waited(sample: Sample, placed: int) -> bool:
    """A frozen broker stamps what was sent to it only when it thaws, which looks just like a slow clock on the node."""
    return 0 < placed - sample.ts <= _LONGEST_FREEZE_MS


def correct_for_freeze(sample: Sample, placed: int, epoch: Epoch) -> int:
    """Place a sample by the earlier ones of its epoch too, and note there whether its clock was right."""
    if placed == sample.ts:
        epoch.clock_seq = max(epoch.clock_seq or 0, sample.seq)
    elif may_have_waited(sample, placed) and _has_kept_time(sample, epoch):
        return sample.ts
    return placed


class NodeClocks:
    """Places samples for a sink that has no table of epochs, by what it has seen of each node since it started."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, Epoch]] = {}

    def place(self, sample: Sample, appended: int) -> int:
        name, epoch = self._latest.get(sample.node, (None, None))
        if epoch is None or name != sample.epoch:
            epoch = Epoch(0, -1, [], 0, 0, 0.0, None)
            self._latest[sample.node] = sample.epoch, epoch
        taken = correct_for_freeze(sample, place_in_time(sample, appended), epoch)
        epoch.last_seq, epoch.last_taken = max(epoch.last_seq, sample.seq), max(epoch.last_taken, taken)
        return taken


def _has_kept_time(sample: Sample, epoch: Epoch) -> bool:
    """Return whether the node's clock was right a moment before this sample, and has not stepped since."""
    if epoch.clock_seq is None or (sample.seq - epoch.clock_seq - 1) * sample.interval > _SENT_INTO_A_FREEZE_S:
        return False
    due = epoch.last_taken + (sample.seq - epoch.last_seq) * sample.interval * 1000
    return abs(sample.ts - due) <= _TRUSTED_SKEW_MS
