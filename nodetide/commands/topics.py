"""`nodetide topics`: create the cluster's Kafka topics."""

import click

from nodetide._options import cluster_option, command_settings, config_option, kafka_option
from nodetide_runtime.transport import transport_for


@click.command("topics")
@config_option
@kafka_option
@cluster_option
@click.option(
    "--replicas", type=click.IntRange(min=1), help="Copies of each new topic.  [default: one a broker, up to 3]"
)
@click.option(
    "--partitions",
    type=click.IntRange(min=2, max=1000),
    help="Of new samples and state topics, on Kafka. Replicas share work by these.  [default: 12]",
)
def command(
    config: str | None, kafka: str | None, cluster: str | None, replicas: int | None, partitions: int | None
) -> None:
    """Create the cluster's Kafka topics.

    It is safe to repeat. A topic that exists is checked and never changed: if it would give wrong results, the
    command says what to set and exits with 1.
    """
    settings = command_settings(config, {"kafka.brokers": kafka, "cluster": cluster})
    statuses = transport_for(settings, "topics").create_topics(replicas, partitions)
    for status in statuses:
        verb = "created" if status.created else "exists "
        if status.partitions:
            click.echo(f"{verb} {status.name} (partitions: {status.partitions}, replicas: {status.replicas})")
        for advice in status.advice:
            click.echo(f"Warning: {status.name}: {advice}", err=True)
    if problems := [f"{status.name}: {problem}" for status in statuses for problem in status.problems]:
        raise click.ClickException("\n  ".join(["existing topics differ from what nodetide needs:", *problems]))
