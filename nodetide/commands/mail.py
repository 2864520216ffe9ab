"""`nodetide mail`: Slurm's MailProg."""

import os
import shutil
from functools import partial

import click

from nodetide._options import command_settings, config_option, read_settings, server_option
from nodetide_consumers.mail.job_notice import notice, with_report
from nodetide_consumers.mail.sender import open_spool, send_in_the_background, send_now, send_without_a_spool
from nodetide_consumers.notify.smtp import Mailer, as_preview
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

# slurmctld gives its MailProg no PATH.
_SYSTEM_PATH = "/usr/bin:/bin"


@click.command("mail")
@click.argument("recipients", metavar="ADDRESS...", nargs=-1)
@config_option
@server_option
@click.option("-s", "--subject", help="Slurm's notice, which names the job and the event.")
@click.option("--preview", is_flag=True, help="Print the mail as it would be now, and send nothing.")
@click.option("--flush", is_flag=True, help="Only send what waits in the spool, as after a reboot.")
def command(
    recipients: tuple[str, ...], config: str | None, server: str | None, subject: str | None, preview: bool, flush: bool
) -> None:
    """Send one of Slurm's notices. That of a job's end gets the job's report, once its data is in.

    It returns at once, and a process in the background does the sending. Set MailProg to the path of `nodetide-mail`.
    """
    flags = {"server": server}
    if flush:
        _flush(command_settings(config, flags))
        return
    if subject is None or not recipients:
        raise click.UsageError("give -s SUBJECT and an address, as slurmctld does")
    try:
        settings = command_settings(config, flags)
        mailer = Mailer(settings.mail)
    except NodetideError as error:
        if preview or not (system_mail := shutil.which("mail", path=os.environ.get("PATH", _SYSTEM_PATH))):
            raise
        click.echo(f"{error}; sending the plain notice with {system_mail}", err=True)
        os.execv(system_mail, ["mail", "-s", subject, "--", *recipients])
    waiting = notice(settings.cluster, subject, recipients, os.environ, mailer)
    if preview:
        waiting.since = 0
        click.echo(as_preview(with_report(settings, mailer, waiting) or waiting.mail))
        return
    try:
        spool = open_spool(settings)
        spool.add(waiting)
    except OSError as error:
        click.echo(
            f"cannot use {error.filename}: {error.strerror}. Set mail.spool, or a reboot may lose mail", err=True
        )
        send_without_a_spool(waiting, settings)
    else:
        send_in_the_background(spool, partial(read_settings, config, flags))


def _flush(settings: Settings) -> None:
    try:
        spool = open_spool(settings)
        problem = send_now(spool, settings)
    except OSError as error:
        raise NodetideError(f"cannot use {error.filename}: {error.strerror}") from None
    if problem:
        raise NodetideError(problem)
    click.echo(f"Mails that still wait: {len(spool):,}")
