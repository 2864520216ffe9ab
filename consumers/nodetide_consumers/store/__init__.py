"""History in SQLite or PostgreSQL, with the same tables and behaviour in both."""

from nodetide_consumers.store.database import Database, DataRefused, StoreUnavailable
from nodetide_consumers.store.sqlite import SqliteDatabase
from nodetide_consumers.store.store import Store
from nodetide_runtime.secrets import read_secret, redact
from nodetide_schemas.errors import NodetideError

__all__ = ["DataRefused", "Store", "StoreUnavailable", "open_database", "open_store", "url_scheme"]


def open_store(url: str | None, cluster: str, *, read_only: bool = False, password_file: str | None = None) -> Store:
    """Open a cluster's history. Unless `read_only`, create or upgrade its tables."""
    return _store_on(open_database(url, read_only=read_only, password_file=password_file), cluster, as_it_is=read_only)


def open_again(store: Store, url: str | None, password_file: str | None) -> Store:
    """Open a second connection for writing. It creates nothing, so it cannot get in the way of a restore."""
    return _store_on(open_database(url, password_file=password_file), store.cluster, as_it_is=True)


def _store_on(db: Database, cluster: str, *, as_it_is: bool) -> Store:
    try:
        return Store(db, cluster, read_only=as_it_is)
    except BaseException:
        db.close()
        raise


def open_database(url: str | None, *, read_only: bool = False, password_file: str | None = None) -> Database:
    if not url:
        raise NodetideError("no store is set: give sqlite:///FILE or postgresql://..., or run `nodetide up` first")
    if url_scheme(url) == "sqlite":
        return SqliteDatabase(url, read_only)
    if url_scheme(url) not in ("postgresql", "postgres"):
        raise NodetideError(f"{redact(url)} is not a store's URL: write sqlite:///FILE or postgresql://USER@HOST/NAME")
    try:
        from nodetide_consumers.store.postgres import PostgresDatabase
    except ImportError:
        raise NodetideError("PostgreSQL needs its driver: pip install 'nodetide[postgres]'") from None
    return PostgresDatabase(url, read_only, read_secret("sink.password", None, password_file))


def url_scheme(url: str) -> str:
    return url.partition("://")[0].lower()
