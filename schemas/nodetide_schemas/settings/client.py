from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section


class ClientSettings(Section, frozen=True):
    """How `top`, `job` and the Python client reach `serve`."""

    token: str | None = None
    """The bearer token that `serve` asks for. Give it in the environment, or use `token_file`."""
    token_file: str | None = None
    """A file that holds that token."""
    ca_file: str | None = None
    """The authority that signed the server's certificate, if the system does not trust it."""
    timeout: Annotated[float, Meta(gt=0)] = 30.0
    """Seconds to wait for an answer."""
