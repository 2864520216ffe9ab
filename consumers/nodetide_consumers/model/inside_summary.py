"""Adds up the looks inside a job on one node, in bounded space and in any order."""

from collections.abc import Iterable
from heapq import nlargest

from msgspec.structs import replace

from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.inside_signs import Signs, signs_of
from nodetide_schemas.inside import Inside, InsideSummary, Phase, ProgramSeen, StepSeen
from nodetide_schemas.limits import MAX_STEPS_OF_A_RUN

MOST_PROGRAMS = 8
_MOST_PHASES = 12
_LONGEST_S = 1e9


def summarise(looks: Iterable[tuple[int, Inside]], earlier: Iterable[InsideSummary] = ()) -> InsideSummary:
    """Each look comes with the time at which it was taken."""
    tally = _Tally()
    for summary in earlier:
        tally.add_summary(summary)
    for taken, look in looks:
        tally.add_look(taken, look)
    return tally.summary()


def most_used(programs: Iterable[ProgramSeen]) -> list[ProgramSeen]:
    return nlargest(MOST_PROGRAMS, programs, key=lambda program: (program.cpu_s, program.mem_peak))


class _Tally:
    def __init__(self) -> None:
        self._seconds = 0.0
        self._phases: dict[Signs, Phase] = {}
        self._steps: dict[str, StepSeen] = {}
        self._programs: dict[str, ProgramSeen] = {}

    def add_summary(self, summary: InsideSummary) -> None:
        self._seconds += summary.seconds
        for phase in summary.phases:
            self._add_phase(phase.seconds, phase.last_taken, phase.look)
        for step in summary.steps:
            self._add_step(replace(step))
        for program in summary.programs:
            self._add_program(program.name, program.cpu_s, program.mem_peak, program.procs_peak)

    def add_look(self, taken: int, look: Inside) -> None:
        seconds = min(look.seconds or 0.0, _LONGEST_S)
        if seconds:
            self._seconds += seconds
            self._add_phase(seconds, taken, look)
        for step in look.steps:
            start = max(0, taken - 1000 * (step.age or 0))
            self._add_step(StepSeen(name=step.name, start=start, last_taken=taken, cpu_s=step.cpu_s, mem_peak=step.mem))
        for program in look.programs:
            cpu_s = min(program.cpus_used or 0, 1e6) * seconds
            self._add_program(program.name, cpu_s, program.mem or 0, program.procs)

    def summary(self) -> InsideSummary:
        phases = nlargest(_MOST_PHASES, self._phases.values(), key=lambda phase: phase.seconds)
        for phase in phases:
            phase.look = replace(phase.look, steps=phase.look.steps[:1], programs=phase.look.programs[:1])
        steps = nlargest(MAX_STEPS_OF_A_RUN, self._steps.values(), key=lambda step: step.last_taken - step.start)
        programs = most_used(self._programs.values())
        return InsideSummary(seconds=round(self._seconds, 1), phases=phases, steps=steps, programs=programs)

    def _add_phase(self, seconds: float, taken: int, look: Inside) -> None:
        signs = signs_of(look)
        if (phase := self._phases.get(signs)) is None:
            self._phases[signs] = Phase(seconds=seconds, last_taken=taken, look=look)
            return
        phase.seconds = round(phase.seconds + seconds, 1)
        if taken >= phase.last_taken:
            phase.last_taken, phase.look = taken, look

    def _add_step(self, step: StepSeen) -> None:
        known = self._steps.setdefault(step.name, step)
        known.start, known.last_taken = min(known.start, step.start), max(known.last_taken, step.last_taken)
        known.cpu_s, known.mem_peak = highest((known.cpu_s, step.cpu_s)), highest((known.mem_peak, step.mem_peak))

    def _add_program(self, name: str, cpu_s: float, mem: int, procs: int) -> None:
        known = self._programs.get(name) or self._programs.setdefault(name, ProgramSeen(name=name))
        known.cpu_s = round(known.cpu_s + cpu_s, 1)
        known.mem_peak, known.procs_peak = max(known.mem_peak, mem), max(known.procs_peak, procs)
