"""The librdkafka configuration that every role starts from."""

import logging
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaException

from nodetide_runtime.secrets import read_secret, redact, remember_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.kafka import KafkaSettings

log = logging.getLogger("nodetide.kafka")

ClientT = TypeVar("ClientT")

_SECRET_PROPERTY = re.compile(r"password|secret|passphrase|key\.pem|oauthbearer\.config")


def client_config(kafka: KafkaSettings, role: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return what any client needs. The user's own properties win over the role's `overrides`."""
    if not kafka.brokers:
        raise NodetideError("no Kafka broker is set: give --kafka HOST:PORT")
    for name, value in kafka.properties.items():
        if _SECRET_PROPERTY.search(name):
            remember_secret(str(value))
    return {
        "bootstrap.servers": kafka.brokers,
        "client.id": f"nodetide-{role}",
        "logger": log,
        # Failures arrive through error_cb too, where repeats are held back.
        "log_level": 2,
        # A topic made by accident would have one partition and the nodes' clocks.
        "allow.auto.create.topics": False,
        **_security(kafka),
        **(overrides or {}),
        **kafka.properties,
    }


def producer_config(kafka: KafkaSettings, role: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    defaults = {
        "partitioner": "murmur2_random",  # as Java clients do it
        "compression.type": "lz4",
        "enable.idempotence": True,
    }
    return client_config(kafka, role, {**defaults, **(overrides or {})})


def consumer_config(
    kafka: KafkaSettings, role: str, group: str, overrides: dict[str, Any] | None = None
) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "group.id": group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "earliest",  # also where to go on when a partition has been cut or made anew
        "group.protocol": "classic",  # it works with every broker
    }
    if kafka.properties.get("group.protocol", defaults["group.protocol"]) == "classic":
        defaults |= {"partition.assignment.strategy": "cooperative-sticky", "session.timeout.ms": 20_000}
    return client_config(kafka, role, {**defaults, **(overrides or {})})


def new_client(kind: Callable[[dict[str, Any]], ClientT], config: dict[str, Any]) -> ClientT:
    """Make a Producer, Consumer or AdminClient. A bad property or certificate file becomes an error that says so."""
    try:
        return kind(config)
    except KafkaException as error:
        raise NodetideError(redact(f"the Kafka settings cannot be used: {error.args[0].str()}")) from None


def _security(kafka: KafkaSettings) -> dict[str, str]:
    tls = bool(kafka.tls or kafka.ca_file or kafka.cert_file)
    for setting in ("ca_file", "cert_file", "key_file"):
        _check_readable(setting, getattr(kafka, setting))
    password = read_secret("kafka.password", kafka.password, kafka.password_file)
    if kafka.username and not password:
        raise NodetideError("kafka.username is set without a password: set kafka.password_file")
    if password and not kafka.username:
        raise NodetideError("a Kafka password is set without a user: set kafka.username")
    config = {
        "security.protocol": ("sasl_" if kafka.username else "") + ("ssl" if tls else "plaintext"),
        "ssl.ca.location": kafka.ca_file,
        "ssl.certificate.location": kafka.cert_file,
        "ssl.key.location": kafka.key_file or kafka.cert_file,
        "sasl.mechanism": kafka.sasl_mechanism if kafka.username else None,
        "sasl.username": kafka.username,
        "sasl.password": password,
    }
    return {name: value for name, value in config.items() if value}


def _check_readable(setting: str, path: str | None) -> None:
    """OpenSSL's own error names neither the file nor the cause."""
    if path:
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            raise NodetideError(f"cannot read kafka.{setting} {path}: {error.strerror}") from None
