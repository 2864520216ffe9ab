"""`nodetide sink`: store history in a database."""

import click

from nodetide._options import cluster_option, command_settings, config_option, kafka_option, stop_on_signals
from nodetide_consumers.sinks.run import run_sink


@click.command("sink")
@click.argument("url", required=False)
@click.option("--monster", is_flag=True, help="Fill MonSTer's tables in PostgreSQL, in place of nodetide's own.")
@kafka_option
@cluster_option
@config_option
def command(url: str | None, monster: bool, kafka: str | None, cluster: str | None, config: str | None) -> None:
    """Store history in a database.

    \b
    URL, which defaults to the `store` setting, is one of:
      sqlite:///FILE                 history in one file
      postgresql://USER@HOST/NAME    history; run several sinks to share the work
      mysql://USER@HOST/NAME         one table of finished jobs, for BI tools
      parquet:///DIR                 the archive: samples and finished runs at full detail
      parquet+s3://BUCKET/PREFIX     the same in an object store
      otlp+http://HOST:PORT/PATH     OpenTelemetry metrics; also otlp+https://
    """
    flags = {"store": url, "sink.monster": monster or None, "kafka.brokers": kafka, "cluster": cluster}
    run_sink(command_settings(config, flags), stop_on_signals())
