"""`nodetide replay`, over CSV files and over stores."""

import gzip
import json
import re
from collections import Counter

import pytest

from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.replay.csv_file import replay_file
from nodetide_consumers.replay.stored_history import replay_store
from nodetide_consumers.store import open_store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.simulate import SimulateSettings

T = 1_700_000_000
HEADER = "time,node,job,user,cpus_alloc,mem_alloc,cpus_used,mem,weather"


def rows(job, node, cpus_used, *, start=0, seconds=7200, interval=60):
    times = range(T + start, T + start + seconds, interval)
    return [f"{time},{node},{job},ana,16,1000,{cpus_used},500,rain" for time in times]


def table(*jobs):
    return "\n".join([HEADER, *sorted(row for job in jobs for row in job)]) + "\n"


CLEAN = table(rows("7", "n1", 0.0), rows("8", "n2", 16.0, seconds=1800))


def found(tmp_path, content, **options):
    (tmp_path / "jobs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return replay_file(str(tmp_path / "jobs.csv"), Settings(), **options).findings


def test_findings_are_json_lines_and_the_settings_are_used(nodetide):
    (nodetide.directory / "jobs.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (nodetide.directory / "try.toml").write_text("[detect.job_idle]\nwindow = 1800\n")
    done = nodetide.run("replay", "jobs.csv.gz", "--config", "try.toml")
    (finding,) = map(json.loads, done.stdout.splitlines())
    assert (finding["rule"], finding["job"], finding["user"], finding["nodes"]) == ("job_idle", "7", "ana", ["n1"])
    assert finding["opened"] / 1000 - T == pytest.approx(1800, abs=30)
    assert finding["resolved"] / 1000 - T == pytest.approx(7200 + 90, abs=60)
    assert re.search(r"(?m)^job_idle +0 +1 +0$", done.stderr)


def test_each_job_has_its_own_interval_and_its_end_is_no_silent_node(tmp_path):
    slow, fast = rows("1", "n1", 1.0, interval=900), rows("2", "n1", 0.0, start=7, seconds=1000, interval=5)
    wide = rows("3", "n2", 16.0) + rows("3", "n3", 16.0, seconds=600)
    findings = found(tmp_path, table(slow, fast, wide))
    assert [(finding.rule, finding.job) for finding in findings] == [("job_idle", "2"), ("job_serial", "1")]
    assert findings[0].resolved / 1000 - T < 1200


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda text: text.encode("utf-8-sig").replace(b"\n", b"\r\n"), id="Excel"),
        pytest.param(lambda text: text.replace("cpus_used", "CPUs Used"), id="a header in words"),
        pytest.param(lambda text: text.replace(",", ";"), id="semicolons"),
        pytest.param(lambda text: text.replace(",16,", ",16.0,").replace(",0.0,", ",.0,"), id="floats"),
        pytest.param(lambda text: text.replace("\n17000036", f"\n\n{HEADER}\n17000036"), id="files joined"),
    ],
)
def test_a_file_as_it_is_really_saved_gives_the_same(tmp_path, saved):
    assert found(tmp_path, saved(CLEAN)) == found(tmp_path, CLEAN) != []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "line 1: the file is empty"),
        (HEADER, "line 1: there are no rows"),
        ("time,host,job,mem\n1,a,1,1", "line 1: the header has no column 'node'"),
        ("time,node,job,cpu\n1,a,1,1", "line 1: the header has none of the columns 'cpus_used'"),
        ("time,node,job,mem\n5,a,1,1\n4,a,1,1", "line 3: time 4 is before 5 above it"),
        ("time,node,job,mem\n5,a,1,12G", "line 2: mem is '12G', which is not a plain number"),
        ("time,node,job,mem\n5,a,1,-1", "line 2: mem is '-1'"),
        ("time,node,job,mem\n5,a,1,nan", "line 2: mem is 'nan'"),
        (
            "time,node,job,mem\n1700000000000,a,1,1",
            "line 2: time is '1700000000000', which is not a time in Unix seconds",
        ),
        ("time,node,job,gpu_util\n5,a,1,85", "line 2: gpu_util is '85', which is not a share from 0 to 1"),
        ("time,node,job,mem\n5,,1,1", "line 2: node is empty"),
        ("time,node,job,mem\n\n5,a,1", "line 3: found 3 fields where the header has 4"),
        ('time,node,job,mem\n5,"a,1,1', "line 2: unexpected end of data"),
        ("time,node,job,mem\n5,é,1,1".encode("latin-1"), "line 2: this is not UTF-8 text"),
        (gzip.compress(CLEAN.encode())[:-20], "the gzip file is damaged"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, content, words):
    with pytest.raises(NodetideError, match=re.escape(words)):
        found(tmp_path, content)


def test_another_encoding_can_be_named(tmp_path):
    assert found(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16") == found(tmp_path, CLEAN)


@pytest.fixture(scope="module")
def fleet_history():
    fleet = SimulateSettings(nodes=30, seed=5, fault_rate=25)
    simulation = Fleet(fleet, cluster="past", start_ms=1_798_000_020_000, interval=30, poll_interval=30)
    return list(simulation.messages(2 * 3600))


def test_stored_history_gives_the_findings_that_the_stream_gave(fleet_history, store_url):
    settings, live = Settings(cluster="past"), {}
    engine = Engine("past", settings.detect)
    with open_store(store_url, "past") as store:
        for at, message in fleet_history:
            if isinstance(message, FinishedRun):
                store.write_runs([message])
                continue
            live |= {finding.id: finding for finding in engine.add(message, at)}
            if isinstance(message, Snapshot):
                store.write_snapshot(message, at)
        store.write_samples([(message, at) for at, message in fleet_history if isinstance(message, Sample)])
    replayed = replay_store(lambda: open_store(store_url, "past", read_only=True), settings, 0, 2**62)

    def about(findings):
        return Counter((each.rule, each.job or each.nodes[0]) for each in findings if each.rule in replayed.rules)

    assert replayed.rule_errors == 0
    assert len({rule for rule, _ in about(live.values())}) >= 12
    assert about(replayed.findings) == about(live.values())


def test_a_period_without_samples_is_an_error(store_url):
    open_store(store_url, "past").close()
    with pytest.raises(NodetideError, match="no samples of cluster past"):
        replay_store(lambda: open_store(store_url, "past", read_only=True), Settings(cluster="past"), 0, 2**62)
