from nodetide_schemas.settings.section import Section


class NodeSettings(Section, frozen=True):
    """What the agent reads on its node."""

    root: str = "/"
    """The folder that holds `proc` and `sys`."""
