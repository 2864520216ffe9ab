"""`nodetide tail`: a topic's messages as JSON lines."""

import contextlib
import itertools
import logging

import click
import orjson

from nodetide._options import cluster_option, command_settings, config_option, kafka_option
from nodetide_consumers.client.topic_reader import read_topic
from nodetide_consumers.reports.calendar import parse_time
from nodetide_consumers.wording import printable_json
from nodetide_runtime.transport import Message, transport_for
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.topics import ALL_TOPICS, Topic

log = logging.getLogger(__name__)

_TOPICS = {topic.suffix: topic for topic in ALL_TOPICS}


@click.command("tail", epilog=f"The topics are {', '.join(_TOPICS)}.")
@click.argument("name", metavar="TOPIC")
@config_option
@kafka_option
@cluster_option
@click.option("--since", metavar="DATE", help="Start there: a date, 5m for five minutes ago, or 0.  [default: now]")
@click.option("--follow/--no-follow", default=True, help="With --no-follow, print what the topic holds and stop.")
@click.option("-n", "--limit", metavar="COUNT", type=click.IntRange(1), help="Stop after this many messages.")
@click.option("--json", is_flag=True, expose_value=False, help="Changes nothing: the output is always JSON.")
def command(
    name: str,
    config: str | None,
    kafka: str | None,
    cluster: str | None,
    since: str | None,
    follow: bool,
    limit: int | None,
) -> None:
    """Print a topic's messages as they come, one JSON object a line, from Kafka or from a running `nodetide up`.

    A key that has been deleted is printed as {"key": KEY, "deleted": true}.
    """
    topic, named_cluster = _find_topic(name)
    settings = command_settings(config, {"kafka.brokers": kafka, "cluster": cluster or named_cluster})
    start = parse_time(since, find_zone(settings.report.timezone), now_ms()) if since else None if follow else 0
    messages = read_topic(transport_for(settings, "client"), topic, since=start, follow=follow)
    with contextlib.closing(messages), contextlib.suppress(KeyboardInterrupt):
        for line in itertools.islice(filter(None, map(_as_line, messages)), limit):
            click.echo(line)


def _find_topic(name: str) -> tuple[Topic, str | None]:
    """Take `samples` or `nodetide.CLUSTER.samples`, and return the topic and that cluster."""
    *prefix, suffix = name.split(".")
    if suffix not in _TOPICS or (prefix and (len(prefix), prefix[0]) != (2, "nodetide")):
        raise NodetideError(f"there is no topic {name!r}: choose from {', '.join(_TOPICS)}")
    return _TOPICS[suffix], prefix[1] if prefix else None


def _as_line(message: Message) -> str | None:
    try:
        gone = {"key": (message.key or b"").decode(errors="replace"), "deleted": True}
        return printable_json(orjson.dumps(gone if message.value is None else orjson.loads(message.value)))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        log.warning(
            "skipped %s[%d] offset %d, which is not JSON: %s", message.topic, message.partition, message.offset, error
        )
        return None
