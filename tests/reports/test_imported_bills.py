"""An import gives the right bill however accounting was saved, cannot be fooled, and can be undone."""

import json
import random
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_consumers.reports.importing import import_runs
from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_consumers.store import open_store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import FinishedRun
from nodetide_schemas.settings.report import Rate, ReportSettings

T0 = 1_772_323_200  # 2026-03-01T00:00Z
HOUR = 3600


def load(store, path, text=None, **options):
    if text is not None:
        path.write_text(text)
    saved = read_saved(path, options.pop("timezone", "UTC"), **options)
    assert not saved.complaints
    return import_runs(store, path.name, saved.scheduler, saved)


def rows(store, *rates, **asked):
    return list(usage_report(store, ReportRequest(**asked), ReportSettings(rates=list(rates))).rows)


@pytest.mark.parametrize(
    ("case", "files", "right"),
    [
        ("step-maxrss", ["a.txt"], {"mem_efficiency": 0.875}),
        ("reimport-erases", ["full.txt", "x.txt"], {"cpu_efficiency": 0.1225, "mem_efficiency": 0.509}),
        ("no-start", ["a.txt"], {"jobs": 2, "core_hours": 0.0258}),
        ("spreadsheet-step", ["a.csv"], {"jobs": 1, "core_hours": 0.0144}),
        ("truncated-dumps", ["first.txt", "second.txt"], {"jobs": 1, "cpu_hours_used": 0.0014, "wait_max_s": 1}),
        ("truncated-dumps", ["second.txt", "first.txt"], {"jobs": 1, "core_hours": 41 / HOUR, "wait_max_s": 1}),
        ("percpu-rounded", ["a.txt"], {"mem_efficiency": 0.75}),
        ("totalcpu-zero", ["a.txt"], {"cpu_hours_used": 3}),
        ("dst-second-hour", ["a.txt"], {"wait_max_s": 12_600}),
        ("gpu-hours-unknown", ["a.txt"], {"gpu_hours": None, "jobs_gpus_unknown": 1}),
        ("condor-whole-node", ["history"], {"core_hours": 8}),
        ("condor-suspended", ["history"], {"core_hours": 2}),
    ],
)
def test_files_that_other_tools_got_wrong(shared, store, case, files, right):
    for name in files:
        load(store, shared / "cases" / case / name, timezone="Europe/Oslo")
    (row,) = rows(store, by=["cluster"])
    for name, value in right.items():
        assert row.get(name) == (value and pytest.approx(value, rel=0.004))


def test_a_gpu_model_is_priced_in_any_case_and_a_rate_that_matches_nothing_is_named(shared, nodetide):
    case, prices = shared / "cases/rate-matches-nothing", nodetide.directory / "p.toml"
    prices.write_text((case / "p.toml").read_text() + '[[report.rates]]\npartition = "gpus"\ncore_hour = 9\n')
    nodetide.run("import", "--timezone", "UTC", case / "a.txt", check=True)
    result = nodetide.run("report", "--json", "--config", prices, check=True)
    assert json.loads(result.stdout)[0]["cost"] == 40
    assert result.stderr == "Warning: the rate with partition = 'gpus' matches no stored run.\n"


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("sacct-table", "is sacct's table, which cuts long values short: save it with `sacct -P`"),
        ("json-preamble", "line 1: 'sacct: error: a plugin complained' is above the JSON"),
        ("scontrol-owner", '"id":"31","name":"a","user":"ana"'),
        ("pbs-vnodes", '"state":"mixed"'),
        ("pbs-vnodes", '"queues":["short","long"]'),
    ],
)
def test_inspect_reads_a_file_or_says_what_it_is(shared, nodetide, case, words):
    result = nodetide.run("inspect", shared / "cases" / case / "a.txt")
    assert words in result.stdout + result.stderr


def test_a_name_in_another_encoding_is_named_by_line_and_never_stored_garbled(nodetide):
    text = "JobID|JobName|User|State|Start|End|AllocCPUS\n"
    text += f"1|Gr\xf6\xdfe|ana|COMPLETED|{T0}|{T0 + HOUR}|1\n2|x|j\xf6rg|COMPLETED|{T0}|{T0 + HOUR}|1\n"
    (nodetide.directory / "saved").write_bytes(text.encode("latin-1"))

    def users():
        return [row["user"] for row in json.loads(nodetide.run("report", "--json", check=True).stdout)]

    result = nodetide.run("import", "saved")
    assert result.returncode == 1 and "line 3: the user" in result.stderr and "--encoding" in result.stderr
    assert users() == ["ana"]
    nodetide.run("import", "saved", "--encoding", "latin-1", check=True)
    assert users() == ["ana", "j\xf6rg"]
    assert "unknown encoding" in nodetide.run("inspect", "saved", "--encoding", "klingon").stderr


def line(header, delimiter="|", **values):
    usual = {"JobID": 7, "User": "eve", "State": "COMPLETED", "Start": T0, "End": T0 + HOUR, "AllocCPUS": 1}
    return delimiter.join(str((usual | values).get(column, "x")) for column in header.split("|"))


LAYOUTS = (
    "JobID|JobName|User|State|Start|End|AllocCPUS",
    "AllocCPUS|End|JobID|Start|State|JobName|User|WorkDir",
    "JobID|User|State|Start|End|AllocCPUS|JobName",
)


@pytest.mark.parametrize("header", LAYOUTS)
@pytest.mark.parametrize(
    "name",
    ["a\n{row}", "a\n{row}\n", "a|b\n{row}\n{row}\nc", "a" + "\n" * 300 + "{row}\n", "a|{tail}\n{row}\n{head}|b"],
    ids=["open", "closed", "twice", "far below", "every line a row"],
)
def test_a_row_inside_a_users_text_is_never_read(tmp_path, header, name):
    head, _, tail = line(header, JobID=8, JobName="@").partition("|@")
    name = name.format(row=line(header, JobID=9, User="ana", AllocCPUS=9999), head=head, tail=tail[1:])
    steps = [line(header, JobID=f"{number}.batch", User="") for number in (6, 7)]
    lines = [header, line(header, JobID=6), steps[0], line(header, JobName=name), steps[1], line(header, JobID=10)]
    (tmp_path / "saved").write_text("\n".join(lines) + "\n")
    with pytest.raises(NodetideError, match=r"line \d+ may be a user's text that only looks like a row.*sacct --json"):
        read_saved(tmp_path / "saved")


def test_a_name_that_imitates_the_columns_after_it_is_a_bad_row(tmp_path):
    header = "JobID|JobName|User|State|Start|End|AllocCPUS|Comment"
    (tmp_path / "saved").write_text(f"{header}\n" + line(header, Comment=f"y|ana|COMPLETED|{T0}|{T0 + HOUR}|9999|z"))
    saved = read_saved(tmp_path / "saved")
    assert not saved.records and "can be read in two ways" in saved.complaints[0]


@pytest.mark.parametrize("header", LAYOUTS)
def test_with_a_secret_delimiter_any_name_is_only_a_name(tmp_path, header):
    secret, name = "|4f9c2e71b0|", f"a\n{line(header, JobID=9, User='ana')}\nb"
    lines = [header.replace("|", secret), line(header, secret, JobName=name), line(header, secret, JobID=8)]
    (tmp_path / "saved").write_text("\n".join(lines) + "\n")
    found = [(job.id, job.user, job.name) for job in read_saved(tmp_path / "saved").records]
    assert found == [("7", "eve", name), ("8", "eve", "x")]


def all_runs(store):
    return store.query("SELECT * FROM runs ORDER BY job, submitted, started")


def test_undoing_imports_puts_back_each_row_as_it_was(store, tmp_path):
    few, more = "JobID|User|State|Start|End|AllocCPUS", "JobID|User|State|Submit|Start|End|AllocCPUS"
    texts = [
        [few, line(few, JobID=1), line(few, JobID=2)],
        [more, line(more, JobID=1, Submit=T0 - 60), line(more, JobID=3, Submit=T0, AllocCPUS=9999)],
        [few, line(few, JobID=2, AllocCPUS=9999), line(few, JobID=3, End=T0 + 2 * HOUR)],
    ]
    states = []
    for number, lines in enumerate(texts, 1):
        states.append(all_runs(store))
        assert load(store, tmp_path / "saved", "\n".join(lines)).number == number
    with pytest.raises(NodetideError, match="undo these first: 3, 2"):
        store.undo_import(1)
    for number in (3, 2, 1):
        store.undo_import(number)
        assert all_runs(store) == states.pop()
    assert store.imports() == []


def test_undoing_an_import_keeps_what_the_poller_read_since(store, tmp_path):
    header = "JobID|User|State|Start|End|AllocCPUS|Account"
    load(store, tmp_path / "saved", f"{header}\n{line(header, Account='forged')}")
    ((stored,),) = [store.job_runs("7")]
    polled = replace(stored.job, account=None, cpus=2)
    store.write_runs([FinishedRun(v=1, cluster="default", scheduler="slurm", ts=polled.end + 5000, job=polled)])
    assert store.job_runs("7")[0].job.account == "forged"
    store.undo_import(1)
    assert [run.job for run in store.job_runs("7")] == [polled]


def test_the_command_lists_and_undoes_imports(nodetide):
    header = LAYOUTS[0]
    for name, start in ("march", T0), ("april", T0 + 31 * 24 * HOUR):
        (nodetide.directory / name).write_text(f"{header}\n{line(header, JobID=start, Start=start, End=start + HOUR)}")
    assert nodetide.run("import", "march", "april", check=True).stdout.endswith("(import 2)\n")
    assert nodetide.run("import", "--undo", "1", check=True).stdout == "Import 1, of march, is undone.\n"
    assert nodetide.run("import", "--list", check=True).stdout.endswith("1 new runs  april\n")
    assert "there is no import 1" in nodetide.run("import", "--undo", "1").stderr
    assert json.loads(nodetide.run("report", "--json", check=True).stdout)[0]["jobs"] == 1


def clock(seconds):
    return f"{seconds // HOUR:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def workload(chance):
    """Plain jobs, tasks of arrays, and jobs that were requeued, over four days."""
    runs = []
    for number in range(100, 125):
        shown = chance.choice([str(number), f"50_{number - 100}"])
        job = {"raw": number, "shown": shown, "user": chance.choice("abc"), "cpus": chance.randint(1, 64)}
        submit, job["gpus"] = T0 + chance.randrange(48 * HOUR), chance.choice([0, 0, 2])
        for state in ["REQUEUED"] * chance.choice([0, 0, 0, 1, 2]) + [chance.choice(["COMPLETED", "FAILED"])]:
            start = submit + chance.randrange(1, HOUR)
            end = start + chance.randrange(1, 14 * HOUR)
            runs.append(job | {"submit": submit, "start": start, "end": end, "state": state})
            submit = end
    return runs


def saved_window(chance, runs, since, until):
    """Print what `sacct -DP` would, with `-T` or without, and with any two of the three times."""
    is_clipped, as_text = chance.random() < 0.5, chance.random() < 0.5
    times = chance.choice([["Start", "End"], ["Start", "Elapsed"], ["End", "ElapsedRaw"], ["Start", "End", "Elapsed"]])
    size = chance.choice([["AllocTRES"], ["AllocTRES", "NCPUS"]])
    columns = [
        "JobID",
        "User",
        "State",
        *times,
        *size,
        *chance.sample(["JobIDRaw", "Submit", "JobName"], chance.randint(0, 3)),
    ]
    chance.shuffle(columns)
    lines = []
    for run in runs:
        if run["start"] < until and run["end"] > since:
            start, end = (
                (max(since, run["start"]), min(until, run["end"])) if is_clipped else (run["start"], run["end"])
            )
            moments = {"Submit": run["submit"], "Start": start, "End": end}
            cells = {
                name: datetime.fromtimestamp(at, UTC).strftime("%FT%T") if as_text else at
                for name, at in moments.items()
            }
            cells |= {"JobID": run["shown"], "JobIDRaw": run["raw"], "User": run["user"], "State": run["state"]}
            cells |= {"Elapsed": clock(end - start), "ElapsedRaw": end - start, "NCPUS": run["cpus"], "JobName": "x"}
            cells["AllocTRES"] = f"cpu={run['cpus']}" + ",gres/gpu=2" * bool(run["gpus"])
            lines.append("|".join(str(cells[column]) for column in columns))
    chance.shuffle(lines)
    return "\n".join(["|".join(columns), *lines])


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(12, 150))])
def test_any_order_of_overlapping_windows_and_any_sufficient_columns_give_the_same_bill(tmp_path, seed):
    chance = random.Random(seed)
    runs = workload(chance)
    cuts = [T0, *sorted(T0 + chance.randrange(96 * HOUR) for _ in range(5)), T0 + 96 * HOUR]
    windows = [(cuts[n] - chance.choice([0, HOUR]), cuts[n + 1] + chance.choice([0, 9 * HOUR])) for n in range(6)]
    windows += chance.sample(windows, 2)
    chance.shuffle(windows)
    with open_store(f"sqlite:///{tmp_path}/history.db", "default") as store:
        for window in windows:
            load(store, tmp_path / "saved", saved_window(chance, runs, *window))
        billed = {row["user"]: (row["jobs"], row["cost"]) for row in rows(store, Rate(core_hour=1, gpu_hour=10))}
    for user in "abc":
        own = [run for run in runs if run["user"] == user]
        cost = sum((run["end"] - run["start"]) * (run["cpus"] + 10 * run["gpus"]) for run in own) / HOUR
        assert billed[user] == (len(own), pytest.approx(cost))
