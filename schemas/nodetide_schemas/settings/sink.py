from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section

_Days = Annotated[float, Meta(gt=0, le=100_000)]


class SinkSettings(Section, frozen=True):
    """The sink, and how long history is kept. Runs, their measured summaries and findings are kept for ever."""

    raw_days: _Days = 7.0
    """Days for which every sample is kept."""
    rollup_days: _Days = 400.0
    """Days for which roll-ups, node states and users' allocations are kept."""
    archive_days: _Days | None = None
    """Days for which a Parquet archive keeps samples. When unset, it keeps them for ever."""
    archive_flush_s: Annotated[float, Meta(ge=1, le=21_600)] = 3600.0
    """The longest that a sample waits to be written to a Parquet archive. A shorter wait makes more, smaller files."""
    max_rejected_share: Annotated[float, Meta(ge=0, le=1)] = 0.5
    """A sink stops, rather than drain its topics, once it rejects more than this share of its last 1,000 messages."""
    monster: bool = False
    """Fill MonSTer's tables in the PostgreSQL database, in place of nodetide's own."""
    bi_table: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]{1,48}$(?!\n)")] = "job_table"
    """The table that a `mysql://` sink fills."""
    bi_time_zone: str | None = None
    """The zone of that table's times, such as `Asia/Shanghai`. The default is this machine's."""
    password_file: str | None = None
    """A file that holds the database's password, for every command that opens it."""
