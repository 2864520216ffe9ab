"""How messages travel: through Kafka, or through the local log of `nodetide up`. No role knows which."""

from nodetide_runtime.transport.base import TopicStatus, Transport
from nodetide_runtime.transport.errors import Cause, ErrorLog, TransportError
from nodetide_runtime.transport.producing import Outbox, Producer, Receipt
from nodetide_runtime.transport.reading import GroupReader, Message, Partition, Position, Reader
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

__all__ = [
    "Cause", "ErrorLog", "GroupReader", "Message", "Outbox", "Partition", "Position", "Producer", "Reader", "Receipt",
    "TopicStatus", "Transport", "TransportError", "has_transport", "transport_for",
]  # fmt: skip


def has_transport(settings: Settings) -> bool:
    return bool(settings.kafka.brokers or settings.local_log.file)


def transport_for(settings: Settings, role: str) -> Transport:
    """Check the settings, without connecting. Only the chosen transport is imported, which keeps the agent small."""
    if settings.kafka.brokers and settings.kafka.brokers.strip(", "):
        from nodetide_runtime.transport.kafka.transport import KafkaTransport

        return KafkaTransport(settings, role)
    if settings.local_log.file:
        from nodetide_runtime.transport.local.transport import LocalTransport

        return LocalTransport(settings)
    raise NodetideError("no Kafka broker is set: give --kafka HOST:PORT, or start `nodetide up` first")
