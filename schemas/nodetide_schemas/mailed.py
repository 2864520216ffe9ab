"""That a finding's owner has been told of it: the message of the `mailed` topic."""

from typing import Literal

from nodetide_schemas.record import ClusterName, Name, Record


class Mailed(Record, kw_only=True):
    """The replicas of `detect` read these so that none repeats a mail, or exceeds a person's cap."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    id: Name
    """The part of the mail's Message-ID before the `@`."""
    user: Name
    """Whom it was for."""
    sent: bool
    """False if it was held back by the cap, or refused for good."""
