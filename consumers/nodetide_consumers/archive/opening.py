"""Opens an archive by its URL. pyarrow is optional and slow to import, so it is loaded only then."""

from typing import TYPE_CHECKING

from nodetide_consumers.store import Store, open_store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

if TYPE_CHECKING:
    from nodetide_consumers.archive.archive import Archive

SCHEMES = ("parquet", "parquet+s3")


def open_archive(url: str, cluster: str) -> "Archive":
    """Nothing is read yet."""
    try:
        from nodetide_consumers.archive.archive import Archive
    except ImportError:
        raise NodetideError("the archive needs pyarrow: pip install 'nodetide[parquet]'") from None
    return Archive(url, cluster)


def open_history(url: str | None, settings: Settings, *, read_only: bool) -> Store:
    """Open a store whose plots take the samples that it has expired from the `archive` setting."""
    archive = open_archive(settings.archive, settings.cluster) if settings.archive else None
    store = open_store(url, settings.cluster, read_only=read_only, password_file=settings.sink.password_file)
    if archive:
        from nodetide_consumers.archive.plots import ArchivedPlots

        store.archived_steps = ArchivedPlots(archive)
    return store
