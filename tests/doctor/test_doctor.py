"""Each test breaks one thing on purpose, and expects `doctor` to name it."""

import json
import re
import sqlite3
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from nodetide_consumers.store import open_store
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port, wait_until
from tests.system.running import get, start_serve, start_up


@pytest.fixture
def doctor(nodetide):
    def run(*arguments, env=None, **options):
        """Return each line that is not ok as `STATUS NAME: FOUND => FIX`."""
        result = nodetide.run("doctor", "--json", *arguments, env=env, **options)
        checks = [json.loads(line) for line in result.stdout.splitlines()]
        assert result.stderr == ""
        assert result.returncode == any(check["status"] == "failed" for check in checks)
        bad = [check for check in checks if check["status"] in ("warning", "failed")]
        return "\n".join(f"{check['status']} {check['name']}: {check['found']} => {check['fix']}" for check in bad)

    return run


@pytest.fixture
def publish(kafka, cluster, env):
    def send(**changes):
        sample = {"v": 1, "cluster": cluster, "node": "n1", "ts": int(time.time() * 1000), "epoch": "e", "seq": 0}
        producer = Producer({"bootstrap.servers": kafka.address})
        producer.produce(f"nodetide.{cluster}.samples", json.dumps(sample | {"interval": 60} | changes))
        assert producer.flush(30) == 0

    return send


def test_a_working_up_has_no_failure(nodetide, doctor):
    _, url = start_up(nodetide, "--interval", "2")
    wait_until(lambda: get(url, "cluster").get("scheduler") and get(url, "nodes", up="true")["items"], what="data")
    wait_until(lambda: "failed" not in doctor(env={"NODETIDE_POLL_SCHEDULER": "fork"}), what="a clean bill")
    lines = nodetide.run("doctor", "serve", "sink").stdout
    assert {"kafka", "topics", "samples", "clock", "poller", "store", "server"} <= set(re.findall(r"ok +(\w+)", lines))


def test_a_misspelt_setting(doctor):
    assert "did you mean NODETIDE_CLUSTER" in doctor(env={"NODETIDE_CLUSTRE": "x"})


def test_nothing_is_running(doctor):
    assert "failed kafka: no broker is set, and `nodetide up` is not running => Start" in doctor("detect")


@pytest.mark.full
def test_an_unreachable_broker(doctor):
    address = f"127.0.0.1:{free_port()}"
    assert f"failed kafka: Kafka at {address} cannot be reached" in doctor("detect", "--kafka", address)


@pytest.mark.full
def test_a_wrong_password_which_is_not_shown(doctor, tmp_path):
    scram = ["--add-scram", "SCRAM-SHA-512=[name=agent,password=right-password]"]
    properties = {"sasl.enabled.mechanisms": "SCRAM-SHA-512"}
    properties["listener.name.secure.scram-sha-512.sasl.jaas.config"] = (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    )
    with KafkaCluster(
        tmp_path, listeners={"SECURE": "SASL_PLAINTEXT"}, properties=properties, format_arguments=scram
    ) as kafka:
        env = {"NODETIDE_KAFKA_USERNAME": "agent", "NODETIDE_KAFKA_PASSWORD": "wrong-password"}
        found = doctor("detect", "--kafka", kafka.address_of("SECURE"), env=env)
    assert "refused the user name or password" in found and "wrong-password" not in found


def test_a_misspelt_cluster_has_no_topics(doctor, env):
    assert "cluster typo has no topics => Run `nodetide topics`, or give --cluster" in doctor(
        "detect", "--cluster", "typo", env=env
    )


def test_a_topic_made_with_kafkas_defaults(doctor, nodetide, kafka, cluster):
    admin = AdminClient({"bootstrap.servers": kafka.address})
    for future in admin.create_topics([NewTopic(f"nodetide.{cluster}.samples", 1, 1)]).values():
        future.result()
    options = ("--kafka", kafka.address, "--cluster", cluster)
    nodetide.run("topics", *options)
    assert "set message.timestamp.type=LogAppendTime" in doctor("detect", *options)


def test_no_agent_then_a_newer_agent_then_a_stopped_one_then_a_wrong_clock(doctor, env, publish):
    found = doctor("detect", env=env)
    assert "failed samples: no agent has published" in found and "warning poller: no poller" in found
    publish(v=2)
    assert "failed samples: 1 recent messages are unreadable: the message has version 2" in doctor("detect", env=env)
    publish(age=7200)
    assert "failed samples: the newest sample is 2h 00m old" in doctor("detect", env=env)
    publish(ts=int(time.time() + 3 * 3600 + 30) * 1000)
    assert "clock differs from the broker's on n1 (3h 00m ahead)" in doctor("detect", env=env)


def test_a_container_without_the_hosts_proc(doctor, tmp_path):
    assert "has no readable proc/meminfo => In a container" in doctor("agent", env={"NODETIDE_NODE_ROOT": tmp_path})


def test_jobs_whose_cgroups_lack_a_controller(doctor, tmp_path):
    job = tmp_path / "sys/fs/cgroup/memory/slurm/uid_1500/job_90"
    job.mkdir(parents=True)
    (job / "memory.usage_in_bytes").write_text("4096\n")
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text("MemTotal: 1000 kB\n")
    found = doctor("agent", env={"NODETIDE_NODE_ROOT": tmp_path})
    assert "job 90 has no CPU time or no memory in its slurm cgroups (v1)" in found and "jobacct_gather" in found


def test_a_spool_that_cannot_be_made(doctor, tmp_path):
    (tmp_path / "file").touch()
    assert "file is not a folder" in doctor("agent", env={"NODETIDE_AGENT_SPOOL": tmp_path / "file/spool"})


def test_scheduler_commands_that_are_not_installed(doctor, tmp_path):
    found = doctor("poll", env={"NODETIDE_POLL_SCHEDULER": "lsf", "PATH": tmp_path})
    assert re.search(r"failed scheduler: cannot read lsf's jobs: .*bjobs", found)


def test_a_database_that_is_away_or_too_new(doctor, tmp_path):
    found = doctor("sink", "--store", f"postgresql://sink:db-password@127.0.0.1:{free_port()}/history")
    assert re.search("failed store: .*[Cc]onnection", found) and "db-password" not in found
    open_store(f"sqlite:///{tmp_path}/new.db", "default").close()
    with sqlite3.connect(tmp_path / "new.db") as database:
        database.execute("UPDATE nodetide_store SET version = 99")
    assert "tables have version 99" in doctor("sink", "--store", f"sqlite:///{tmp_path}/new.db")


@pytest.mark.full
def test_a_sink_that_is_not_running(doctor, env, publish, tmp_path, cluster):
    store = f"sqlite:///{tmp_path}/history.db"
    open_store(store, cluster).close()
    publish()
    assert "failed sink: 1 samples wait, and none is being stored" in doctor("sink", "--store", store, env=env)


@pytest.mark.full
def test_a_server_of_another_cluster(doctor, nodetide, env, cluster):
    url = start_serve(nodetide, env)
    assert f"serves cluster {cluster}, not default" in doctor("serve", "--server", url)


@pytest.mark.full
def test_the_labs_jobs_are_found_and_a_stopped_controller_is_named(doctor, nodetide, slurm):
    slurm.wait_for_state(slurm.sbatch("sleep 300", "-wnode1", user="alice"), "RUNNING")
    on_node = {"prefix": slurm.command_prefix("node1")}
    wait_until(lambda: "1 in slurm cgroups (v1)" in nodetide.run("doctor", "agent", **on_node).stdout, what="the job")
    assert "scheduler" not in doctor("poll", **on_node)
    slurm.stop_controller()
    try:
        assert re.search("failed scheduler: cannot read slurm's jobs: .*controller", doctor("poll", **on_node))
    finally:
        slurm.start_controller()


def test_two_machines_that_report_under_one_name(doctor, env, publish):
    def uname(host):
        return {"sysname": "Linux", "release": "6.1", "machine": "x86_64", "nodename": host}

    publish(node="restarted", epoch="old", seq=900, age=20)
    publish(node="restarted", epoch="new", seq=0)
    publish(node="cn1", epoch="a", seq=900, age=20, uname=uname("cn1.rack1"))
    publish(node="cn1", epoch="b", seq=70, uname=uname("cn1.rack2"))

    assert "failed names: more than one agent reports as cn1 (cn1.rack1 and cn1.rack2) =>" in doctor("detect", env=env)
