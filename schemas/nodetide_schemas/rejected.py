"""A message that could not be read: the message of the `rejected` topic."""

from typing import Literal

from nodetide_schemas.record import ClusterName, Count, Name, Record, Text, Time


class Rejected(Record, kw_only=True):
    """Each role that meets an unreadable message rejects it, so (topic, partition, offset) may repeat."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    topic: Name
    """The topic that it came from."""
    partition: Count
    """Its partition there."""
    offset: Count
    """Its offset there."""
    appended: Time
    """When the broker appended it."""
    reader: Name
    """The role that could not read it."""
    reason: Text
    """Why it could not be read."""
    value: bytes
    """The message as received, in base64."""
    truncated: bool = False
    """The message was over the size limit, so `value` is only its start and it cannot be replayed."""
