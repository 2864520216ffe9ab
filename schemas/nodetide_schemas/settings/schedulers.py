from nodetide_schemas.settings.section import Section


class SchedulersSettings(Section, frozen=True):
    """Where the poller finds the other schedulers."""
