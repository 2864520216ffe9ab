"""Creates a Kafka user for each of nodetide's roles, with the least ACLs that the role needs.

Run it with the Python that nodetide is installed in, as a Kafka administrator. It is safe to repeat.
"""

import os
import secrets
from pathlib import Path
from typing import NamedTuple

import click
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from nodetide._options import settings_with_rules
from nodetide_runtime.secrets import read_secret
from nodetide_runtime.settings import load_settings
from nodetide_runtime.transport.kafka.admin import connect_admin
from nodetide_runtime.transport.kafka.errors import translated
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import (
    ALL_TOPICS,
    FINDINGS,
    JOBS,
    MAILED,
    REJECTED,
    SAMPLES,
    SCHEDULER,
    SILENCES,
    STATE,
    Topic,
    group_id,
)


class Needs(NamedTuple):
    reads: tuple[Topic, ...] = ()
    writes: tuple[Topic, ...] = ()
    group: str | None = None
    """The role may use the consumer groups whose names start with this one's."""
    creates: tuple[Topic, ...] = ()


ROLES = {
    "agent": Needs(writes=(SAMPLES,)),
    "poll": Needs(writes=(SCHEDULER, JOBS)),
    "serve": Needs(
        reads=(SAMPLES, SCHEDULER, STATE, FINDINGS, SILENCES), writes=(STATE, SILENCES, REJECTED), group="serve"
    ),
    "detect": Needs(
        reads=(SAMPLES, SCHEDULER, FINDINGS, SILENCES, MAILED), writes=(FINDINGS, MAILED, REJECTED), group="detect"
    ),
    "sink": Needs(reads=(SAMPLES, SCHEDULER, JOBS, FINDINGS), writes=(REJECTED,), group="sink"),
    "reader": Needs(reads=(SAMPLES, SCHEDULER, JOBS, STATE, FINDINGS), group="client"),
    "operator": Needs(
        reads=ALL_TOPICS, writes=(SAMPLES, SCHEDULER, JOBS, REJECTED), group="client", creates=ALL_TOPICS
    ),
}


def acls(cluster: str, user: str, needs: Needs) -> list[AclBinding]:
    def allow(kind: ResourceType, name: str, pattern: ResourcePatternType, operation: AclOperation) -> AclBinding:
        return AclBinding(kind, name, pattern, f"User:{user}", "*", operation, AclPermissionType.ALLOW)

    operations = {
        AclOperation.READ: needs.reads,
        AclOperation.WRITE: needs.writes,
        AclOperation.CREATE: needs.creates,
        AclOperation.DESCRIBE_CONFIGS: needs.creates,
    }
    bindings = [
        allow(ResourceType.TOPIC, topic.name(cluster), ResourcePatternType.LITERAL, operation)
        for operation, topics in operations.items()
        for topic in topics
    ]
    if needs.group:
        groups = group_id(cluster, needs.group)
        bindings.append(allow(ResourceType.GROUP, groups, ResourcePatternType.PREFIXED, AclOperation.READ))
    return bindings


def password_in(path: Path) -> str:
    """Return the file's password. If there is no file, make one that only its owner can read."""
    if not path.exists():
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_urlsafe(32) + "\n")
    return read_secret("password", None, str(path)) or ""


def create_users(settings: Settings, folder: Path) -> None:
    admin, _ = connect_admin(settings, "admin")
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for role, needs in ROLES.items():
        user = f"{settings.cluster}-{role}"
        path = folder / f"{user}.password"
        credential = UserScramCredentialUpsertion(user, scram, password_in(path).encode())
        with translated(settings.kafka.brokers or ""):
            admin.alter_user_scram_credentials([credential])[user].result()
            for future in admin.create_acls(acls(settings.cluster, user, needs)).values():
                future.result()
        click.echo(f"{user}: password in {path}")


@click.command(help=__doc__)
@click.option("--config", metavar="FILE", help="nodetide settings with the administrator's credentials.")
@click.option("--cluster", metavar="NAME", help="The cluster's name.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(config: str | None, cluster: str | None, folder: Path) -> None:
    try:
        create_users(load_settings(config, os.environ, {"cluster": cluster}, extended=settings_with_rules), folder)
    except (NodetideError, OSError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
