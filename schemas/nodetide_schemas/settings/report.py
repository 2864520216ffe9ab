from nodetide_schemas.settings.section import Section


class ReportSettings(Section, frozen=True):
    """Usage reports and their prices."""
