"""Which samples of each agent the store holds. This is what makes storing idempotent, and what finds gaps.

A sample's rows and its mark in `agent_epochs` are written in one transaction. The mark outlasts the rows, so a
sample that comes again after its rows have expired is still known, and never counts twice in a roll-up.
"""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from nodetide_consumers.store.database import Database, Row
from nodetide_schemas.codec import encode

EpochKey = tuple[str, str]

_KEYS = ("cluster", "node", "epoch")
_COLUMNS = ("first_seq", "last_seq", "missing", "awaited", "lost", "last_taken", "interval_s", "clock_seq")
_MAX_HOLES = 20_000
# This is a year of samples at one a second. A longer hole is the mark of one wild `seq`, and no loss.
_LONGEST_GAP = 2**25
_decode_holes = msgspec.json.Decoder(list[tuple[int, int]]).decode


class Gap(NamedTuple):
    """Samples that will not come: their agent has nothing left to send."""

    node: str
    epoch: str
    samples: int


@dataclass(slots=True)
class Epoch:
    """The sequence numbers received from one life of one agent."""

    first_seq: int
    """Samples before this one are older than the store, so their absence is no gap."""
    last_seq: int
    missing: list[tuple[int, int]]
    """The holes below `last_seq`, in order, each as its first and last number."""
    lost: int
    """How many of the missing have been counted as a gap."""
    last_taken: int
    interval: float
    clock_seq: int | None
    """The latest sample by which the node's clock agreed with the broker's."""

    def receive(self, seq: int) -> bool:
        """Mark a sample as stored, and return whether it is new."""
        if seq > self.last_seq:
            if seq > self.last_seq + 1:
                self.missing.append((self.last_seq + 1, seq - 1))
                del self.missing[:-_MAX_HOLES]
            self.last_seq = seq
            return True
        index = bisect_right(self.missing, seq, key=lambda hole: hole[0]) - 1
        if index < 0 or seq > self.missing[index][1]:
            return False
        first, last = self.missing[index]
        self.missing[index : index + 1] = [(a, b) for a, b in ((first, seq - 1), (seq + 1, last)) if a <= b]
        return True

    def missing_up_to(self, seq: int) -> int:
        holes = (hole for hole in self.missing if hole[1] - hole[0] < _LONGEST_GAP)
        return sum(max(0, min(last, seq) - max(first, self.first_seq) + 1) for first, last in holes)

    def give_up(self, seq: int) -> int:
        """Count what is missing up to `seq` as lost, and return how much of that is news."""
        news = max(0, self.missing_up_to(seq) - self.lost)
        self.lost += news
        return news

    def row(self) -> Row:
        if not self.missing:
            return self.first_seq, self.last_seq, "[]", 0, 0, self.last_taken, self.interval, self.clock_seq
        absent = self.missing_up_to(self.last_seq)
        lost = min(self.lost, absent)
        holes = encode(self.missing).decode()
        return self.first_seq, self.last_seq, holes, absent - lost, lost, self.last_taken, self.interval, self.clock_seq


def lock_epochs(db: Database, cluster: str, keys: Collection[EpochKey]) -> dict[EpochKey, Epoch]:
    """Return the epochs, adding those that are new. Another sink that wants one waits for this transaction."""
    epochs = _read(db, cluster, keys)
    if new := sorted(key for key in keys if key not in epochs):
        rows = [(cluster, *key, 0, -1, "[]", 0, 0, 0, 0.0, None) for key in new]
        db.insert("agent_epochs", _KEYS + _COLUMNS, rows, "ON CONFLICT DO NOTHING")
        epochs |= _read(db, cluster, new)
    return epochs


def awaited_epochs(db: Database, cluster: str) -> list[EpochKey]:
    """Return the epochs with holes that a backlog may still fill."""
    return db.query("SELECT node, epoch FROM agent_epochs WHERE cluster = ? AND awaited > 0", (cluster,))


def save_epochs(db: Database, cluster: str, epochs: dict[EpochKey, Epoch]) -> None:
    db.update("agent_epochs", _KEYS, _COLUMNS, [(cluster, *key, *epoch.row()) for key, epoch in epochs.items()])


def _read(db: Database, cluster: str, keys: Collection[EpochKey]) -> dict[EpochKey, Epoch]:
    one_of, nodes = db.one_of({node for node, _ in keys})
    _, names = db.one_of({name for _, name in keys})
    # Joining '' to the epoch keeps the planner from probing the index with every pair of node and epoch.
    rows = db.query(
        "SELECT node, epoch, first_seq, last_seq, missing, lost, last_taken, interval_s, clock_seq FROM agent_epochs"
        f" WHERE cluster = ? AND node {one_of} AND epoch || '' {one_of} ORDER BY node, epoch {db.row_lock}",
        (cluster, nodes, names),
    )
    return {
        (node, epoch): Epoch(first, last, [] if missing == "[]" else _decode_holes(missing), *rest)
        for node, epoch, first, last, missing, *rest in rows
    }
