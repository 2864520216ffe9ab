"""What the simulator costs, so that it can be told apart from what it feeds."""

from benchmarks.measure import cpu_seconds_of, parse_arguments, report
from nodetide_agent.simulator.fleet import Fleet
from nodetide_schemas.codec import encode
from nodetide_schemas.scheduler import Snapshot
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.snapshot_parts import split_snapshot

_ROUND_S = 30


def shares_of_a_core(settings: SimulateSettings, rounds: int) -> list[float]:
    fleet = Fleet(settings)
    ends = (_ROUND_S * number for number in range(1, rounds + 1))

    def make_and_encode() -> None:
        for _, message in fleet.messages(next(ends)):
            for part in split_snapshot(message, "", "", 0) if isinstance(message, Snapshot) else (message,):
                encode(part)

    return [cpu_seconds_of(make_and_encode) / _ROUND_S for _ in range(rounds)]


def main() -> None:
    nodes, rounds = (500, 3) if parse_arguments(__doc__).quick else (10_000, 5)
    for label, queues in (("mixed", SimulateSettings().queues), ("8 jobs on each", ("shared",))):
        shares = shares_of_a_core(SimulateSettings(nodes=nodes, queues=queues), rounds)
        report(f"{nodes:,} nodes at 10 s, {label}, without Kafka", shares, "cores", at_most=nodes / 30_000)


if __name__ == "__main__":
    main()
