"""The figures of one row of a report."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import orjson

from nodetide_consumers.model.arithmetic import highest, storable_total
from nodetide_consumers.reports.carbon import JOULES_A_KWH, CarbonFactors
from nodetide_consumers.reports.prices import Charged, Cost, Hours, PriceList
from nodetide_consumers.reports.query import RunSums, Summed

ReportRow = dict[str, str | int | float]

FIGURES = (
    "jobs", "jobs_not_started", "core_hours", "cpu_hours_used", "gpu_hours", "wait_mean_s", "wait_max_s",
    "cpu_efficiency", "mem_efficiency", "wasted_core_hours", "cost", "unpriced_hours", "jobs_left_out",
    "eligible_wait_mean_s", "eligible_wait_max_s", "mem_gib_hours", "billing_hours", "jobs_cpus_unknown",
    "jobs_gpus_unknown", "jobs_partly_priced", "uncovered_hours", "gpu_efficiency", "wasted_gpu_hours", "energy_kwh",
    "energy_coverage", "co2_kg", "wait_p50_s", "wait_p95_s", "eligible_wait_p50_s", "eligible_wait_p95_s",
)  # fmt: skip

_HOUR_S = 3600
_GIB = 2**30
_PERCENTILES = (50, 95)
_WAITS_AT_ONCE = re.compile(r"[^,].{0,65000}[^,]*")


def priced_by(prices: PriceList) -> tuple[str, ...]:
    """Return the SQL of the details that runs must have in common to be priced together.

    ReportQuery fills in `{gpus}`.
    """
    if not prices:
        return ()
    tres = "tres" if prices.has("billing_hour") else "CAST(NULL AS TEXT)"
    return "queue", "qos", "account", "{gpus}", "gpu_models", tres, "cpus IS NULL", "mem IS NULL"


def _hours(part: Summed) -> Hours:
    (gpus, models, tres, lacks_cpus, lacks_mem), sums = part.details[3:], part.sums
    gpu_hours: dict[str | None, float] | None = None if gpus is None else {}
    if sums.gpu_s:
        counts: dict[str | None, int] = orjson.loads(models or "{}")
        counts[None] = max(0, gpus - sum(counts.values()))
        gpu_hours = {model: sums.gpu_s / _HOUR_S * count / sum(counts.values()) for model, count in counts.items()}
    billing = orjson.loads(tres).get("billing", 0) if tres else None
    return Hours(
        None if lacks_cpus else (sums.core_s or 0) / _HOUR_S,
        gpu_hours,
        None if lacks_mem else (sums.byte_s or 0) / _GIB / _HOUR_S,
        None if billing is None else billing * (sums.seconds or 0) / _HOUR_S,
    )


def _added(parts: Sequence[RunSums]) -> RunSums:
    if len(parts) == 1:
        return parts[0]
    return RunSums._make(map(storable_total, zip(*parts, strict=True)))._replace(
        longest_wait_s=highest(each.longest_wait_s for each in parts),
        longest_eligible_wait_s=highest(each.longest_eligible_wait_s for each in parts),
    )


def figures(parts: Sequence[Summed], prices: PriceList, carbon: CarbonFactors) -> dict[str, float | None]:
    sums = _added([part.sums for part in parts])
    return {
        "jobs": int(sums.jobs or 0),
        "jobs_not_started": int(sums.jobs_not_started or 0),
        "core_hours": _unless_unknown(sums.core_s, sums.jobs_cpus_unknown),
        "cpu_hours_used": None if sums.cpu_s is None else _ratio(sums.cpu_s, _HOUR_S),
        "gpu_hours": _unless_unknown(sums.gpu_s or 0, sums.jobs_gpus_unknown),
        "wait_mean_s": _ratio(sums.wait_s, sums.waits),
        "wait_max_s": None if sums.longest_wait_s is None else float(sums.longest_wait_s),
        "cpu_efficiency": _ratio(sums.busy_core_s, sums.measured_core_s),
        "mem_efficiency": _ratio(sums.peak_byte_s, sums.measured_byte_s),
        "wasted_core_hours": _ratio(sums.wasted_core_s, _HOUR_S) if sums.measured_core_s else None,
        **(_costs(parts, prices) if prices else {}),
        "jobs_left_out": int(sums.jobs_left_out or 0) or None,
        "eligible_wait_mean_s": _ratio(sums.eligible_wait_s, sums.eligible_waits),
        "eligible_wait_max_s": None if sums.longest_eligible_wait_s is None else float(sums.longest_eligible_wait_s),
        "mem_gib_hours": _ratio(sums.byte_s, _GIB * _HOUR_S) if sums.byte_s else None,
        "jobs_cpus_unknown": int(sums.jobs_cpus_unknown or 0) or None,
        "jobs_gpus_unknown": int(sums.jobs_gpus_unknown or 0) or None,
        "gpu_efficiency": _ratio(sums.busy_gpu_s, sums.measured_gpu_s),
        "wasted_gpu_hours": _ratio(sums.wasted_gpu_s, _HOUR_S) if sums.measured_gpu_s else None,
        **({} if sums.energy_j is None else _energy(parts, sums, carbon)),
        **(_percentiles("wait", [part.waits for part in parts]) if sums.waits else {}),
        **(_percentiles("eligible_wait", [part.eligible_waits for part in parts]) if sums.eligible_waits else {}),
    }


def _energy(parts: Sequence[Summed], sums: RunSums, carbon: CarbonFactors) -> dict[str, float | None]:
    emitted = carbon.kilograms((part.since, part.sums.energy_j) for part in parts if part.sums.energy_j is not None)
    return {
        "energy_kwh": _ratio(sums.energy_j, JOULES_A_KWH),
        "energy_coverage": _ratio(sums.metered_core_s, sums.core_s),
        "co2_kg": None if emitted is None else _ratio(emitted, 1),
    }


def _percentiles(name: str, lists: Sequence[str | None]) -> dict[str, float | None]:
    """Each is the shortest wait that this share of the runs did not exceed."""
    counts = Counter[str]()
    for piece in (piece for text in lists for piece in _WAITS_AT_ONCE.finditer(text or "")):
        counts.update(piece[0].rstrip(",").split(","))
    waits = sorted(counts, key=int)
    ranks = list(accumulate(map(counts.__getitem__, waits)))
    return {f"{name}_p{each}_s": float(waits[bisect_left(ranks, ranks[-1] * each / 100)]) for each in _PERCENTILES}


def _costs(parts: Sequence[Summed], prices: PriceList) -> dict[str, float | None]:
    hours = [_hours(part) for part in parts]
    costs: list[Cost] = [
        prices.cost(part.since, Charged(*part.details[:3]), held) for part, held in zip(parts, hours, strict=True)
    ]
    partly = sum(int(part.sums.jobs or 0) for part, cost in zip(parts, costs, strict=True) if not cost.is_whole)
    unpriced, billing = sum(cost.unpriced_hours for cost in costs), storable_total(held.billing for held in hours)
    return {
        "cost": _ratio(sum(cost.price for cost in costs), 1),
        "unpriced_hours": _unless_unknown(unpriced * _HOUR_S, partly),
        "billing_hours": None if billing is None else _ratio(billing, 1),
        "jobs_partly_priced": partly or None,
    }


def _unless_unknown(seconds: float | None, unknown_runs: float | None) -> float | None:
    """Return hours. A sum of nothing is not given while some runs may have held any amount."""
    return None if seconds is None or (unknown_runs and not seconds) else _ratio(seconds, _HOUR_S)


def _ratio(part: float | None, whole: float | None) -> float | None:
    # Nine places keep a second of one core, and hide the noise of floating point.
    return round((part or 0) / whole, 9) if whole else None
