from nodetide_schemas.settings.section import Section


class DetectSettings(Section, frozen=True):
    """Findings and where they are sent."""
