"""The librdkafka configuration that every role starts from."""

import logging
import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from nodetide_runtime.secrets import read_secret, redact, remember_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.kafka import KafkaSettings

log = logging.getLogger("nodetide.kafka")

ClientT = TypeVar("ClientT")

_SECRET_PROPERTY = re.compile(r"password|secret|passphrase|key\.pem|oauthbearer\.config")
_REPEAT_AFTER_S = 60.0


def client_config(kafka: KafkaSettings, role: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return what any client needs. The user's own properties win over the role's `overrides`."""
    if not kafka.brokers or not kafka.brokers.strip(", "):
        raise NodetideError("no Kafka broker is set: give --kafka HOST:PORT, or start `nodetide up` first")
    for name, value in kafka.properties.items():
        if _SECRET_PROPERTY.search(name):
            remember_secret(str(value))
    return {
        "bootstrap.servers": kafka.brokers,
        "client.id": f"nodetide-{role}",
        "logger": log,
        # Failures arrive through error_cb too, where repeats are held back.
        "log_level": 2,
        "error_cb": ErrorReporter(kafka.brokers),
        **_security(kafka),
        **(overrides or {}),
        **kafka.properties,
    }


def producer_config(kafka: KafkaSettings, role: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    defaults = {
        "partitioner": "murmur2_random",  # as Java clients do it
        "compression.type": "lz4",
        "enable.idempotence": True,
        # A topic made by accident would have one partition and the nodes' clocks.
        "allow.auto.create.topics": kafka.embedded,
    }
    return client_config(kafka, role, {**defaults, **(overrides or {})})


def consumer_config(
    kafka: KafkaSettings, role: str, group: str, overrides: dict[str, Any] | None = None
) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "group.id": group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "earliest",
        "allow.auto.create.topics": kafka.embedded,
        # The classic protocol works with every broker, but takes 44 s to rejoin on the embedded one.
        "group.protocol": "consumer" if kafka.embedded else "classic",
    }
    if kafka.properties.get("group.protocol", defaults["group.protocol"]) == "classic":
        defaults |= {"partition.assignment.strategy": "cooperative-sticky", "session.timeout.ms": 20_000}
    return client_config(kafka, role, {**defaults, **(overrides or {})})


def new_client(kind: Callable[[dict[str, Any]], ClientT], config: dict[str, Any]) -> ClientT:
    """Make a Producer, Consumer or AdminClient. A bad property or certificate file becomes an error that says so."""
    from confluent_kafka import KafkaException  # commands that only read settings need not load librdkafka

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


class ErrorReporter:
    """Logs each kind of client error at most once a minute, with the brokers' address."""

    def __init__(self, brokers: str) -> None:
        self._brokers = brokers
        self._logged_at: dict[int, float] = {}

    def __call__(self, error: Any) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(error.code(), -_REPEAT_AFTER_S) >= _REPEAT_AFTER_S:
            self._logged_at[error.code()] = now
            log.warning("%s; still trying", explain_error(error, self._brokers))


def is_refusal(error: Any) -> bool:
    """Return whether a confluent_kafka.KafkaError is about credentials, which waiting will not cure."""
    return bool(re.search("AUTHENTICATION|AUTHORIZATION|^_SSL$", error.name())) or _refused_certificate(error)


def _refused_certificate(error: Any) -> bool:
    # Under TLS 1.3 the refusal comes after the handshake, so librdkafka takes it for a network error.
    return bool(re.search(r"alert [a-z ]*(certificate|unknown ca)", error.str()))


def explain_error(error: Any, brokers: str) -> str:
    """Put a confluent_kafka.KafkaError into words that name the cause and the cure."""
    name = error.name()
    if "AUTHENTICATION" in name:
        cause = "refused the user name or password"
    elif "AUTHORIZATION" in name:
        cause = "denied access: check this role's ACLs"
    elif _refused_certificate(error):
        cause = "refused this client's certificate: check kafka.cert_file, its dates and who signed it"
    elif name == "_SSL":
        cause = "failed the TLS handshake: check the certificates and kafka.ca_file"
    elif "UNKNOWN_TOPIC" in name:
        cause = "lacks this cluster's topics: run `nodetide topics`"
    elif name == "_ALL_BROKERS_DOWN":
        # A broker that expects TLS or SASL just hangs up on a client that offers neither.
        cause = "cannot be reached: check that it is running, and whether it needs TLS or a password"
    elif name in ("_TRANSPORT", "_RESOLVE", "_TIMED_OUT", "_MSG_TIMED_OUT"):
        cause = "cannot be reached"
    else:
        cause = "reported an error"
    return redact(f"Kafka at {brokers} {cause} ({error.str()})")
