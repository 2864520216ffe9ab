"""What the newest messages say about the agents and the poller."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from nodetide._doctor.check import UPGRADE_FOR_NEW_OUTPUT, Check
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.model.name_clash import describe_clash
from nodetide_consumers.model.timing import taken_at
from nodetide_consumers.wording import duration
from nodetide_runtime.transport import Cause, Message, TransportError, transport_for
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.limits import MAX_SNAPSHOT_PARTS
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS, Sample
from nodetide_schemas.scheduler import SnapshotPart
from nodetide_schemas.settings import Settings
from nodetide_schemas.snapshot_parts import too_many_parts
from nodetide_schemas.topics import SAMPLES, SCHEDULER, Topic, group_id

MessageT = TypeVar("MessageT", Sample, SnapshotPart)

_SAMPLES_PER_PARTITION = 1000
_WRONG_CLOCK_S = 30.0
_SET_THE_CLOCK = "Start chrony or another NTP client there."


def check_samples(settings: Settings) -> Iterator[Check]:
    try:
        read, junk = _newest(settings, SAMPLES, Sample, _SAMPLES_PER_PARTITION)
    except TransportError as error:
        yield _cannot_read("samples", error)
        return
    if junk:
        fix = "`nodetide rejected` lists them. If they are of a newer version, upgrade the consumers."
        yield Check(
            "samples", "warning" if read else "failed", f"{len(junk)} recent messages are unreadable: {junk[-1]}", fix
        )
    start = f"Start `nodetide agent --cluster {settings.cluster}` on the nodes, or run `nodetide doctor agent` on one."
    latest = {sample.node: (taken, sample) for taken, sample in read}
    if not latest:
        if not junk:
            yield Check("samples", "failed", f"no agent has published to cluster {settings.cluster}", start)
        return
    now = now_ms()
    current = [pair for pair in latest.values() if now - pair[0] < CURRENT_FOR_INTERVALS * pair[1].interval * 1000]
    age = (now - read[-1][0]) / 1000
    if not current:
        found = f"the newest sample is {duration(age)} old, unless this machine's clock is ahead"
        yield Check("samples", "failed", found, start)
        return
    yield Check("samples", "ok", f"nodes publishing: {len(current)}")
    yield _check_clocks(current, age)
    if clashes := _name_clashes(read, now):
        fix = "Give each machine the name that the scheduler has for it, with agent.node, or stop the second agent."
        yield Check("names", "failed", f"more than one agent reports as {_some(clashes)}", fix)
    if on_memory := [sample.node for _, sample in current if sample.delivery and sample.delivery.in_memory]:
        fix = "Run `nodetide doctor agent` there."
        yield Check("spools", "warning", f"the spool has no disk to use on {_some(on_memory)}", fix)


def _name_clashes(read: list[tuple[int, Sample]], now: int) -> list[str]:
    state = ClusterState()
    for taken, sample in read:
        state.add_sample(replace(sample, age=0.0), taken)
    return [
        f"{node} ({describe_clash(reading.sample, reading.rival.sample)})"
        for node, reading in state.view(now).readings.items()
        if reading.rival is not None and reading.rival.is_current(now)
    ]


def _check_clocks(current: list[tuple[int, Sample]], newest_age: float) -> Check:
    if newest_age < -_WRONG_CLOCK_S:
        found = f"this machine's clock is {duration(-newest_age)} behind the broker's"
        return Check("clock", "warning", found, _SET_THE_CLOCK)
    skews = {sample.node: (sample.ts - taken) / 1000 for taken, sample in current}
    wrong = [
        f"{node} ({duration(abs(skew))} {'ahead' if skew > 0 else 'behind'})"
        for node, skew in skews.items()
        if abs(skew) > _WRONG_CLOCK_S
    ]
    if wrong:
        return Check("clock", "warning", f"the clock differs from the broker's on {_some(wrong)}", _SET_THE_CLOCK)
    return Check("clock", "ok", f"the nodes are within {max(map(abs, skews.values())):.1f} s of the broker")


def check_snapshots(settings: Settings) -> Iterator[Check]:
    try:
        read, _ = _newest(settings, SCHEDULER, SnapshotPart, 1)
    except TransportError as error:
        yield _cannot_read("poller", error)
        return
    start = "Start `nodetide poll` on one host that has the scheduler's commands."
    if not read:
        yield Check("poller", "warning", "no poller has published, so queues and allocations are unknown", start)
        return
    taken, part = read[-1]
    age = max(0, now_ms() - taken) / 1000
    errors = [f"{name}: {status.error}" for name, status in part.content.sources.items() if status.error]
    losses = [f"{name}: {status.loss}" for name, status in part.content.sources.items() if status.loss]
    if age > CURRENT_FOR_INTERVALS * part.content.interval:
        yield Check("poller", "failed", f"the newest snapshot is {duration(age)} old", start)
    elif part.parts > MAX_SNAPSHOT_PARTS:
        yield Check("poller", "failed", too_many_parts(part), "Look at what `nodetide poll` reads, or who else writes.")
    elif errors:
        yield Check("poller", "warning", f"it cannot read {errors[0]}", "Run `nodetide doctor poll` on its host.")
    elif losses:
        yield Check("poller", "warning", f"it cannot read all of {losses[0]}", UPGRADE_FOR_NEW_OUTPUT)
    else:
        yield Check("poller", "ok", f"it read {part.content.scheduler} {duration(age)} ago")


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + (f" and {len(ordered) - 5} more" if len(ordered) > 5 else "")


def _cannot_read(name: str, error: TransportError) -> Check:
    if error.cause is Cause.DENIED:
        return Check(name, "skipped", "this user's ACLs do not let it look")
    return Check(name, "failed", str(error), "Check that every broker's advertised address works here.")


def _newest(
    settings: Settings, topic: Topic, kind: type[MessageT], per_partition: int
) -> tuple[list[tuple[int, MessageT]], list[str]]:
    """Return the last messages with the times that they were taken, oldest first, and why any were unreadable."""
    decoder = MessageDecoder(kind, settings.cluster)
    read, junk = [], []
    for message in _tail(settings, topic, per_partition):
        try:
            content = decoder.decode(message.value)
        except UnreadableMessage as error:
            junk.append(str(error))
        else:
            read.append((taken_at(content, message.appended), content))
    return sorted(read, key=lambda pair: pair[0]), junk


def _tail(settings: Settings, topic: Topic, per_partition: int) -> Iterator[Message]:
    def raise_if_denied(error: TransportError) -> None:
        if error.cause is Cause.DENIED:
            raise error

    transport = transport_for(settings, "doctor")
    with transport.reader(group_id(settings.cluster, "client"), on_error=raise_if_denied) as reader:
        yield from reader.read_spans({each: reader.span(each)[-per_partition:] for each in reader.partitions(topic)})
