"""Turns the counters of a changing set of devices into one total and its rate."""

from collections.abc import Mapping

from nodetide_schemas.sample import Traffic

Counters = tuple[int, int, int]
"""Bytes read, bytes written and errors."""


class TrafficMeter:
    """Totals never fall, and a device that appears, goes or is reset never makes a spike."""

    def __init__(self, *, counts_errors: bool = False) -> None:
        self._counts_errors = counts_errors
        self._devices: Mapping[bytes, Counters] = {}
        self._totals: Counters = (0, 0, 0)
        self._time: float | None = None

    def update(self, devices: Mapping[bytes, Counters], now: float) -> Traffic:
        read = write = errors = 0
        rate_is_known = True
        for name, counters in devices.items():
            before = (0, 0, 0) if self._time is None else self._devices.get(name, counters)
            if counters[0] < before[0] or counters[1] < before[1]:
                rate_is_known = False
                continue
            read += counters[0] - before[0]
            write += counters[1] - before[1]
            errors += max(counters[2] - before[2], 0)
        totals = self._totals = (self._totals[0] + read, self._totals[1] + write, self._totals[2] + errors)
        if min(totals) < 0 or max(totals) >= 2**63:
            self._totals, self._time = (0, 0, 0), None
            raise ValueError("a counter is out of range")
        traffic = Traffic(read=totals[0], write=totals[1], errors=totals[2] if self._counts_errors else None)
        if rate_is_known and self._time is not None and now > self._time:
            traffic.read_rate = round(read / (now - self._time))
            traffic.write_rate = round(write / (now - self._time))
        self._devices, self._time = devices, now
        return traffic
