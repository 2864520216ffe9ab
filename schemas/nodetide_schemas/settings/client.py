from nodetide_schemas.settings.section import Section


class ClientSettings(Section, frozen=True):
    """How `top`, `job` and the Python client reach `serve`."""
