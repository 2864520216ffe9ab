"""How much of each resource a run used, or the tasks of an array together."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from nodetide_consumers.model.arithmetic import ratio, total
from nodetide_consumers.model.run_use import RunUse
from nodetide_consumers.wording import amount, counted, duration, percent, size
from nodetide_schemas.review import Efficiency

_Value = Callable[[RunUse], float | None]
_CPUS_USED, _CPUS_HELD = attrgetter("cpus_used"), attrgetter("cpus_alloc")
_PEAK_SOURCES = {
    "samples": "at its sampled peak",
    "kernel": "at its peak, by the kernel",
    "accounting": "at its peak, by accounting",
}


def efficiencies(runs: Sequence[RunUse], mean_cpus: tuple[float, float] | None, are_some: bool) -> list[Efficiency]:
    """Judge runs that have started. What was neither held nor measured is left out.

    With `are_some`, they are only some of an array's tasks, but include its largest. `mean_cpus` is then that of all.
    """
    some = f" (in {len(runs):,} of its tasks)" if are_some else ""
    cpu = _cpu(*mean_cpus, "") if mean_cpus else _cpu(*_means(runs, _CPUS_USED, _CPUS_HELD), some)
    found = [cpu, _memory(runs), _gpu(runs, some), _time(runs)]
    return [efficiency for efficiency in found if efficiency is not None]


def efficiencies_side_by_side(runs: Sequence[RunUse]) -> list[Efficiency]:
    """Judge the components of a heterogeneous job, whose resources add up."""

    def summed(value: _Value) -> float | None:
        values = [value(run) for run in runs]
        return None if None in values else total(values)

    gpus, mem, peak = (
        total(run.gpus_alloc for run in runs),
        summed(attrgetter("mem_alloc")),
        summed(attrgetter("mem_peak")),
    )
    gpus_used = summed(lambda run: run.gpus_used if run.gpus_alloc else 0)
    found = [_cpu(summed(_CPUS_USED), summed(_CPUS_HELD), "")]
    if mem:
        text = f"{size(mem)}, use not measured" if peak is None else f"{size(peak)} of {size(mem)} at their peaks"
        found.append(Efficiency(resource="memory", share=ratio(peak, mem), text=text))
    if gpus:
        found.append(Efficiency(resource="gpu", share=ratio(gpus_used, gpus), text=_in_words(gpus_used, gpus, "GPU")))
    found.append(_time([max(runs, key=attrgetter("elapsed"))]))
    return [efficiency for efficiency in found if efficiency is not None]


def _means(runs: Sequence[RunUse], used: _Value, held: _Value) -> tuple[float | None, float | None]:
    """Return the mean used and held, over the runs that were measured. A run counts for as long as it ran."""
    known = [run for run in runs if used(run) is not None and run.elapsed]
    if not known:
        return None, held(runs[-1])
    elapsed = sum(run.elapsed for run in known)
    mean_used, mean_held = (sum((value(run) or 0) * run.elapsed for run in known) / elapsed for value in (used, held))
    return mean_used, mean_held if all(map(held, known)) else None


def _in_words(used: float | None, held: float | None, noun: str, when: str = "on average") -> str:
    if used is None:
        return f"{counted(held or 0, noun)}, use not measured"
    return f"{amount(used)} of {counted(held, noun)} {when}" if held else f"{counted(used, noun)} {when}"


def _cpu(used: float | None, held: float | None, note: str) -> Efficiency | None:
    if used is None and not held:
        return None
    return Efficiency(resource="cpu", share=ratio(used, held), text=_in_words(used, held, "CPU") + note)


def _gpu(runs: Sequence[RunUse], note: str) -> Efficiency | None:
    used, held = _means(runs, lambda run: run.gpus_used, lambda run: run.gpus_alloc)
    when = "on average" if any(run.samples for run in runs) else "now"
    text = _in_words(used, held, "GPU", when) + note + (_gpu_detail(runs[0], held) if len(runs) == 1 and held else "")
    return Efficiency(resource="gpu", share=ratio(used, held), text=text) if held else None


def _gpu_detail(run: RunUse, held: float) -> str:
    """Utilisation says only that some kernel ran. These say how much of the card it used."""
    units = {"SMs": "gpus_sm_active", "tensor cores": "gpus_tensor_active", "memory bandwidth": "gpus_mem_active"}
    active = {unit: total(getattr(node, field) for node in run.nodes) for unit, field in units.items()}
    details = [f"{unit} {percent(value / held)}" for unit, value in active.items() if value is not None]
    if joules := total(node.gpu_energy_j for node in run.nodes):
        details.append(f"{joules / 3.6e6:,.2f} kWh")
    return f"; {', '.join(details)}" if details and run.is_whole else ""


def _peak(run: RunUse) -> tuple[float, str] | None:
    """Return the run's peak memory, and what says so."""
    if (peak := run.peak) is None:
        return None
    if run.ran_out_of_memory:
        return peak.size, "when it was killed"
    return peak.size, "now" if peak.source == "samples" and not run.samples else _PEAK_SOURCES[peak.source]


def _memory(runs: Sequence[RunUse]) -> Efficiency | None:
    peaks = [(*peak, run.mem_alloc) for run in runs if (peak := _peak(run))]
    if not peaks:
        held = runs[-1].mem_alloc
        return Efficiency(resource="memory", text=f"{size(held)}, use not measured") if held else None
    used, source, held = max(peaks, key=lambda peak: peak[0])
    of, task = f" of {size(held)}" if held else "", " (largest task)" if len(runs) > 1 else ""
    return Efficiency(resource="memory", share=ratio(used, held), text=f"{size(used)}{of} {source}{task}")


def _time(runs: Sequence[RunUse]) -> Efficiency | None:
    longest = max(runs, key=lambda run: run.elapsed)
    if not (limit := longest.job.time_limit):
        return None
    text = f"{duration(longest.elapsed)} of {duration(limit)}" + (" (longest task)" if len(runs) > 1 else "")
    return Efficiency(resource="time", share=longest.elapsed / limit, text=text)
