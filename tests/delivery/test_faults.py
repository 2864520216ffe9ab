"""The database holds every sample that was taken and every run that ended, once, whatever happens on the way."""

import pytest
from confluent_kafka import murmur2
from confluent_kafka.admin import AdminClient

from benchmarks.faults.audit import take_audit
from benchmarks.faults.database import SqliteFile
from benchmarks.faults.kinds import kill_agent_in_outage
from benchmarks.faults.plan import plan_faults, run_faults
from benchmarks.faults.rig import Rig
from tests.services.kafka import KafkaCluster


@pytest.mark.parametrize(
    "store", ["postgres", *(pytest.param(kind, marks=pytest.mark.full) for kind in ("sqlite", "parquet"))]
)
def test_every_sample_is_stored_once_through_every_kind_of_fault(store):
    audit = run_faults(store, plan_faults(seed=7, count=0, with_database=store == "postgres"), seed=7, seconds=10)

    assert (audit.lost, audit.repeated, audit.invented, audit.miscounts) == ([], [], [], [])
    assert audit.taken > audit.harmed == audit.counted_by_agents > 0
    assert audit.runs > 10


@pytest.mark.full
def test_the_audit_fails_when_the_spool_is_disabled():
    audit = run_faults("sqlite", [kill_agent_in_outage], seed=7, seconds=0, agent_env={"NODETIDE_AGENT_SPOOL_MIB": "0"})

    assert len(audit.lost) >= 2
    assert not audit.passed


@pytest.mark.full
def test_three_brokers_lose_one_under_load_and_nothing_is_lost(tmp_path):
    with (
        KafkaCluster(tmp_path / "kafka", brokers=3) as kafka,
        SqliteFile(tmp_path) as database,
        Rig(tmp_path, kafka, database) as rig,
    ):
        rig.start(agents=6)
        flags = ["--kafka", kafka.address, "--cluster", "sim-load"]
        assert "replicas: 3" in rig.commands.run("topics", *flags, check=True).stdout
        load = rig.commands.start("simulate", *flags, "--nodes=300", "--interval=1")
        rig.agents[0].wait_for_samples(3)

        admin = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
        metadata = admin.list_topics(timeout=60)
        leader = metadata.topics[f"nodetide.{rig.cluster}.samples"].partitions[murmur2(b"n0", 12)].leader
        kafka.brokers[leader - 1].kill()
        rig.agents[0].wait_for_samples(3)
        audit = take_audit(rig)

        assert load.running
        assert (audit.lost, audit.repeated, audit.invented, audit.miscounts) == ([], [], [], [])
        assert audit.taken > 30
