"""Questions that only a partition's leader can answer."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaException

AnswerT = TypeVar("AnswerT")

_PATIENCE_S = 10.0


def ask_leader(question: Callable[..., AnswerT], *arguments: Any) -> AnswerT:
    """Ask again while the partition is between leaders, as it is when new and while a broker restarts."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return question(*arguments)
        except KafkaException as failure:
            if "LEADER" not in failure.args[0].name() or time.monotonic() > deadline:
                raise
        time.sleep(0.2)
