"""Reaching Kafka from a command that runs once, and so must fail with the cause rather than keep trying."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from nodetide_runtime.transport.kafka.config import client_config, explain_error, is_refusal, new_client
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

ClientT = TypeVar("ClientT", AdminClient, Consumer)

TIMEOUT_S = 15.0
_FIRST_TRY_S = 1.0


def connect(
    kind: Callable[[dict[str, Any]], ClientT], settings: Settings, role: str, overrides: dict[str, Any] | None = None
) -> tuple[ClientT, Any]:
    """Return a client that has reached Kafka, and the cluster's metadata."""
    errors: list[KafkaError] = []
    client = new_client(kind, client_config(settings.kafka, role, {**(overrides or {}), "error_cb": errors.append}))
    deadline = time.monotonic() + TIMEOUT_S
    patience = _FIRST_TRY_S
    while True:
        try:
            return client, client.list_topics(timeout=patience)
        except KafkaException as failure:
            # The call only says that it timed out. The reason comes through the callback.
            client.poll(0)
            refusal = next(filter(is_refusal, errors), None)
            patience = min(2 * patience, deadline - time.monotonic())
            if refusal is not None or patience <= 0:
                cause = refusal or next(iter(errors), failure.args[0])
                raise NodetideError(explain_error(cause, settings.kafka.brokers or "")) from None


@contextlib.contextmanager
def explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise NodetideError(explain_error(error.args[0], settings.kafka.brokers or "")) from None
