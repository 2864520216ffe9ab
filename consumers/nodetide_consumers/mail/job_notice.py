"""Slurm's notice about a job, and the report that is added to it when the job has ended."""

import io
import logging
import re
import time
from collections.abc import Mapping, Sequence

from rich.console import Console

from nodetide_consumers.client.api import ApiClient, NotFound
from nodetide_consumers.mail.spool import WaitingMail
from nodetide_consumers.notify.smtp import Mail, Mailer, addresses_in, mail_id
from nodetide_consumers.terminal.job import print_job
from nodetide_consumers.wording import printable
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import ACTIVE_STATES
from nodetide_schemas.settings import Settings
from nodetide_schemas.state import ClusterSummary, JobDetail

log = logging.getLogger(__name__)

_JOB = re.compile(r"slurm (?:array (?:summary|task) )?job_id=([0-9]+(?:_[0-9]+)?)", re.IGNORECASE)
# The job's name comes before the event, and may itself hold any of these words.
_LAST_EVENT = re.compile(r".* (Began|Ended|Failed|Requeued|Reached|Stage|Invalid)", re.DOTALL)
_SERVER_RESTARTS_WITHIN_S = 20.0
_WIDTH = 78


def notice(
    cluster: str, subject: str, recipients: Sequence[str], environment: Mapping[str, str], mailer: Mailer
) -> WaitingMail:
    """Take what slurmctld gives its MailProg."""
    given = addresses_in(",".join(recipients))
    to = [address for each in given for address in ([each] if "@" in each else mailer.addresses_of(each))]
    if not to:
        raise NodetideError(f"{', '.join(recipients)!r} is not an address")
    job, told = _JOB.match(subject), _LAST_EVENT.match(subject)
    has_ended = environment.get("SLURM_JOB_MAIL_TYPE", told[1] if told else None) in ("Ended", "Failed")
    name = mail_id(cluster, subject, to, environment.get("SLURM_JOB_RESTARTS"), time.gmtime()[:3])
    return WaitingMail(
        mail=Mail(name, to, printable(subject), f"{printable(subject)}\n"),
        since=time.time(),
        job=(job[1] if job else environment.get("SLURM_JOB_ID")) if has_ended else None,
        owner=environment.get("SLURM_JOB_USER"),
    )


def with_report(settings: Settings, mailer: Mailer, waiting: WaitingMail) -> Mail | None:
    """Return None while the job's data may yet come. Whatever else is in the way, the plain notice goes."""
    if waiting.job is None:
        return waiting.mail
    waited = abs(time.time() - waiting.since)
    is_due = waited >= settings.mail.wait
    try:
        with ApiClient(settings) as client:
            report = _report(client, waiting.job, waiting.owner, is_due)
    except Exception as error:
        if not is_due and waited < _SERVER_RESTARTS_WITHIN_S:
            return None
        log.warning("job %s gets the plain notice: %s", waiting.job, error)
        return waiting.mail
    if report is None:
        return waiting.mail if is_due else None
    return waiting.mail._replace(body=report + mailer.link("jobs", waiting.job))


def _report(client: ApiClient, job: str, owner: str | None, is_due: bool) -> str | None:
    cluster = client.cluster()
    try:
        detail = client.job(job, all_tasks=False)
    except NotFound:
        if cluster.viewer is not None:
            raise NodetideError(f"{cluster.viewer} may not see it: add that account to serve.admins") from None
        return None
    # Until the poller has seen this job, its id may lead to an earlier job of another user.
    if detail.review is None or owner not in (None, detail.job.user) or not _has_ended(detail):
        return None
    if not is_due and _awaits_accounting(detail, cluster):
        return None
    has_plots = cluster.has_history and detail.job.start and not detail.tasks
    text = io.StringIO()
    console = Console(file=text, width=_WIDTH, color_system=None, highlight=False)
    print_job(detail, detail.review, client.job_history(detail.job.id) if has_plots else None, cluster.now, console)
    return text.getvalue()


def _has_ended(detail: JobDetail) -> bool:
    states = (detail.review and detail.review.task_states) or [detail.job.state]
    return {"pending", *ACTIVE_STATES}.isdisjoint(states)


def _awaits_accounting(detail: JobDetail, cluster: ClusterSummary) -> bool:
    if not (cluster.has_history and cluster.scheduler and "accounting" in cluster.scheduler.sources):
        return False
    return not detail.runs or any(run.source == "snapshot" for run in detail.runs[-max(1, len(detail.tasks)) :])
