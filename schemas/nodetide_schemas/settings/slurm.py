from nodetide_schemas.settings.section import Section


class SlurmSettings(Section, frozen=True):
    """Where the poller finds Slurm."""
