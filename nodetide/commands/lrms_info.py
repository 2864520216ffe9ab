"""`nodetide lrms-info`."""

import contextlib
import logging
from collections.abc import Iterator
from typing import IO

import click
import msgspec
import orjson
from msgspec.structs import replace

from nodetide._options import cluster_option, command_settings, config_option, kafka_option, server_option
from nodetide_agent.poller.poller import Poller
from nodetide_agent.poller.schedulers.fork.process_ids import sessions_of
from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.client.topic_reader import read_topic
from nodetide_consumers.model.job_ids import JobIndex
from nodetide_consumers.standins.lrms.describe import describe
from nodetide_consumers.standins.lrms.measured import measured_by_serve, measured_in
from nodetide_runtime.transport import has_transport, transport_for
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.lrms import LrmsOptions, Measured, options_from_query, parse_options, scheduler_named
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Job
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES

log = logging.getLogger(__name__)

_IDS_A_REQUEST = 200  # keeps the URL within what servers take


@click.command()
@click.option("--lrms", metavar="NAME", help="The batch system. The default is to detect it.")
@click.option("--queue", "queues", metavar="NAME", multiple=True, help="A queue to describe. The default is all.")
@click.option("--user", "users", metavar="NAME", multiple=True, help="A user to describe in each queue.")
@click.option("--job", "jobs", metavar="ID", multiple=True, help="A job to describe.")
@click.option("--options", "file", type=click.File("rb"), help="ARC's options as JSON, in place of the flags above.")
@config_option
@server_option
@kafka_option
@cluster_option
def command(
    lrms: str | None,
    queues: tuple[str, ...],
    users: tuple[str, ...],
    jobs: tuple[str, ...],
    file: IO[bytes] | None,
    config: str | None,
    server: str | None,
    kafka: str | None,
    cluster: str | None,
) -> None:
    """Describe the batch system as ARC's LRMSInfo does: its cluster, queues, jobs and nodes, as JSON."""
    if file and (lrms or queues or users or jobs):
        raise click.UsageError("--options cannot be given with --lrms, --queue, --user or --job")
    settings = command_settings(config, {"server": server, "kafka.brokers": kafka, "cluster": cluster})
    options = _read_options(file) if file else None
    if named := options.lrms if options else lrms:
        settings = replace(settings, poll=replace(settings.poll, scheduler=scheduler_named(named)))
    poller = Poller(settings)
    poller.backend.prepare_single_poll()
    snapshot = poller.poll()
    options = options or options_from_query(snapshot.scheduler, queues, users, jobs)
    asked = [str(job_id) for job_id in options.jobs]
    aliases = sessions_of(asked) if snapshot.scheduler == "fork" else {}
    index = JobIndex(snapshot.scheduler, snapshot.jobs)
    started = [job for job_id in asked for job in index.find(aliases.get(job_id, job_id)) if job.start and not job.end]
    result = describe(snapshot, options, _measure(settings, started) if started else {}, aliases)
    click.echo(msgspec.json.format(msgspec.json.encode(result)))


def _read_options(file: IO[bytes]) -> LrmsOptions:
    try:
        return parse_options(orjson.loads(file.read().decode("utf-8-sig")))
    except (orjson.JSONDecodeError, UnicodeDecodeError) as error:
        raise NodetideError(f"the options are not JSON in UTF-8: {error}") from None


def _measure(settings: Settings, jobs: list[Job]) -> dict[str, Measured]:
    """Ask `serve`, or else the agents' topic. With neither, the scheduler's own figures stand."""
    try:
        return _measured_by_serve(settings, jobs)
    except NodetideError as error:
        failure = error
    if has_transport(settings):
        try:
            return measured_in(_current_samples(settings), jobs)
        except NodetideError as error:
            failure = error
    if settings.server or has_transport(settings):
        log.warning("cputime and mem are the scheduler's, and not measured: %s", failure)
    return {}


def _measured_by_serve(settings: Settings, jobs: list[Job]) -> dict[str, Measured]:
    with ApiClient(settings) as api:
        served = api.cluster()
        if served.cluster != settings.cluster:
            raise NodetideError(f"the server is cluster {served.cluster}'s, and not {settings.cluster}'s")
        if served.viewer is not None and any(job.user != served.viewer for job in jobs):
            raise NodetideError(f"the server hides other users' jobs from {served.viewer}: add it to serve.admins")
        batches = (jobs[first : first + _IDS_A_REQUEST] for first in range(0, len(jobs), _IDS_A_REQUEST))
        states = [state for batch in batches for state in api.jobs(id=[job.id for job in batch])]
    return measured_by_serve(states, jobs)


def _current_samples(settings: Settings) -> Iterator[Sample]:
    decoder = MessageDecoder(Sample, settings.cluster)
    since = now_ms() - round(3000 * settings.agent.interval)
    for message in read_topic(transport_for(settings, "client"), SAMPLES, since=since):
        with contextlib.suppress(UnreadableMessage):
            sample = decoder.decode(message.value)
            if not sample.prior_boot and sample.age <= 3 * sample.interval:
                yield sample
