"""The table of measures against the tables and messages that must follow it. A failure says what to add."""

from operator import attrgetter

from msgspec.structs import fields

from nodetide_consumers.model.measures import MEASURES, columns_of
from nodetide_schemas.history import Usage
from nodetide_schemas.sample import JobSample, Pressure, Traffic
from nodetide_schemas.state import GroupState, JobState
from tests.history.make import GIB, HOUR, T0, part, sample, write


def columns_called_for(measure):
    own_type = "BIGINT" if measure.unit in ("bytes", "count") else "DOUBLE PRECISION"
    yield "job_samples", measure.name, own_type
    for table, summaries in (("job_rollups", measure.plot), ("job_lives", measure.run)):
        for summary in summaries:
            types = {"mean": ("DOUBLE PRECISION", "INTEGER"), "integral": ("DOUBLE PRECISION",)}
            for column, kind in zip(columns_of(measure, summary), types.get(summary.how, (own_type,)), strict=True):
                yield table, column, kind
    if measure.user:
        yield "user_rollups", measure.user, "DOUBLE PRECISION"


def test_every_measure_has_its_columns(store):
    lacking = [
        f"ALTER TABLE {table} ADD COLUMN {column} {kind};"
        for measure in MEASURES
        for table, column, kind in columns_called_for(measure)
        if store.columns(table).get(column) != kind.lower()
    ]
    assert not lacking, "put these in a new file in store/migrations:\n" + "\n".join(lacking)


def test_every_measure_has_its_fields():
    called_for = [(JobSample, each.field.partition(".")[0]) for each in MEASURES if each.field]
    called_for += [(JobState, each.live) for each in MEASURES if each.live or each.metric]
    called_for += [(GroupState, each.live) for each in MEASURES if each.metric]
    called_for += [(Usage, summary.name) for each in MEASURES for summary in each.run]
    assert [f"{kind.__name__}.{name}" for kind, name in called_for if name not in kind.__struct_fields__] == []


def test_every_measure_lands_in_its_own_column(store):
    numbers = iter(range(1, 1000))

    def filled(kind, scale=1):
        names = [f.name for f in fields(kind) if kind is not JobSample or any(m.field == f.name for m in MEASURES)]
        return {name: next(numbers) * scale for name in names}

    sent = part(**filled(JobSample), io=Traffic(**filled(Traffic)), pressure=Pressure(**filled(Pressure, 1 / 1024)))
    write(store, [sample(0, jobs=[sent])])
    expected = {each.name: attrgetter(each.field)(sent) for each in MEASURES if each.field}
    expected["mem"] += sent.mem_swap
    assert store.query(f"SELECT {', '.join(expected)} FROM job_samples") == [tuple(expected.values())]


def test_swap_has_its_own_plot_and_peak(store):
    write(store, [sample(n, jobs=[part(mem=GIB, mem_swap=swap * GIB)]) for n, swap in enumerate([0, 4, 2])])
    assert store.job_history("7").values["mem_swap"] == [0, 4 * GIB, 2 * GIB]
    store.roll_up()
    store.expire(T0 + HOUR, 0)
    assert store.job_history("7").values["mem_swap"] == [2 * GIB]
    assert store.job_runs("7")[0].usage.mem_swap_peak == 4 * GIB
