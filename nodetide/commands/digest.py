"""`nodetide digest`: a week's waste, by mail."""

import time
from functools import partial

import click

from nodetide._options import (
    cluster_option,
    command_settings,
    config_option,
    read_settings,
    server_option,
    store_option,
)
from nodetide._past import open_past
from nodetide_consumers.client.past import ServedPast
from nodetide_consumers.mail.digest import Digest
from nodetide_consumers.mail.sender import open_spool, send_in_the_background, send_now
from nodetide_consumers.mail.spool import WaitingMail
from nodetide_consumers.notify.smtp import as_preview
from nodetide_consumers.terminal.output import as_json
from nodetide_consumers.wording import counted
from nodetide_schemas.errors import NodetideError


@click.command("digest")
@config_option
@server_option
@store_option
@cluster_option
@click.option("--since", metavar="DATE", help="The period's start.  [default: last week's Monday]")
@click.option("--until", metavar="DATE", help="Its end.  [default: this week's Monday, or with --since, now]")
@click.option("--user", help="Only this user's digest.")
@click.option("--preview", "--dry-run", "preview", is_flag=True, help="Print the mails, and send nothing.")
@click.option("--json", "wants_json", is_flag=True, help="Print them as JSON, and send nothing.")
def command(
    config: str | None,
    server: str | None,
    store: str | None,
    cluster: str | None,
    since: str | None,
    until: str | None,
    user: str | None,
    preview: bool,
    wants_json: bool,
) -> None:
    """Mail each user who wasted much a summary of it, and administrators one of the whole cluster.

    Nobody gets the digest of the same days twice, so it is safe to run again.
    """
    flags = {"server": server, "store": store, "cluster": cluster}
    settings = command_settings(config, flags)
    with open_past(settings, store, server) as past:
        name = past.client.cluster().cluster if isinstance(past, ServedPast) else settings.cluster
        mails = list(Digest(past, settings, name, since, until).mails(user))
    if wants_json:
        click.echo(as_json([mail._asdict() for mail in mails]))
    elif not mails:
        click.echo("Nobody wasted enough in that period for a digest.", err=True)
    elif preview:
        click.echo(f"\n{'-' * 78}\n".join(map(as_preview, mails)))
    else:
        try:
            spool = open_spool(settings)
            new = sum(spool.add(WaitingMail(mail=mail, since=time.time(), only_once=True)) for mail in mails)
            problem = send_now(spool, settings)
        except OSError as error:
            raise NodetideError(f"cannot use {error.filename}: {error.strerror}; set mail.spool") from None
        if left := len(spool):
            send_in_the_background(spool, partial(read_settings, config, flags))
        if problem:
            raise NodetideError(f"{problem}. {counted(left, 'mail')} will be sent from {spool.folder} when it is back")
        click.echo(
            f"{counted(new, 'digest')} {'queued' if left else 'sent'}; {len(mails) - new:,} had been sent before."
        )
