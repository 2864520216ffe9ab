"""Iterates over one topic, alone or in a consumer group."""

import time
from collections.abc import Generator
from contextlib import closing

from nodetide_runtime.transport import Cause, ErrorLog, Message, Transport, TransportError
from nodetide_schemas.topics import Topic, group_id

_ANSWER_WITHIN_S = 10.0
_POLL_S = 0.1
_COMMIT_EVERY_S = 1.0


def read_topic(
    transport: Transport, topic: Topic, *, since: int | None, group: str | None = None, follow: bool = False
) -> Generator[Message, None, None]:
    """Yield what was appended from `since` on, or from now. A group resumes where it stopped instead.

    In a group, a message counts as done when the next is asked for, so one whose handling raised comes again.
    """
    log_error = ErrorLog()

    def on_error(error: TransportError) -> None:
        if error.cause is Cause.DENIED:
            raise error
        log_error(error)

    own_group = group or group_id(transport.cluster, "client")
    with transport.reader(own_group, patience=_ANSWER_WITHIN_S, on_error=on_error) as reader:
        partitions = reader.partitions(topic)  # a group would wait for ever for a topic that does not exist
        if group is None:
            spans = {partition: reader.span_since(partition, since) for partition in partitions}
            if not follow:
                yield from reader.read_spans(spans)
                return
            reader.start(spans)
            while True:
                yield from reader.read(_POLL_S)

    with closing(transport.group_reader(group, [topic], since=since, on_error=on_error)) as member:
        next_commit = 0.0
        while follow or not member.caught_up:
            # One at a time, so that a slow handler does not keep the member away from its group for long.
            for message in member.read(_POLL_S, 1):
                yield message
                member.mark_done({(message.topic, message.partition): message.offset + 1})
            if time.monotonic() >= next_commit:
                next_commit = time.monotonic() + _COMMIT_EVERY_S
                member.commit()
