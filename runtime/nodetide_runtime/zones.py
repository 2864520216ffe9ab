"""Time zones by name."""

from datetime import tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nodetide_schemas.errors import NodetideError


def find_zone(name: str | None, setting: str = "") -> tzinfo | None:
    """Return None, which stands for this machine's zone, if there is no name. `setting` names it in errors."""
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        what = f"{setting} {name!r}".lstrip()
        raise NodetideError(f"{what} is not a time zone: give a name such as UTC or Europe/Oslo") from None
