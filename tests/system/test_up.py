import json
import os
import pwd
import signal
import socket
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

import nodetide as client
from nodetide_consumers.store import open_store
from tests.detect.stream import short_windows
from tests.history.make import finding
from tests.services.processes import Process, is_listening, wait_until
from tests.system.running import get, query, start_up

HOLD_200_MIB = "import time; held = b'x' * (200 << 20); time.sleep(600)"


def test_up_shows_this_machine_stops_on_ctrl_c_and_keeps_its_history(nodetide, tmp_path):
    database = tmp_path / "history.db"
    up, url = start_up(nodetide, "--data", tmp_path, "--interval", "1")
    with Process([sys.executable, "-c", HOLD_200_MIB], tmp_path / "job.log") as session:

        def held():
            jobs = get(url, "jobs", search=f":{session.pid}")["items"]
            return next((job for job in jobs if job.get("mem_used", 0) > 200 << 20), None)

        job = wait_until(held, what="the session's memory")
    assert job["mem_used"] < 220 << 20
    assert job["user"] in (pwd.getpwuid(os.getuid()).pw_name, str(os.getuid()))
    (node,) = get(url, "nodes")["items"]
    assert (node["cpus"], node["mem_total"]) == (psutil.cpu_count(), psutil.virtual_memory().total)

    # With no flags, the other commands find what it runs.
    assert "nodetide.default.samples" not in nodetide.run("rejected", check=True).stdout
    last_seen = get(url, f"nodes/{node['name']}")["sample"]["seq"]
    up.signal_group(signal.SIGINT)
    assert up.wait() == 0
    assert "Traceback" not in up.output()
    first_life = query(database, "SELECT epoch, seq FROM node_samples ORDER BY seq")
    assert [seq for _, seq in first_life][: last_seen + 1] == list(range(last_seen + 1))
    assert isinstance(json.loads(nodetide.run("report", "--json", check=True).stdout), list)

    start_up(nodetide, "--data", tmp_path, "--interval", "1")
    wait_until(lambda: query(database, "SELECT COUNT(DISTINCT epoch) FROM node_samples") == [(2,)], what="a new life")
    assert set(first_life) <= set(query(database, "SELECT epoch, seq FROM node_samples"))


def test_a_taken_port_is_named_with_the_cure(nodetide):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = nodetide.run("up", "--listen", address)
    assert result.returncode == 1
    assert f"cannot listen on {address}: Address already in use; give --listen" in result.stderr
    assert f"or stop process {os.getpid()}" in result.stderr


@pytest.mark.full
def test_two_cannot_share_a_folder_and_no_role_outlives_a_killed_up(nodetide):
    up, url = start_up(nodetide)
    assert "another `nodetide up` is using" in nodetide.run("up", "--listen", "127.0.0.1:0").stderr
    roles = psutil.Process(up.pid).children(recursive=True)
    up.send_signal(signal.SIGKILL)
    up.wait()
    # The next one waits for them, so it gets the same port.
    successor = nodetide.start("up", "--listen", url.removeprefix("http://"))
    successor.wait_for_output("Ctrl-C stops it")
    assert successor.stop() == 0

    def alive():
        return [role for role in roles if role.is_running() and role.status() != psutil.STATUS_ZOMBIE]

    wait_until(lambda: not alive(), what="the roles to end", ignore=(psutil.NoSuchProcess,))
    assert not is_listening(int(url.rpartition(":")[2]))


def test_up_runs_the_whole_path_on_a_real_broker_when_given_one(nodetide, kafka, cluster, tmp_path):
    _, url = start_up(nodetide, "--kafka", kafka.address, "--cluster", cluster, "--interval", "1", "--data", tmp_path)
    (node,) = wait_until(lambda: get(url, "nodes", up="true")["items"], what="a sample")
    assert next(client.Streams(kafka.address, cluster=cluster).samples(since=0)).node == node["name"]
    assert json.loads(nodetide.run("tail", "samples", "-n", "1", check=True).stdout)["cluster"] == cluster
    wait_until(lambda: query(tmp_path / "history.db", "SELECT 1 FROM node_samples"), what="a stored sample")
    assert not (tmp_path / "log.db").exists()


def test_up_opens_one_port_and_is_found_by_commands_and_by_python(nodetide, monkeypatch):
    up, url = start_up(nodetide, "--cluster", "lab", "--interval", "1")
    family = [psutil.Process(up.pid), *psutil.Process(up.pid).children(recursive=True)]
    ports = {each.laddr.port for role in family for each in role.net_connections() if each.status == "LISTEN"}
    assert ports == {int(url.rpartition(":")[2])}

    assert json.loads(nodetide.run("tail", "samples", "-n", "1", check=True).stdout)["cluster"] == "lab"
    assert "no topic nodetide.default.samples" in nodetide.run("tail", "samples", "--cluster", "default").stderr
    monkeypatch.setenv("XDG_STATE_HOME", str(nodetide.state_home))
    assert next(client.Streams().samples(group="mine", since=0)).seq == 0


def test_after_sigkill_it_stores_every_sample_that_it_had_taken(nodetide, tmp_path):
    database = tmp_path / "history.db"
    up, url = start_up(nodetide, "--data", tmp_path, "--interval", "1")
    (node,) = wait_until(lambda: get(url, "nodes", up="true")["items"], what="a sample")

    def newest():
        return get(url, f"nodes/{node['name']}")["sample"]

    # While this holds the database, the samples are nowhere but in the log.
    with closing(sqlite3.connect(database, timeout=60)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        blocked_at = newest()["seq"]
        last = wait_until(lambda: (sample := newest())["seq"] > blocked_at + 2 and sample, what="more samples")
        up.signal_group(signal.SIGKILL)
        up.wait()

    def stored():
        sql = "SELECT seq FROM node_samples WHERE epoch = ? AND seq <= ? ORDER BY seq"
        return [seq for (seq,) in query(database, sql, last["epoch"], last["seq"])]

    assert last["seq"] not in stored()
    start_up(nodetide, "--data", tmp_path, "--interval", "1")
    wait_until(lambda: stored() == list(range(last["seq"] + 1)), what="every sample")


@pytest.mark.full
def test_a_finding_that_was_open_in_a_history_older_than_the_log_is_resolved(nodetide, tmp_path):
    with open_store(f"sqlite:///{tmp_path}/history.db", "c") as store:
        store.write_findings([finding("job_oom_killed:7@1-2", rule="job_oom_killed", job="7")])
        quick = short_windows(job_oom_killed=0)
        start_up(nodetide, "--data", tmp_path, "--cluster", "c", "--interval", "1", env=quick)
        wait_until(lambda: not store.open_findings(), 120, "it to resolve")


@pytest.mark.full
def test_a_fast_simulation_is_paced_so_that_the_small_log_drops_nothing(nodetide, tmp_path):
    # About 150 MB, where the log keeps 32.
    fleet = {"PAST": 3000, "DURATION": 3000, "FAULT_RATE": 0, "QUEUES": "shared"}
    env = {f"NODETIDE_SIMULATE_{name}": value for name, value in fleet.items()} | {"NODETIDE_LOCAL_LOG_MIB": 32}
    up, _ = start_up(nodetide, "--simulate", "150", "--data", tmp_path, env=env)
    up.wait_for_output("published", timeout=400)
    assert up.stop(signal.SIGINT) == 0
    counts = query(tmp_path / "history.db", "SELECT COUNT(*) FROM node_samples GROUP BY node")
    assert len(counts) > 130
    assert set(counts) == {(3000 / 10,)}
