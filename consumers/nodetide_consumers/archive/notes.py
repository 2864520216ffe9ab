"""What sinks note in an archive: how far they have read, and whom it has forgotten.

Each note is the name of an empty file. So one listing reads them all, and no writer can overwrite another's.
"""

from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from nodetide_consumers.archive.archive import Archive
from nodetide_consumers.store.database import Row
from nodetide_consumers.store.forgetting import Forgotten
from nodetide_consumers.store.positions import Positions, StorePosition
from nodetide_runtime.transport import Partition


def _read(archive: Archive, kind: str, fields: int) -> dict[str, list[str]]:
    found = {file.name: file.base_name.split(",") for file in archive.folder.entries(f"{archive.notes}/{kind}")}
    return {name: [*map(unquote, values)] for name, values in found.items() if len(values) == fields}


def _write(archive: Archive, kind: str, values: Iterable[object]) -> None:
    archive.folder.create(f"{archive.notes}/{kind}/{','.join(quote(str(each), safe='') for each in values)}", b"")


def _position_notes(archive: Archive) -> list[tuple[str, Partition, StorePosition]]:
    notes = [
        (name, (topic, int(number)), StorePosition(topic_id, *map(int, numbers)))
        for name, (topic, number, topic_id, *numbers) in _read(archive, "positions", 6).items()
    ]
    return sorted(notes, key=lambda note: note[2][1:])


def read_positions(archive: Archive, topic_ids: Mapping[str, str]) -> Positions:
    """A sink that has not yet noticed a new topic may still note positions in the old one, and those do not count."""
    return {key: at for _, key, at in _position_notes(archive) if at.topic_id == topic_ids.get(key[0])}


def move_positions(archive: Archive, topic_ids: Mapping[str, str], reached: Positions) -> Positions:
    """A position only moves forward. Return them all."""
    for partition, at in reached.items():
        _write(archive, "positions", (*partition, *at))
    notes = [(name, key, at) for name, key, at in _position_notes(archive) if at.topic_id == topic_ids.get(key[0])]
    furthest = {partition: at for _, partition, at in notes}
    for name, partition, at in notes:
        if partition in reached and at != furthest[partition]:
            archive.folder.delete(name)
    return furthest


def drop_other_topics(archive: Archive, topic_ids: Mapping[str, str]) -> Positions:
    """Forget the positions in topics that have been made anew, and return them."""
    gone = {}
    for name, partition, at in _position_notes(archive):
        if topic_ids.get(partition[0], at.topic_id) != at.topic_id:
            archive.folder.delete(name)
            gone[partition] = at
    return gone


def read_forgotten(archive: Archive) -> Forgotten:
    rows = [(digest, alias, int(until)) for digest, alias, until in _read(archive, "forgotten", 3).values()]
    return Forgotten(archive.cluster, sorted(rows, key=lambda row: row[2]))


def note_forgotten(archive: Archive, rows: Iterable[Row]) -> None:
    """Take rows of `forgotten_users`."""
    for _, *values in rows:
        _write(archive, "forgotten", values)
