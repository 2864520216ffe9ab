"""A plot in one line of text."""

from collections.abc import Sequence

_LEVELS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float | None], top: float, width: int) -> str:
    """Draw from zero to `top`. Each character is the highest of the values that it stands for, or a gap."""
    width = min(width, len(values))
    characters = []
    for column in range(width):
        covered = values[column * len(values) // width : (column + 1) * len(values) // width]
        known = [value for value in covered if value is not None]
        share = min(1.0, max(known) / top) if known and top else 0.0
        characters.append(_LEVELS[round(share * (len(_LEVELS) - 1))] if known else " ")
    return "".join(characters)
