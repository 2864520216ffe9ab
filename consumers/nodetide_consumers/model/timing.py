"""When a message's content was true, by the broker's clock."""

from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import SnapshotPart


def taken_at(message: Sample | SnapshotPart, appended: int) -> int:
    """Return the append time less the age, which holds however wrong the sender's clock is.

    A sample from before a reboot has no age, so only its own clock can place it.
    """
    if isinstance(message, Sample) and message.prior_boot:
        return min(message.ts, appended)
    return max(0, appended - int(message.age * 1000))
