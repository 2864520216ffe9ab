"""Why a run is or was slow."""

from collections.abc import Iterator, Sequence
from functools import partial

from nodetide_consumers.advice.diagnosis_words import WORDS, Words, serial_words, wait_share
from nodetide_consumers.advice.node_looks import NodeLooks, Seen
from nodetide_consumers.model.inside_signs import cpus_at_hand, crowding, signs_of
from nodetide_consumers.model.run_use import RunUse
from nodetide_consumers.wording import counted, duration, percent
from nodetide_schemas.inside import Inside
from nodetide_schemas.review import Diagnosis

# Healthy jobs pause, load and gather results, so a cause must take up a good part of the run.
_LEAST_SHARE, _LEAST_S = 0.25, 20.0
# Unless it goes on now, and has for two looks: a job that hangs on its third day is to be told at once.
_LASTING_S = 110.0
_LONGEST_GAP_S = 90.0
_ONE_CPU = (0.5, 1.25)
_WORKING_GPUS = 0.05
_LOW_EFFICIENCY = 0.5
_MOST_NODES_NAMED = 20
_OF_ONE_NODE = ("pinned", "oversubscribed", "blocked", "swapping", "throttled", "remote_memory")


def diagnose(run: RunUse, nodes: Sequence[NodeLooks]) -> list[Diagnosis]:
    found = [diagnosis for cause in _OF_ONE_NODE if (diagnosis := _on_any_node(cause, nodes))]
    if serial := _serial_step(run, nodes):
        found.append(serial)
    # That a job does little is known only if all of its nodes are seen, and says nothing where GPUs do the work.
    if nodes and (run.is_whole or run.node_count == 1):
        found += [each for each in _of_the_whole(run, nodes) if not (serial and each.cause == "serial")]
    return sorted(found, key=lambda diagnosis: -diagnosis.evidence["seconds"])


def what_is_not_told(run: RunUse, nodes: Sequence[NodeLooks]) -> str | None:
    """Explain an empty diagnosis of a run that does not look healthy."""
    used, held = run.cpus_used, run.cpus_alloc
    if used is None or not held or used >= _LOW_EFFICIENCY * held or _has_gpus(run) or run.elapsed < _LEAST_S:
        return None
    low = f"It uses {percent(used / held)} of its CPUs on average"
    if not any(node.summary.seconds >= _LEAST_S for node in nodes):
        return f"{low}. Its threads have not been watched for long enough to say why."
    if _showing("contended", nodes):
        return f"{low}. Its threads wait for CPUs that other work has taken, so tell the administrators."
    if not any(phase.look.threads for node in nodes for phase in node.summary.phases):
        return f"{low}. Its nodes hide its threads from the agent, so nothing says why."
    return f"{low}, and its threads do not show why. It may have too little work for them, or wait in short spells."


def _shows(cause: str, cpus: float | None, look: Inside) -> bool:
    signs = signs_of(look)
    if cause == "blocked":
        return signs.activity == cause and not signs.swapping  # a wait for swap has its own cause
    return bool(getattr(signs, cause)) if cause in signs._fields else cause in (signs.activity, crowding(look, cpus))


def _matters(seen: Seen) -> bool:
    least = _LEAST_SHARE * seen.node.summary.seconds
    return seen.seconds >= max(_LEAST_S, min(least, _LASTING_S) if seen.is_now else least)


def _showing(cause: str, nodes: Sequence[NodeLooks]) -> list[Seen]:
    return [seen for node in nodes if (seen := node.seen(partial(_shows, cause, node.cpus))) and _matters(seen)]


def _on_any_node(cause: str, nodes: Sequence[NodeLooks]) -> Diagnosis | None:
    showing = _showing(cause, nodes)
    if not showing:
        return None
    worst = max(showing, key=lambda seen: (seen.is_now, seen.seconds))
    others = f" and {counted(len(showing) - 1, 'other node')}" if len(showing) > 1 else ""
    place = f" on {worst.node.name}{others}" if len(nodes) > 1 else ""
    return _diagnosis(
        cause, worst, cpus_at_hand(worst.look, worst.node.cpus) or 0, place, [seen.node.name for seen in showing]
    )


def _of_the_whole(run: RunUse, nodes: Sequence[NodeLooks]) -> Iterator[Diagnosis]:
    """Find one node that sleeps or is serial while all the others sleep, or have no process."""
    lead = max(nodes, key=lambda node: (_seconds_awake(node), node.summary.seconds))
    others = [node for node in nodes if node is not lead]
    awake_elsewhere = max((_seconds_awake(node) + _unseen_work(node, lead) for node in others), default=0.0)
    are_asleep_now = all(node.latest is None or _shows("sleeping", None, node.latest) for node in others)
    applies = {"sleeping": not _has_gpus(run) or _are_gpus_idle(run), "serial": _could_be_parallel(run)}
    for cause in filter(applies.get, applies):
        if (seen := lead.seen(partial(_shows, cause, None))) is None:
            continue
        # Nodes of one job mostly sleep at the same times, so only work elsewhere beyond the lead's own counts against.
        overlap = awake_elsewhere if cause == "serial" else 0.0
        seen = seen._replace(seconds=max(0.0, seen.seconds - overlap), is_now=seen.is_now and are_asleep_now)
        if _matters(seen):
            yield _diagnosis(cause, seen, run.cpus_alloc or 0, "", [lead.name])


def _seconds_awake(node: NodeLooks) -> float:
    asleep = node.seen(partial(_shows, "sleeping", None))
    return max(0.0, node.summary.seconds - (asleep.seconds if asleep else 0))


def _unseen_work(node: NodeLooks, lead: NodeLooks) -> float:
    """Nodes take their looks at different moments, so one that was last seen working may have gone on as long."""
    last = max(node.summary.phases, key=lambda phase: phase.last_taken, default=None)
    was_asleep = last is not None and _shows("sleeping", None, last.look)
    return 0.0 if was_asleep else min(max(0.0, lead.summary.seconds - node.summary.seconds), _LONGEST_GAP_S)


def _has_gpus(run: RunUse) -> bool:
    return bool(run.gpus_alloc or run.job.gpus or any(node.gpus_touched for node in run.nodes))


def _are_gpus_idle(run: RunUse) -> bool:
    return run.gpus_used is not None and run.gpus_used < _WORKING_GPUS


def _could_be_parallel(run: RunUse) -> bool:
    """A job that asks for one CPU may be given a whole core of two, or a whole node."""
    return not _has_gpus(run) and (run.cpus_alloc or 0) >= 2 and run.job.cpus_req != 1


def _serial_step(run: RunUse, nodes: Sequence[NodeLooks]) -> Diagnosis | None:
    """Accounting knows every step of a finished run exactly, even one that no agent saw."""
    steps = [(step, step.start, step.end) for step in run.job.steps if step.start and step.end and step.name != "batch"]
    serial = [
        (step, (end - start) / 1000)
        for step, start, end in steps
        if _ONE_CPU[0] * (end - start) <= 1000 * (step.cpu_s or 0) <= _ONE_CPU[1] * (end - start)
        and (step.tasks or 1) == 1
        # Serial steps that run side by side keep the job's CPUs busy.
        and sum(max(0, min(end, to) - max(start, since)) for _, since, to in steps) <= 1.25 * (end - start)
    ]
    seconds = sum(seconds for _, seconds in serial)
    if not _could_be_parallel(run) or run.job.steps_omitted or seconds < max(_LEAST_S, _LEAST_SHARE * run.elapsed):
        return None
    # The batch script may do parallel work of its own meanwhile.
    rest_s = max(0.0, run.elapsed - seconds)
    if (run.cpu_s or 0) > rest_s * (run.cpus_alloc or 0) + 2 * _ONE_CPU[1] * seconds:
        return None
    # A parallel step that other work has starved of CPUs looks serial to accounting, but not by its threads.
    parallel = (node.seen(lambda look: bool(look.threads and look.threads.busy > 1)) for node in nodes)
    if any(seen and seen.seconds > rest_s + seconds / 2 for seen in parallel):
        return None
    step, _ = max(serial, key=lambda pair: pair[1])
    who = f"Step {step.name}" + (f", `{step.title}`," if step.title else "")
    evidence = {"cpus": run.cpus_alloc or 0, "seconds": seconds, "share": round(min(1, seconds / run.elapsed), 4)}
    summary = _sentences(
        serial_words(who, run.cpus_alloc or 0), f"That took {duration(seconds)} of {duration(run.elapsed)}."
    )
    return Diagnosis(cause="serial", summary=summary, evidence=evidence)


def _diagnosis(cause: str, seen: Seen, cpus: float, place: str, nodes: list[str]) -> Diagnosis:
    look, watched = seen.look, max(seen.node.summary.seconds, seen.seconds)
    when = f"This {'is so now, and ' if seen.is_now else ''}was seen{place} for {duration(seen.seconds)}"
    when += "." if seen.seconds == watched else f" of {duration(watched)}."
    if look.threads and look.threads.read:
        when += f" The counts are estimated from {look.threads.read:,} of its {look.threads.count:,} threads."
    figures = _figures(look) | {"cpus": cpus or None, "seconds": seen.seconds, "share": seen.seconds / watched}
    evidence = {name: round(value, 4) for name, value in figures.items() if value is not None}
    summary = _sentences(WORDS[cause](look, cpus), when)
    return Diagnosis(cause=cause, summary=summary, evidence=evidence, nodes=nodes[:_MOST_NODES_NAMED])


def _sentences(words: Words, when: str) -> str:
    what, change = words
    return f"{what}. {when} {change}"


def _figures(look: Inside) -> dict[str, float | None]:
    figures = {
        "cpus_used": look.cpus_used,
        "throttled_share": look.throttled,
        "mem_swap": look.mem_swap or None,
        "major_faults": look.major_faults or None,
        "remote_share": look.mem_remote,
    }
    if threads := look.threads:
        figures |= {"threads": threads.count, "busy_threads": threads.busy, "busy_cpus": threads.busy_cpus}
        figures |= {"blocked_threads": threads.blocked, "wait_share": wait_share(threads) if threads.busy else None}
    return figures
