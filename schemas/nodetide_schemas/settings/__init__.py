"""Every setting, with its type, default and description."""

from typing import Any, Literal

from msgspec import field

from nodetide_schemas.record import ClusterName
from nodetide_schemas.settings.agent import AgentSettings
from nodetide_schemas.settings.client import ClientSettings
from nodetide_schemas.settings.detect import DetectSettings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.settings.local_log import LocalLogSettings
from nodetide_schemas.settings.mail import MailSettings
from nodetide_schemas.settings.node import NodeSettings
from nodetide_schemas.settings.poll import PollSettings
from nodetide_schemas.settings.report import ReportSettings
from nodetide_schemas.settings.schedulers import SchedulersSettings
from nodetide_schemas.settings.section import Section
from nodetide_schemas.settings.serve import ServeSettings
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.settings.sink import SinkSettings
from nodetide_schemas.settings.slurm import SlurmSettings


class Settings(Section, frozen=True):
    """Settings that all roles share."""

    cluster: ClusterName = "default"
    """The cluster's name: letters, digits, `_` and `-`. Topics, groups and table keys carry it."""
    store: str | None = None
    """The history database: `sqlite:///FILE` or `postgresql://...`. When unset, commands use that of `nodetide up`."""
    archive: str | None = None
    """The Parquet archive from which `serve`, `export` and `replay` read the samples that the store has expired, and
    which `forget` also cleans: `parquet:///DIR` or `parquet+s3://BUCKET/PREFIX`."""
    server: str | None = None
    """Where `serve` is: `http://HOST:PORT`, `https://...` or `unix:///PATH`. When unset, commands use that of a running
    `nodetide up`, or else port 8433 here."""
    health_listen: str | None = None
    """`HOST:PORT`, or `:PORT` for every interface, on which `poll`, `sink` or `detect` serves /healthz, /readyz
    and its own counters at /metrics. These tell nothing of users or jobs, and ask for no credentials."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """How much is logged."""
    plugins: dict[str, dict[str, Any]] = {}
    """Each plug-in's own settings, in a table `[plugins.NAME]`."""
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    local_log: LocalLogSettings = field(default_factory=LocalLogSettings)
    agent: AgentSettings = field(default_factory=AgentSettings)
    node: NodeSettings = field(default_factory=NodeSettings)
    poll: PollSettings = field(default_factory=PollSettings)
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    schedulers: SchedulersSettings = field(default_factory=SchedulersSettings)
    serve: ServeSettings = field(default_factory=ServeSettings)
    sink: SinkSettings = field(default_factory=SinkSettings)
    report: ReportSettings = field(default_factory=ReportSettings)
    detect: DetectSettings = field(default_factory=DetectSettings)
    mail: MailSettings = field(default_factory=MailSettings)
    client: ClientSettings = field(default_factory=ClientSettings)
    simulate: SimulateSettings = field(default_factory=SimulateSettings)
