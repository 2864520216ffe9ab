"""When a message's content was true, by the broker's clock."""

from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import SnapshotPart

CLOCKS_AGREE_MS = 300_000
"""A stamp that is further ahead of the present than this comes from a wrong clock."""
_DAY_MS = 86_400_000


def taken_at(message: Sample | SnapshotPart, appended: int) -> int:
    """Return the append time less the age, which holds however wrong the sender's clock is.

    A sample from before a reboot has no age, so only its own clock can place it.
    """
    if not isinstance(message, SnapshotPart) and message.prior_boot:
        return min(message.ts, appended)
    return max(0, appended - int(message.age * 1000))


def is_in_the_future(moment: int, now: int) -> bool:
    return moment > now + CLOCKS_AGREE_MS


def not_in_the_future(moment: int, now: int) -> int:
    return now if is_in_the_future(moment, now) else moment


def corrected_stamp(message: Sample | SnapshotPart, appended: int, now: int) -> int:
    """Return the append time, unless both the sender's clock and the reader's say that it is in the future."""
    if not is_in_the_future(appended, now):
        return appended
    sent = (message.content if isinstance(message, SnapshotPart) else message).ts + int(message.age * 1000)
    if not is_in_the_future(appended, sent):
        return appended
    return not_in_the_future(sent, now) if sent >= now - _DAY_MS else now
