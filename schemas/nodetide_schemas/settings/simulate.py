from nodetide_schemas.settings.section import Section


class SimulateSettings(Section, frozen=True):
    """The made-up fleet."""

    nodes: int = 100
    """Nodes in the fleet."""
