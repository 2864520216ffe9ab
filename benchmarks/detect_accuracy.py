"""How many of a simulated fleet's faults the rules find in time, and how many false alerts they raise.

It runs the engine in memory on event time, so its figures do not depend on the machine.
"""

import argparse
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide_agent.simulator.fleet import Fleet
from nodetide_agent.simulator.truth import Fault
from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.detect.rules import RULE_NAMES, RULE_TABLE
from nodetide_schemas.findings import Finding
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings.detect import DetectSettings
from nodetide_schemas.settings.simulate import SimulateSettings

START_MS = 1_798_000_000_000
INTERVAL_S = 10
# Held out from tuning. If these seeds lead to a change of a rule, replace them here and in docs/findings.md.
# Seeds 1 to 4, 7001, 7002, 9001 and 9002 count as tuning seeds.
HELD_OUT_SEEDS = [63401, 63402, 63403, 63404]
# A fault's last traces, such as a load average or a stale snapshot, outlive it a little.
_AFTERMATH_MS = 120_000
# A poll, and a turn of the job rules.
_SLACK_S = 60
_LONGEST_CYCLE_S = 1200


@dataclass
class Score:
    delays: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """For each kind, the seconds to each fault's finding. One that was never found has infinity."""
    missed: list[tuple[Fault, float]] = field(default_factory=list)
    false_alerts: list[Finding] = field(default_factory=list)
    repeats: list[Finding] = field(default_factory=list)
    """Second findings of the same rule on one fault."""
    covered: int = 0
    """Faults that began while the same rule had a finding open on the same array or node. They are not scored."""
    novelty_marks: int = 0
    node_days: float = 0.0


def allowed_s(fault: Fault) -> float:
    lasts = (fault.end - fault.onset) / 1000
    window = next(rule.defaults.window for rule in RULE_TABLE if rule.name == fault.kind)
    special = {
        "job_memory_growing": 0.9 * lasts - _SLACK_S,  # while a tenth of its time is left
        "job_memory_over_requested": lasts,  # when the job ends
        "job_cpus_unused": window + _LONGEST_CYCLE_S,  # it does not open during a parallel stage
    }
    return special.get(fault.kind, window) + _SLACK_S


def run_fleet(fleet: SimulateSettings, hours: float, score: Score) -> None:
    simulation = Fleet(fleet, cluster="accuracy", start_ms=START_MS, interval=INTERVAL_S, poll_interval=30)
    engine = Engine(simulation.cluster, DetectSettings())
    reports: dict[str, Finding] = {}
    arrays: dict[str, str] = {}
    for time_ms, message in simulation.messages(hours * 3600):
        if isinstance(message, Snapshot):
            arrays |= {job.id: job.array_id for job in message.jobs if job.array_id}
        if not isinstance(message, FinishedRun):
            for finding in engine.add(message, time_ms):
                _note(reports, finding, arrays, engine.now)
    assert not engine.rule_errors
    opened = list(reports.values())
    faults = [replace(fault, job=arrays.get(fault.job or "", fault.job)) for fault in simulation.faults]
    score.novelty_marks += sum(finding.rule == "node_novelty" for finding in opened)
    score.node_days += fleet.nodes * hours / 24
    _judge([finding for finding in opened if finding.rule != "node_novelty"], faults, engine.now, score)


def _note(reports: dict[str, Finding], finding: Finding, arrays: dict[str, str], now: int) -> None:
    """A job that joins the finding of its namesakes counts as a finding of its own, from when it is listed."""
    subjects = {arrays.get(job, job) for job in finding.jobs} if "jobs" in finding.evidence else {finding.job}
    for subject in subjects:
        name = f"{finding.id} {subject}"
        first = reports.setdefault(name, replace(finding, id=name, job=subject, opened=now))
        first.resolved = finding.resolved


def _judge(findings: Sequence[Finding], faults: Iterable[Fault], end_ms: int, score: Score) -> None:
    explained: set[str] = set()
    repeats: dict[str, Finding] = {}
    firsts: set[str] = set()
    for fault in faults:
        about = [finding for finding in findings if _is_about(finding, fault)]
        explained.update(finding.id for finding in about)
        own = [finding for finding in about if finding.rule == fault.kind]
        firsts.update(finding.id for finding in own[:1])
        repeats.update({finding.id: finding for finding in own[1:]})
        if not own and any(_covers(finding, fault) for finding in findings):
            score.covered += 1
        elif fault.onset + allowed_s(fault) * 1000 <= end_ms:
            delay = (own[0].opened - fault.onset) / 1000 if own else float("inf")
            score.delays[fault.kind].append(delay)
            if delay > allowed_s(fault):
                score.missed.append((fault, delay))
    score.repeats += [finding for name, finding in repeats.items() if name not in firsts]
    score.false_alerts += [finding for finding in findings if finding.id not in explained]


def _is_about(finding: Finding, fault: Fault) -> bool:
    if finding.rule not in (fault.kind, *fault.also) or not fault.onset <= finding.opened <= fault.end + _AFTERMATH_MS:
        return False
    return _has_subject_of(finding, fault)


def _covers(finding: Finding, fault: Fault) -> bool:
    is_open = finding.opened < fault.onset < (finding.resolved or float("inf"))
    return finding.rule == fault.kind and is_open and _has_subject_of(finding, fault)


def _has_subject_of(finding: Finding, fault: Fault) -> bool:
    if finding.job is not None and fault.job is not None:
        return finding.job == fault.job
    return not set(finding.nodes).isdisjoint(fault.nodes)


def print_score(score: Score) -> None:
    false_alerts = Counter(finding.rule for finding in score.false_alerts)
    repeats = Counter(finding.rule for finding in score.repeats)
    print("| Rule | Faults | Found in time | Found at all | Median delay (s) | False alerts | Repeats |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for kind in RULE_NAMES:
        if delays := score.delays[kind]:
            in_time = 1 - sum(fault.kind == kind for fault, _ in score.missed) / len(delays)
            at_all = sum(delay < float("inf") for delay in delays) / len(delays)
            print(
                f"| `{kind}` | {len(delays)} | {in_time:.1%} | {at_all:.1%} "
                f"| {statistics.median(delays):.0f} | {false_alerts[kind]} | {repeats[kind]} |"
            )
    rate = len(score.false_alerts) / score.node_days
    print(f"{len(score.false_alerts)} false alerts in {score.node_days:.0f} node-days: {rate:.4f} a node-day", end=" ")
    print(f"[target 0.01 or less: {'met' if rate <= 0.01 else 'MISSED'}] {dict(false_alerts) or ''}")
    print(f"{score.covered} more faults began under a finding that was already open, and are not scored")
    print(f"novelty marks, which are information: {score.novelty_marks / score.node_days:.2f} a node-day")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run small, only to show that the benchmark works")
    parser.add_argument("--seeds", type=int, nargs="+", default=HELD_OUT_SEEDS, help="by default, unused in tuning")
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--hours", type=float, default=6)
    parser.add_argument("--fault-rate", type=float, default=6, help="faults a node a day")
    parser.add_argument("--verbose", action="store_true", help="show each miss, false alert and repeat")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.seeds, arguments.nodes, arguments.hours = [1], 40, 1
    score = Score()
    for seed in arguments.seeds:
        fleet = SimulateSettings(nodes=arguments.nodes, seed=seed, fault_rate=arguments.fault_rate)
        run_fleet(fleet, arguments.hours, score)
        print(f"\nUp to seed {seed}:")
        print_score(score)
    if arguments.verbose:
        for fault, delay in score.missed:
            print(f"missed: {fault.kind} {fault.job} {fault.nodes[:3]} at {(fault.onset - START_MS) // 1000}", end=" ")
            print(f"after {delay:.0f} s {fault.details}")
        for label, findings in (("false", score.false_alerts), ("repeat", score.repeats)):
            for finding in findings:
                print(f"{label}: {finding.rule} at {(finding.opened - START_MS) // 1000}: {finding.summary}")


if __name__ == "__main__":
    main()
