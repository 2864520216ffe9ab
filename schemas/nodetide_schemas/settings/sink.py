from nodetide_schemas.settings.section import Section


class SinkSettings(Section, frozen=True):
    """The sink, and how long history is kept."""
