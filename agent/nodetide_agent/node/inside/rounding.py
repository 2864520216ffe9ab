"""Numbers as short as they can be in JSON, since a look is most of what a job adds to a sample."""


def short(value: float, places: int) -> float:
    """Round, and give a whole number without its `.0`."""
    rounded = round(value, places)
    return int(rounded) if rounded == int(rounded) else rounded
