"""The archive's sink against real Kafka."""

import duckdb

from tests.history.make import finished
from tests.history.test_sink import Bench
from tests.services.processes import wait_until
from tests.system.running import start_up

NODES = [f"n{number}" for number in range(20)]
COUNTS = "SELECT COUNT(*), COUNT(DISTINCT (node, seq)), (SELECT COUNT(*) FROM runs) FROM job_samples"


def test_two_sinks_share_the_work_and_a_killed_one_loses_nothing(place, kafka, cluster, nodetide):
    def wait_for(rounds):
        wanted = [(rounds * len(NODES), rounds * len(NODES), 1)]
        wait_until(lambda: place.query(COUNTS) == wanted, 90, f"{rounds} rounds", ignore=(duckdb.Error,))

    nodetide.env |= (place._s3.env if place._s3 else {}) | {"NODETIDE_SINK_ARCHIVE_FLUSH_S": "2"}
    bench = Bench(kafka.address, cluster, nodetide)
    sinks = [bench.start(place.url, session_timeout_ms=6000) for _ in range(2)]
    bench.send("jobs", [finished(cluster=cluster)])
    bench.send_samples(range(5), NODES)
    wait_for(5)
    bench.send_samples(range(3, 10), NODES)
    sinks[0].kill()
    wait_for(10)
    assert sinks[1].stop() == 0 and "Traceback" not in sinks[1].output()


def test_a_stopping_sink_writes_what_it_holds_and_commits_no_sooner(folder, kafka, cluster, nodetide):
    bench = Bench(kafka.address, cluster, nodetide)
    bench.send("jobs", [finished(cluster=cluster)])
    for rounds in (2, 4):
        bench.send_samples(range(rounds - 2, rounds), NODES)
        sink = bench.start(folder.url)
        sink.wait_until(lambda sink=sink: sink.metric("stored_timestamp_seconds"), ignore=StopIteration)
        assert sink.stop() == 0
        assert "going back" not in sink.output()
    assert folder.query(COUNTS) == [(80, 80, 1)]


def test_it_finds_a_running_up(folder, nodetide):
    start_up(nodetide, env={"NODETIDE_AGENT_INTERVAL": 1})
    sink = nodetide.start("sink", folder.url, env={"NODETIDE_SINK_ARCHIVE_FLUSH_S": 1})
    sink.wait_until(lambda: folder.query("SELECT mem_total FROM node_samples")[0][0], ignore=duckdb.Error)
