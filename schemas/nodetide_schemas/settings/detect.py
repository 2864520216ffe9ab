from typing import Annotated

from msgspec import Meta

from nodetide_schemas.findings import Severity
from nodetide_schemas.record import Text
from nodetide_schemas.settings.section import Section

Window = Annotated[float, Meta(ge=0, le=86_400)]


class RuleSettings(Section, frozen=True):
    """What every rule has. A rule's own settings extend this, in the rule's file."""

    enabled: bool = True
    """Whether the rule runs."""
    severity: Severity = "warning"
    """The highest severity that its findings reach."""
    window: Window = 300.0
    """Seconds from the start of a fault to its finding."""


class Exemption(Section, frozen=True):
    """Leaves alone the jobs and nodes that match every list given. `*` and `?` are wildcards."""

    rules: tuple[str, ...] = ()
    """The rules to lift. The default is all."""
    queues: tuple[str, ...] = ()
    """Queues or partitions. A node matches if all of its queues do."""
    users: tuple[str, ...] = ()
    """Jobs' owners."""
    accounts: tuple[str, ...] = ()
    """Jobs' accounts."""
    qos: tuple[str, ...] = ()
    """Jobs' qualities of service."""
    nodes: tuple[str, ...] = ()
    """Node names. A job matches if all of its nodes do."""


class Threshold(Section, frozen=True):
    """A rule on one of the site's own measurements, which are in a sample's `extra`."""

    name: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,63}$(?!\n)")]
    """The rule's name, in lower case."""
    series: str
    """A name, with or without labels, such as `disk_celsius{disk="sda"}`. Every series that has those is judged."""
    above: float | None = None
    """A higher value is a fault."""
    below: float | None = None
    """A lower value is a fault."""
    window: Window = 300.0
    """Seconds from the start of a fault to its finding."""
    severity: Severity = "warning"
    """The severity of its findings."""
    advice: Text = "Look at the node."
    """What to do about it."""


class DetectSettings(Section, frozen=True):
    """Findings and where they are sent."""

    alertmanagers: tuple[str, ...] = ()
    """The URL of each Alertmanager, such as `http://localhost:9093`. It may hold a user name and password."""
    webhook: str | None = None
    """A URL to which each finding is posted as JSON when it opens, is updated and resolves."""
    webhook_file: str | None = None
    """A file that holds that URL, for when it is a secret."""
    ca_file: str | None = None
    """The authority that signed the receivers' certificates, if the system does not trust it."""
    notify_severity: Severity = "warning"
    """The least severity that is sent to Alertmanager and the webhook."""
    interval: Annotated[float, Meta(ge=1, le=3600)] = 10.0
    """Seconds of event time between evaluations of the rules."""
    resolve_after: Window = 120.0
    """Seconds for which a fault must be gone before its finding lapses or resolves."""
    group_nodes: Annotated[int, Meta(ge=2)] = 3
    """This many nodes that go silent, run out of memory or lose the time together give one finding."""
    plugins: tuple[str, ...] = ()
    """The plug-ins that add rules."""
    exempt: list[Exemption] = []
    thresholds: list[Threshold] = []
