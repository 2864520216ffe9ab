"""Whether two agents report under one node name, as cn1.rack1 and cn1.rack2 do by default."""

from nodetide_schemas.sample import Sample

# A first sample comes at once and later ones on the interval's grid, so `seq` overstates an agent's age a little.
_MARGIN_INTERVALS = 2


def was_running_at(sample: Sample, taken: int, moment: int) -> bool:
    """Whether the agent that took `sample` had started before `moment`, at which another took a sample.

    A restarted agent starts after the last sample of the old one, so this holds only for two that run side by side.
    """
    return not sample.prior_boot and taken - (sample.seq - _MARGIN_INTERVALS) * sample.interval * 1000 < moment <= taken


def describe_clash(one: Sample, other: Sample) -> str:
    """Name the two senders, as in `cn1.rack1 and cn1.rack2`."""
    hosts = sorted({(sample.uname and sample.uname.nodename) or "" for sample in (one, other)})
    if not all(hosts):
        return "two agents"
    return " and ".join(hosts) if len(hosts) > 1 else f"two agents on hosts that are named {hosts[0]}"
