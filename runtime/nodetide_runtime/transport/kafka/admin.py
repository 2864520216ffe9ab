"""Kafka's admin API."""

import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from nodetide_runtime.transport.errors import Cause
from nodetide_runtime.transport.kafka.config import client_config, new_client
from nodetide_runtime.transport.kafka.errors import translate
from nodetide_schemas.settings import Settings

TIMEOUT_S = 15.0
_FIRST_TRY_S = 1.0


def connect_admin(settings: Settings, role: str) -> tuple[AdminClient, Any]:
    """Return a client that has reached Kafka, and the cluster's metadata.

    It is for a command that runs once, and so must fail with the cause rather than keep trying.
    """
    errors: list[KafkaError] = []
    client = new_client(AdminClient, {**client_config(settings.kafka, role), "error_cb": errors.append})
    deadline = time.monotonic() + TIMEOUT_S
    patience = _FIRST_TRY_S
    while True:
        try:
            return client, client.list_topics(timeout=patience)
        except KafkaException as failure:
            # The call only says that it timed out. The reason comes through the callback.
            client.poll(0)
            reasons = [translate(error, settings.kafka.brokers or "") for error in (*errors, failure.args[0])]
        refusal = next((reason for reason in reasons if reason.cause in (Cause.REFUSED, Cause.DENIED)), None)
        patience = min(2 * patience, deadline - time.monotonic())
        if refusal is not None or patience <= 0:
            raise refusal or reasons[0]


class TopicIds:
    """Asks for topics' ids, which a consumer's own metadata does not give."""

    def __init__(self, brokers: str, consumer_config: Mapping[str, Any]) -> None:
        self._brokers = brokers
        # The consumer beside it reports the same failures.
        self._client = new_client(AdminClient, {**consumer_config, "error_cb": lambda _: None, "log_level": 0})

    def of(self, names: list[str], patience: float) -> dict[str, str]:
        ids = {}
        self._client.poll(0)  # or its log lines and errors would pile up
        for name, future in self._client.describe_topics(TopicCollection(names), request_timeout=patience).items():
            try:
                ids[name] = str(future.result().topic_id)
            except KafkaException as failure:
                error = translate(failure.args[0], self._brokers)
                if error.cause not in (Cause.NO_TOPIC, Cause.DENIED):
                    raise error from None
        return ids
