"""`nodetide job`: one job, with advice."""

import contextlib

import click

from nodetide._options import command_settings, config_option, server_option
from nodetide_consumers.advice.review import review_job
from nodetide_consumers.advice.site import Site
from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.terminal.job import print_job
from nodetide_consumers.terminal.output import as_json, open_console
from nodetide_consumers.terminal.summary import staleness
from nodetide_consumers.wording import printable
from nodetide_schemas.errors import NodetideError

_PIPED_WIDTH = 100


@click.command("job")
@click.argument("job_id", metavar="ID")
@config_option
@server_option
@click.option("--json", "wants_json", is_flag=True, help="Print all that is known, as JSON.")
def command(job_id: str, config: str | None, server: str | None, wants_json: bool) -> None:
    """Show a pending, running or finished job, or a whole array, and what to ask for next time."""
    if not job_id.strip(" ."):
        raise click.UsageError("ID must be a job's id, such as 5150 or 5150_3")
    with ApiClient(command_settings(config, {"server": server})) as client:
        detail, cluster, history = client.job(job_id.strip(), all_tasks=wants_json), client.cluster(), None
        if detail.job.end is None and (warning := staleness(cluster)):
            click.echo(printable(warning), err=True)
        if wants_json:
            click.echo(as_json(detail))
            return
        if cluster.has_history and detail.job.start and not detail.tasks:
            with contextlib.suppress(NodetideError):  # the report is worth having without its plot
                history = client.job_history(detail.job.id)
    review = detail.review or review_job(detail, Site(), cluster.now)
    print_job(detail, review, history, cluster.now, open_console(piped_width=_PIPED_WIDTH))
