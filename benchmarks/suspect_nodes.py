"""How well the ranking of suspect nodes finds planted bad nodes, in four weeks of made-up runs.

A fleet has careless users whose jobs fail anywhere, scripts that break for a day, arrays, many-node jobs, and users who
keep to a few nodes. The figures do not depend on the machine.
"""

import argparse
from collections.abc import Iterator
from random import Random

from nodetide_consumers.reports.suspects import PERIOD_MS, EndedRun, rank_nodes
from nodetide_consumers.store.database import DAY_MS

NODES, USERS = 200, 40


def plant(seed: int, count: int) -> dict[str, float]:
    """Return the bad nodes, each with the share of runs that it makes fail."""
    rng = Random(f"bad {seed}")
    return {f"cn{number:03}": rng.uniform(0.15, 0.6) for number in rng.sample(range(NODES), count)}


def made_up_runs(seed: int, bad: dict[str, float], start: int = 0) -> list[EndedRun]:
    rng = Random(seed)
    runs = [run for user in range(USERS) for run in _runs_of(f"user{user:02}", rng, bad, start)]
    return [run._replace(job=str(1000 + number)) for number, run in enumerate(sorted(runs, key=lambda run: run.ended))]


def _runs_of(user: str, rng: Random, bad: dict[str, float], start: int) -> Iterator[EndedRun]:
    own_rate = rng.uniform(0.4, 0.9) if rng.random() < 0.15 else rng.uniform(0.01, 0.12)
    reach = rng.choice((4, 16, NODES, NODES, NODES))
    first, daily = rng.randrange(NODES - reach + 1), rng.lognormvariate(2.3, 1)
    widths = rng.choice(((1,), (1,), (1,), (1, 2, 4), (4, 8, 16)))
    for day in range(PERIOD_MS // DAY_MS):
        rate = 0.95 if rng.random() < 0.04 else own_rate
        # An array's short tasks land on the same few nodes, one after another.
        is_array = rng.random() < 0.05
        places = rng.sample(range(reach), 3) if is_array else range(reach)
        for _ in range(rng.randrange(50, 400) if is_array else round(rng.expovariate(1 / daily))):
            width, place = 1 if is_array else min(reach, rng.choice(widths)), rng.choice(places)
            nodes = tuple(sorted(f"cn{first + (place + step) % reach:03}" for step in range(width)))
            failed = rng.random() < rate or any(rng.random() < bad.get(node, 0.001) for node in nodes)
            ended = start + day * DAY_MS + rng.randrange(DAY_MS)
            yield EndedRun("", user, "cpu", "failed" if failed else "completed", ended, nodes)


def named(seed: int, bad: dict[str, float]) -> set[str]:
    return {suspect.node for suspect in rank_nodes(made_up_runs(seed, bad), {}, 0, PERIOD_MS).items}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=500)
    parser.add_argument("--fleets", type=int, default=50)
    arguments = parser.parse_args()
    right = wrong = planted = in_healthy = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.fleets):
        bad = plant(seed, 4)
        found = named(seed, bad)
        right, wrong, planted = right + len(found & bad.keys()), wrong + len(found - bad.keys()), planted + len(bad)
        in_healthy += len(named(seed, {}))
    print(f"precision {right}/{right + wrong}, recall {right}/{planted}; {in_healthy} named in as many healthy fleets")


if __name__ == "__main__":
    main()
