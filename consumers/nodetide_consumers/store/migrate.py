"""The tables' version: upgrading them, writing only to current ones, and reading older ones as they are."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import NamedTuple

from nodetide_consumers.store.database import Database, StoreUnavailable
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms

_FOLDER = files(__package__).joinpath("migrations")
MIGRATIONS = tuple(sorted(file.name for file in _FOLDER.iterdir() if file.name.endswith(".sql")))
"""Version N is what the first N of these make."""

_LOCK = "migrate"
_ADDED_COLUMN = re.compile(r"^ALTER TABLE (\w+) ADD COLUMN (\w+) ([A-Z ]+);$", re.MULTILINE)


class StoreIdentity(NamedTuple):
    version: int
    id: str
    created: int


def current_version() -> int:
    return len(MIGRATIONS)


def read_identity(db: Database) -> StoreIdentity | None:
    """Return what the store says of itself, or None if the database holds no store. Refuse a newer one."""
    if not db.columns("nodetide_store"):
        return None
    return _identity(db)


def _identity(db: Database) -> StoreIdentity:
    rows = db.query("SELECT version, id, created FROM nodetide_store")
    if not rows:
        raise StoreUnavailable("the table nodetide_store is empty, as it is while a backup is being restored")
    identity = StoreIdentity(*rows[0])
    _refuse_newer(identity.version)
    return identity


def _refuse_newer(version: int) -> None:
    if version > current_version():
        raise NodetideError(
            f"the store's tables have version {version}, and this release knows {current_version()}: upgrade nodetide"
        )


def prepare_reading(db: Database) -> StoreIdentity:
    """Note which columns the tables still lack, so that `Database.table` can give them as unknown.

    A reader never upgrades the tables: it may lack the right to, and it would stop the older sinks that write them.
    """
    identity = read_identity(db)
    if identity is None:
        raise StoreUnavailable("the database holds no history yet: run `nodetide sink` on it first")
    lacking: dict[str, dict[str, str]] = defaultdict(dict)
    for name in MIGRATIONS[identity.version :]:
        for table, column, kind in _ADDED_COLUMN.findall(read_script(name)):
            lacking[table][column] = kind
    db.lacking_columns = dict(lacking)
    return identity


@contextmanager
def write_transaction(db: Database) -> Iterator[None]:
    """Begin a transaction in which the tables are, and stay, of this release's version."""
    with db.transaction():
        db.lock(_LOCK, shared=True)
        if (version := _identity(db).version) < current_version():
            raise StoreUnavailable(f"the store's tables are back at version {version}: start again to upgrade them")
        yield


def exclude_writers(db: Database) -> None:
    """Wait for every `write_transaction` to end, and keep new ones out until this transaction has."""
    db.lock(_LOCK)


def read_script(name: str) -> str:
    return _FOLDER.joinpath(name).read_text()


def migrate(db: Database) -> StoreIdentity:
    with db.transaction():
        exclude_writers(db)
        found = read_identity(db)
        identity = found or StoreIdentity(0, secrets.token_hex(6), now_ms())
        for name in MIGRATIONS[identity.version :]:
            db.run_migration(read_script(name))
        if found is None:
            db.insert("nodetide_store", StoreIdentity._fields, [tuple(identity)])
        if identity.version < current_version():
            db.execute("UPDATE nodetide_store SET version = ?", (current_version(),))
    return identity._replace(version=current_version())
