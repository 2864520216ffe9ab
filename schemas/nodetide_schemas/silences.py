"""Quiet for some findings, for a time: the message of the `silences` topic, and the request that makes one."""

from typing import Annotated, Literal

from msgspec import Meta

from nodetide_schemas.record import ClusterName, Name, Record, Text, Time

LONGEST_SILENCE_S = 90 * 86_400
MAX_REASON_LENGTH = 500
MAX_SILENCED_NODES = 4096

_Reason = Annotated[str, Meta(max_length=MAX_REASON_LENGTH)]
_NodeNames = Annotated[list[Name], Meta(max_length=MAX_SILENCED_NODES)]


class Silence(Record, kw_only=True):
    """A silence is published under its id when it is made, and again if it is ended early."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    id: Name
    """A random name."""
    start: Time
    """When it was made."""
    end: Time
    """When it ends. Of two messages, the one with the earlier end is the newer."""
    finding: Text | None = None
    """The id of the one finding that it quiets."""
    jobs: list[Name] = []
    """The job or array whose findings it quiets, or the parts of a heterogeneous job."""
    nodes: list[Name] = []
    """The nodes that it quiets."""
    hosts: list[Name] = []
    """Their agents' names, where those differ from the scheduler's."""
    user: Name | None = None
    """It quiets only findings of this user. With no `finding` or `jobs`, it quiets all of them."""
    rule: Name | None = None
    """It quiets only findings of this rule."""
    reason: _Reason
    """Why, in its maker's words."""
    by: Name | None = None
    """Who made it. Absent for an administrator who came with the server's token or password."""
    ended_by: Name | None = None
    """Who ended it early, if the server knew their name."""


class Silenced(Record, kw_only=True):
    """What a finding says of the silence that keeps it quiet."""

    id: Name
    """The silence's id."""
    end: Time
    """When the silence ends."""
    user: Name | None = None
    """The user whom the silence is about. The API shows `reason` and `by` only to them and to administrators."""
    reason: _Reason | None = None
    """Why."""
    by: Name | None = None
    """Who made it."""


class SilenceRequest(Record, kw_only=True, forbid_unknown_fields=True):
    """The body of `POST /api/v1/silences`. It names exactly one of `finding`, `job`, `nodes` and `user`."""

    finding: Text | None = None
    """An open finding's id."""
    job: Name | None = None
    """A job or an array, by any name that `nodetide job` takes."""
    nodes: _NodeNames = []
    """The nodes' names."""
    user: Name | None = None
    """A user's name."""
    rule: Name | None = None
    """Quiet only this rule's findings."""
    duration: float
    """For how many seconds."""
    reason: str
    """Why."""
