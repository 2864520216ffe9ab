"""The flags that commands share, and the settings that they lead to."""

import logging
import os
import signal
import threading
from collections.abc import Mapping

import click

from nodetide._running_up import defaults_from_up
from nodetide_runtime.secrets import redact
from nodetide_runtime.settings import CONFIG_VARIABLE, load_settings
from nodetide_schemas.settings import Settings

config_option = click.option("--config", metavar="FILE", help="A TOML settings file.")
kafka_option = click.option("--kafka", metavar="HOST:PORT[,...]", help="The Kafka brokers.")
cluster_option = click.option("--cluster", metavar="NAME", help="The cluster's name.")
store_option = click.option("--store", metavar="URL", help="The history database.")
server_option = click.option("--server", metavar="URL", help="Where `serve` listens.")

SYSTEM_CONFIG = "/etc/nodetide/nodetide.toml"


def settings_with_rules() -> type[Settings]:
    """Import the rules, for their `[detect.RULE]` tables. Only settings that name such a table need this."""
    from nodetide_consumers.detect.rule_tables import SettingsWithRules

    return SettingsWithRules


def read_settings(config: str | None, flags: Mapping[str, object] | None = None, *, find_up: bool = True) -> Settings:
    """Layer the file, the environment and `flags` (by dotted name), then fill the gaps from `nodetide up`."""
    path = config or os.environ.get(CONFIG_VARIABLE) or (SYSTEM_CONFIG if os.path.exists(SYSTEM_CONFIG) else None)
    defaults = defaults_from_up if find_up else None
    return load_settings(path, os.environ, flags or {}, defaults, extended=settings_with_rules)


def command_settings(
    config: str | None, flags: Mapping[str, object] | None = None, *, find_up: bool = True
) -> Settings:
    """Read the settings, and start logging as they say."""
    settings = read_settings(config, flags, find_up=find_up)
    start_logging(settings)
    return settings


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    # It logs each request's whole URL, and a webhook's URL is often its secret.
    logging.getLogger("httpx").setLevel(logging.WARNING)


def stop_on_signals() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set."""
    stop = threading.Event()

    def request_stop(*_: object) -> None:
        # The handler may have interrupted this thread while it held the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, request_stop)
    return stop


encoding_option = click.option("--encoding", metavar="NAME", help="The file's encoding.  [default: UTF-8]")
