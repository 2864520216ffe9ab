from nodetide_schemas.settings.section import Section


class SchedulersSettings(Section, frozen=True):
    """Where the poller finds the schedulers other than Slurm."""

    accounting_log: str | None = None
    """The accounting log of Grid Engine or LSF, or the folder of PBS's. The default is where the scheduler's own
    configuration puts it."""
