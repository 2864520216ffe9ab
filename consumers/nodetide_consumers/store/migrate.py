"""Brings a database's tables to this release's version."""

import secrets
from importlib.resources import files
from typing import NamedTuple

from nodetide_consumers.store.database import Database, StoreUnavailable
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms

MIGRATIONS = ("001_tables.sql",)
"""Version N is what the first N of these make."""


class StoreIdentity(NamedTuple):
    version: int
    id: str
    created: int


def read_identity(db: Database) -> StoreIdentity | None:
    """Return what the store says of itself, or None if the database holds no store. Refuse a newer one."""
    if not db.columns("nodetide_store"):
        return None
    identity = StoreIdentity(*db.query("SELECT version, id, created FROM nodetide_store")[0])
    if identity.version > len(MIGRATIONS):
        raise NodetideError(
            f"the store's tables have version {identity.version}, and this release knows {len(MIGRATIONS)}:"
            " upgrade nodetide"
        )
    return identity


def require_current(db: Database) -> StoreIdentity:
    with db.snapshot():
        identity = read_identity(db)
    if identity is None:
        raise StoreUnavailable("the database holds no history yet: run `nodetide sink` on it first")
    if identity.version < len(MIGRATIONS):
        raise StoreUnavailable(f"the store's tables have version {identity.version}: `nodetide sink` upgrades them")
    return identity


def read_script(name: str) -> str:
    return files(__package__).joinpath("migrations", name).read_text()


def migrate(db: Database) -> StoreIdentity:
    with db.transaction():
        db.lock("migrate")
        found = read_identity(db)
        identity = found or StoreIdentity(0, secrets.token_hex(6), now_ms())
        for name in MIGRATIONS[identity.version :]:
            db.run_migration(read_script(name))
        if found is None:
            db.insert("nodetide_store", StoreIdentity._fields, [identity])
        if identity.version < len(MIGRATIONS):
            db.execute("UPDATE nodetide_store SET version = ?", (len(MIGRATIONS),))
    return identity._replace(version=len(MIGRATIONS))
