"""How far the store has got in each partition of the stream.

A position moves in the transaction that writes its messages' rows. So a backup, or a replica, always says truly how
much it holds, which a consumer group's offsets cannot.
"""

from collections.abc import Mapping
from typing import NamedTuple

from nodetide_consumers.store.database import Database
from nodetide_runtime.transport import Partition
from nodetide_schemas.errors import NodetideError


class StorePosition(NamedTuple):
    topic_id: str
    """Offsets mean nothing in another topic of the same name."""
    next_offset: int
    """The rows of every message before this one are stored."""
    resume_offset: int
    """Where a new reader must start. It stays at half a snapshot, or at a rejected message that is not set aside."""
    appended: int
    """When the broker appended the last message that was read, or 0."""

    def is_past(self, other: "StorePosition | None") -> bool:
        return other is None or self.next_offset > other.next_offset or self.resume_offset > other.resume_offset


Positions = Mapping[Partition, StorePosition]


class Progress(NamedTuple):
    """What a write does to the positions."""

    known: Positions
    """What the writer has seen the store hold. The write fails if the store now holds less."""
    reached: Positions


class StoreWentBack(NodetideError):
    """The store is not as the sink left it, so the sink must look again at where to read. Nothing was written."""


class StoreDeleted(StoreWentBack):
    """Its tables are gone."""


_KEYS = ("cluster", "topic", "partition_number")
_FORWARD = ", ".join(
    f"{name} = CASE WHEN excluded.{name} > sink_positions.{name} THEN excluded.{name} ELSE sink_positions.{name} END"
    for name in ("next_offset", "resume_offset")
)
# A sink that has lost a partition may still be writing its last batch. That must not move the position back.
_ONLY_FORWARD = (
    f"ON CONFLICT ({', '.join(_KEYS)}) DO UPDATE SET {_FORWARD}, appended = excluded.appended"
    " WHERE sink_positions.topic_id = excluded.topic_id"
)


def read_positions(db: Database, cluster: str) -> dict[Partition, StorePosition]:
    sql = f"SELECT topic, partition_number, {', '.join(StorePosition._fields)} FROM sink_positions WHERE cluster = ?"
    return {row[:2]: StorePosition(*row[2:]) for row in db.query(sql, (cluster,))}


def check_not_behind(stored: Positions, known: Positions) -> None:
    for (topic, number), was in known.items():
        now = stored.get((topic, number), was._replace(next_offset=0))
        if now.topic_id != was.topic_id:
            raise StoreWentBack(f"the store now follows another topic named {topic}")
        if now.next_offset < was.next_offset:
            offsets = f"from offset {was.next_offset:,} of {topic}[{number}] to {now.next_offset:,}"
            raise StoreWentBack(f"the store has gone back {offsets}, as after a restore or a failover")


def advance(db: Database, cluster: str, progress: Progress) -> None:
    check_not_behind(read_positions(db, cluster), progress.known)
    if _insert(db, cluster, progress.reached, _ONLY_FORWARD) < len(progress.reached):
        raise StoreWentBack("the store now follows another topic of the same name")


def follow_topics(
    db: Database, cluster: str, topic_ids: Mapping[str, str], inherited: Mapping[Partition, int]
) -> dict[Partition, StorePosition]:
    """Forget the positions in topics that have been made anew, and return them.

    A store that has no position at all takes the `inherited` offsets as its own.
    """
    db.lock(f"positions {cluster}")
    stored = read_positions(db, cluster)
    if not stored:
        first = {key: StorePosition(topic_ids[key[0]], offset, offset, 0) for key, offset in inherited.items()}
        _insert(db, cluster, first, _ONLY_FORWARD)
    gone = {key: at for key, at in stored.items() if topic_ids.get(key[0], at.topic_id) != at.topic_id}
    for key in sorted(gone):
        db.execute(
            "DELETE FROM sink_positions WHERE cluster = ? AND topic = ? AND partition_number = ?", (cluster, *key)
        )
    return gone


def _insert(db: Database, cluster: str, positions: Positions, on_conflict: str) -> int:
    # Every sink locks the rows in the same order, so that two never deadlock.
    rows = [(cluster, *partition, *positions[partition]) for partition in sorted(positions)]
    return db.insert("sink_positions", (*_KEYS, *StorePosition._fields), rows, on_conflict)
