"""Renders /metrics with 400,000 series, beside prometheus_client rendering the same."""

import re
from collections.abc import Iterator
from types import SimpleNamespace

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measure import cpu_seconds_of, parse_arguments, report
from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.prometheus_text import MetricFamily, render
from nodetide_consumers.serve.metrics.native import native_families
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Snapshot
from nodetide_schemas.settings.simulate import SimulateSettings

START = 1_800_000_000_000
LABEL = re.compile(r'(\w+)="([^"]*)"')  # the simulator's names need no escapes

Rows = list[tuple[str, dict[str, str], float]]


def fold_fleet(nodes: int) -> ClusterState:
    state = ClusterState()
    fleet = Fleet(SimulateSettings(nodes=nodes, seed=1), cluster="x", start_ms=START, interval=10, poll_interval=30)
    for taken, message in fleet.messages(10):
        if isinstance(message, Sample):
            state.add_sample(message, taken)
        elif isinstance(message, Snapshot):
            state.add_snapshot(message, taken)
    return state


def families_of(state: ClusterState) -> list[MetricFamily]:
    families: dict[str, MetricFamily] = {}
    for each in native_families(state.view(START + 10_000), [], "sim-x", 0):
        earlier = families[each.name].columns if each.name in families else ()
        families[each.name] = each._replace(columns=[*earlier, *each.columns])
    return list(families.values())


def rows_of(family: MetricFamily) -> Rows:
    return [
        (family.name + column.suffix, dict(LABEL.findall(f"{labels},{column.more_labels}")), value)
        for column in family.columns
        for labels, value in zip(column.labels, column.values, strict=True)
        if value is not None
    ]


def render_with_library(rows: list[tuple[MetricFamily, Rows]]) -> bytes:
    def collect() -> Iterator[Metric]:
        for family, their_rows in rows:
            name = family.name.removesuffix("_total") if family.kind == "counter" else family.name
            metric = Metric(name, family.help, family.kind)
            for row in their_rows:
                metric.add_sample(*row)
            yield metric

    return generate_latest(SimpleNamespace(collect=collect))


def parsed(text: bytes) -> dict[object, float]:
    return {
        (family.type, sample.name, frozenset(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }


def count_series(state: ClusterState) -> int:
    return sum(len(rows_of(family)) for family in families_of(state))


def main() -> None:
    quick = parse_arguments(__doc__).quick
    wanted, repeats = (20_000, 2) if quick else (400_000, 5)
    nodes = 200
    for _ in range(3):  # users and queues add series that do not grow in step with nodes
        nodes = round(nodes * wanted / count_series(state := fold_fleet(nodes)))
    families = families_of(state)
    rows = [(family, rows_of(family)) for family in families]
    if parsed(render(families)) != parsed(render_with_library(rows)):
        raise SystemExit("the two texts differ when parsed")
    print(f"{sum(len(their_rows) for _, their_rows in rows):,} series, equal when parsed")

    library = [cpu_seconds_of(lambda: render_with_library(rows)) for _ in range(repeats)]
    ours = [cpu_seconds_of(lambda: render(families)) for _ in range(repeats)]
    whole = [cpu_seconds_of(lambda: render(families_of(state))) for _ in range(repeats)]
    report("prometheus_client, rendering", library, "s")
    report("nodetide, rendering", ours, "s")
    report("times faster", [a / b for a, b in zip(library, ours, strict=True)], at_least=10)
    report("nodetide, a whole scrape with its joins, sums and labels", whole, "s")
    report("times faster than the library's rendering alone", [a / b for a, b in zip(library, whole, strict=True)])


if __name__ == "__main__":
    main()
