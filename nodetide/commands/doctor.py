"""`nodetide doctor`: why is there no data?"""

import logging
from collections.abc import Collection, Iterator

import click
from msgspec.structs import replace

from nodetide._doctor.broker import check_broker
from nodetide._doctor.check import Check
from nodetide._doctor.node import check_node, check_spool
from nodetide._doctor.readers import check_server, check_store
from nodetide._doctor.scheduler import check_scheduler
from nodetide._doctor.traffic import check_samples, check_snapshots
from nodetide._options import cluster_option, config_option, kafka_option, read_settings, server_option, store_option
from nodetide_consumers.wording import printable
from nodetide_runtime.secrets import redact
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError

_ROLES = ("agent", "poll", "serve", "detect", "sink")
_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "failed": "red"}


@click.command("doctor")
@click.argument("roles", nargs=-1, type=click.Choice(_ROLES))
@config_option
@kafka_option
@cluster_option
@store_option
@server_option
@click.option("--json", "as_json", is_flag=True, help="Print each check as a line of JSON.")
def command(roles: tuple[str, ...], config: str | None, kafka: str | None, as_json: bool, **flags: str | None) -> None:
    """Say why there is no data, and how to fix it. The exit status is 1 if a check fails.

    Run it as the user, and with the settings, of the role in question. Name roles to check only what they need.
    """
    logging.disable()  # the checks say the same, with the fix
    failed = False
    for found in _checks(roles, config, {"kafka.brokers": kafka, **flags}):
        check = replace(found, found=redact(found.found))
        failed |= check.status == "failed"
        click.echo(encode(check) if as_json else _describe(check))
    if failed:
        raise SystemExit(1)


def _checks(named: Collection[str], config: str | None, flags: dict[str, str | None]) -> Iterator[Check]:
    try:
        settings = read_settings(config, flags)
    except NodetideError as error:
        yield Check("settings", "failed", str(error), "Correct it; docs/settings.md lists every setting.")
        return
    yield Check("settings", "ok", f"they are valid, for cluster {settings.cluster}")
    roles = set(named or _ROLES)
    has_kafka = True
    for check in check_broker(settings):
        has_kafka &= check.status != "failed"
        yield check
    if "agent" in roles:
        yield from check_node(settings)
        yield from check_spool(settings)
    if "poll" in roles:
        yield from check_scheduler(settings)
    if has_kafka and roles & {"serve", "detect", "sink"}:
        yield from check_samples(settings)
        yield from check_snapshots(settings)
    if roles & {"serve", "sink"}:
        yield from check_store(settings, with_lag=has_kafka and "sink" in roles)
    if "serve" in roles:
        yield from check_server(settings, expected="serve" in named)


def _describe(check: Check) -> str:
    line = f"{click.style(f'{check.status:8}', fg=_COLOURS[check.status])} {check.name:12} {printable(check.found)}"
    return f"{line}\n{'':21} Fix: {printable(check.fix)}" if check.fix else line
