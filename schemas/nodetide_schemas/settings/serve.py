from nodetide_schemas.settings.section import Section


class ServeSettings(Section, frozen=True):
    """The HTTP server."""

    listen: str = "127.0.0.1:8433"
    """The address to listen on."""
