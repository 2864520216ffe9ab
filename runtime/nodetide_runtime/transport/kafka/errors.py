"""librdkafka's errors, in words that name the cause and the cure."""

import contextlib
import re
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException

from nodetide_runtime.secrets import redact
from nodetide_runtime.transport.errors import Cause, TransportError

# Under TLS 1.3 a certificate is refused after the handshake, so librdkafka takes that for a network error.
_CERTIFICATE_ALERT = re.compile(r"alert [a-z ]*(certificate|unknown ca)")


def translate(error: KafkaError, brokers: str) -> TransportError:
    cause, words = _judge(error)
    cause = Cause.DISCONNECTED if error.fatal() else cause
    return TransportError(redact(f"Kafka at {brokers} {words} ({error.str()})"), cause)


@contextlib.contextmanager
def translated(brokers: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        raise translate(failure.args[0], brokers) from None


def _judge(error: KafkaError) -> tuple[Cause, str]:
    name = error.name()
    if "AUTHENTICATION" in name:
        return Cause.REFUSED, "refused the user name or password"
    if "AUTHORIZATION" in name:
        return Cause.DENIED, "denied access: check this role's ACLs"
    if _CERTIFICATE_ALERT.search(error.str()):
        return Cause.REFUSED, "refused this client's certificate: check kafka.cert_file, its dates and who signed it"
    if name == "_SSL":
        return Cause.REFUSED, "failed the TLS handshake: check the certificates and kafka.ca_file"
    if "UNKNOWN_TOPIC" in name:
        return Cause.NO_TOPIC, "lacks this cluster's topics: run `nodetide topics`"
    if name == "_ALL_BROKERS_DOWN":
        # A broker that expects TLS or SASL just hangs up on a client that offers neither.
        return Cause.DISCONNECTED, "cannot be reached: check that it is running, and whether it needs TLS or a password"
    if name in ("_TIMED_OUT", "_MSG_TIMED_OUT", "_QUEUE_FULL"):
        return Cause.SLOW, "cannot be reached"
    if name in ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"):
        return Cause.TOO_LARGE, "refused a message as too large"
    return Cause.OTHER, "cannot be reached" if name in ("_TRANSPORT", "_RESOLVE") else "reported an error"
