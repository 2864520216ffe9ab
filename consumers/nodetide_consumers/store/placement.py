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


def has_kept_time(sample: Sample, epoch: Epoch) -> bool:
    """Return whether the node's clock was right a moment before this sample, and has not stepped since."""
    if epoch.clock_seq is None or (sample.seq - epoch.clock_seq - 1) * sample.interval > _SENT_INTO_A_FREEZE_S:
        return False
    due = epoch.last_taken + (sample.seq - epoch.last_seq) * sample.interval * 1000
    return abs(sample.ts - due) <= _TRUSTED_SKEW_MS
