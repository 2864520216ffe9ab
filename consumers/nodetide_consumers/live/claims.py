"""Which agent's samples stand for which of the scheduler's nodes. No sample is decoded to tell."""

from collections.abc import Iterable

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.model.joined import Reading
from nodetide_consumers.model.node_names import short_name
from nodetide_schemas.scheduler import Node

Claim = tuple[Reading | None, Node | None]


def claims(readings: Iterable[Reading], schedule: Schedule | None, now: int) -> dict[str, Claim]:
    """Return the nodes of these readings, by the scheduler's name or else the agent's."""
    found: dict[str, Claim] = {}
    for reading in readings:
        scheduled = schedule.node_for(reading.host) if schedule else None
        name = scheduled.name if scheduled else reading.host
        # Two agents may match one of the scheduler's nodes, as after a change of host name.
        if name in found and (rival := found[name][0]):
            loser, winner = sorted(
                (rival, reading), key=lambda each: (each.is_current(now), each.host == name, each.host)
            )
            renamed = short_name(loser.host) == winner.host
            if loser.is_current(now) and not renamed:  # cn1.a and cn1.b are two machines
                found[loser.host] = loser, None
            found[name] = winner, scheduled
        else:
            found[name] = reading, scheduled
    return found
