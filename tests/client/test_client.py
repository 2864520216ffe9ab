import itertools
import json
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import Producer

import nodetide as library
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.history.make import job, snapshot
from tests.services.processes import Process, free_port, run_checked, wait_until
from tests.system.running import start_serve

ROOT = Path(__file__).parents[2]


@pytest.fixture
def send(kafka, cluster, env):
    producer = Producer({"bootstrap.servers": kafka.address})

    def send(topic, key, value):
        producer.produce(f"nodetide.{cluster}.{topic}", value and json.dumps(value), key)
        assert producer.flush(30) == 0

    return send


@pytest.fixture
def send_sample(send, cluster):
    def send_sample(seq, **fields):
        head = {"v": 1, "cluster": cluster, "node": "n1", "ts": int(time.time() * 1000), "epoch": "e", "interval": 60}
        send("samples", "n1", head | {"seq": seq} | fields)

    return send_sample


@pytest.fixture
def streams(kafka, cluster):
    return library.Streams(kafka.address, cluster=cluster)


def test_every_public_name_resolves_and_importing_costs_the_agent_nothing():
    assert all(getattr(library, name) for name in library.__all__)
    code = "import sys, nodetide; print({'httpx', 'confluent_kafka', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_reading_from_a_time_skips_what_is_older_or_unreadable(streams, send, send_sample):
    send_sample(0)
    time.sleep(0.01)
    between = int(time.time() * 1000)
    send("samples", "n1", ["junk"])
    send_sample(1)
    assert [sample.seq for sample in streams.samples(follow=False)] == [0, 1]
    assert [sample.seq for sample in streams.samples(since=between, follow=False)] == [1]
    assert list(streams.findings(since=timedelta(hours=1), follow=False)) == []


def test_samples_come_with_their_true_times_and_snapshots_whole(streams, send, send_sample, cluster):
    send_sample(0, ts=1000, age=600)
    ((taken, sample),) = streams.timed_samples(follow=False)
    assert (sample.ts, taken) == (1000, pytest.approx(time.time() * 1000 - 600_000, abs=60_000))
    whole = snapshot(jobs=[job(str(number)) for number in range(2500)])
    parts = [*split_snapshot(whole, cluster, "p", 0), *split_snapshot(whole, cluster, "p", 1)][:-1]
    for each in parts:
        send("scheduler", "p", msgspec.to_builtins(each))
    assert len(parts) > 2 and list(streams.snapshots(follow=False)) == [whole]


def test_a_group_resumes_with_the_message_that_was_in_hand(streams, send_sample, cluster):
    for seq in range(4):
        send_sample(seq)
    first = streams.samples(group=cluster, since=0)
    assert [sample.seq for sample in itertools.islice(first, 3)] == [0, 1, 2]
    first.close()
    assert [sample.seq for sample in streams.samples(group=cluster, follow=False)] == [2, 3]
    assert list(streams.samples(group=cluster, follow=False)) == []


def test_state_tombstones_and_finished_jobs(streams, send, cluster):
    head = {"v": 1, "cluster": cluster, "ts": 1}
    send("state", "user/ana", head | {"kind": "user", "name": "ana", "group": {"name": "ana", "cpus_used": 2}})
    send("state", "user/ana", None)
    send("jobs", "7", head | {"scheduler": "slurm", "job": {"id": "7", "state": "failed"}})
    states = [(key, state and state.group.cpus_used) for key, state in streams.state(follow=False)]
    assert states == [("user/ana", 2), ("user/ana", None)]
    assert [(run.job.id, run.job.state) for run in streams.finished_jobs(follow=False)] == [("7", "failed")]


def test_errors_name_the_cause(kafka):
    with pytest.raises(library.NodetideError, match="run `nodetide topics`"):
        next(library.Streams(kafka.address, cluster="never-made").samples())
    server = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(library.NodetideError, match=f"no answer from nodetide at {server}"):
        library.Client(server).nodes()


def test_the_client_and_the_examples(nodetide, env, send_sample, tmp_path):
    job = {"id": "7/a b", "user": "ana", "since": int(time.time() * 1000), "cpus": 2, "cpus_used": 1.5, "mem": 4096}
    send_sample(0, cpu_busy=0.95, jobs=[job | {"procs": 99}])
    env |= {"NODETIDE_STORE": f"sqlite:///{tmp_path}/history.db"}
    nodetide.start("sink", env["NODETIDE_STORE"], env=env)
    url = start_serve(nodetide, env)
    with library.Client(url) as client:
        assert [(user.name, user.cpus_used) for user in client.users()] == [("ana", 1.5)]
        assert [each.id for each in client.jobs(user="ana", state=["running", "pending"])] == ["7/a b"]
        assert client.job("7/a b").job.cpu_efficiency == 0.75
        assert client.node("n1").node.cpu_busy == 0.95
        with pytest.raises(library.NotFound):
            client.node("n2")
        (run,) = wait_until(lambda: client.job_runs("7/a b"), what="the stored run", ignore=(library.NodetideError,))
        assert run.usage.mem_peak == 4096
        assert client.report(["user", "day"], since=timedelta(days=1), whole_jobs=True) == []

    outside = {"env": nodetide.env | env | {"NODETIDE_SERVER": url}, "cwd": tmp_path}
    described = run_checked([sys.executable, ROOT / "examples/job_in_pandas.py", "7/a b"], **outside).stdout
    assert ["max", "1.5", "4096.0"] in [line.split() for line in described.splitlines()]
    for script, line in (("busy_nodes", "n1 95% ['7/a b']"), ("site_rule", "job 7/a b of ana has 99 processes on n1")):
        with Process([sys.executable, ROOT / f"examples/{script}.py"], tmp_path / "example.log", **outside) as example:
            example.wait_for_output(line)


def test_the_docs_show_the_example_that_is_tested():
    _, _, code = (ROOT / "examples/busy_nodes.py").read_text().split('"""')
    assert code.strip() in (ROOT / "docs/python.md").read_text()
