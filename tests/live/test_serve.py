"""The `serve` command on real Kafka."""

import httpx
import msgspec
import pytest
from msgspec.structs import replace

from nodetide_schemas.state import StateMessage
from nodetide_schemas.topics import REJECTED, SAMPLES, STATE
from tests.live import examples
from tests.live.examples import SNAPSHOT, part, sample
from tests.live.serving import parse_metrics
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port, wait_until

QUICK = {"NODETIDE_SERVE_STATE_INTERVAL": "0.5", "NODETIDE_KAFKA_PROPERTIES_HEARTBEAT_INTERVAL_MS": "300"}


class Server:
    def __init__(self, nodetide, brokers, cluster):
        self.address = f"127.0.0.1:{free_port()}"
        flags = ["--kafka", brokers, "--cluster", cluster, "--listen", self.address]
        # A slow machine must not push the test's samples out of the time that a new server reads.
        self.process = nodetide.start("serve", *flags, env=QUICK | {"NODETIDE_AGENT_INTERVAL": "600"})
        self.process.wait_for_output("listening on")
        self._client = httpx.Client(base_url=f"http://{self.address}", trust_env=False, timeout=60)

    def get(self, path):
        return self._client.get(path)

    def metrics(self):
        return parse_metrics(self.get("/metrics").text)

    def wait_until_ready(self):
        self.process.wait_until(lambda: self.get("/readyz").status_code == 200)
        return self


@pytest.fixture
def start(nodetide, settings):
    return lambda: Server(nodetide, settings.kafka.brokers, settings.cluster).wait_until_ready()


def publish_example(publisher):
    publisher.snapshot(SNAPSHOT)
    publisher.sample(*(replace(each, interval=600) for each in examples.SAMPLES))
    publisher.finding(examples.FINDINGS[0])


def state_topic(publisher):
    """Return what compaction would leave."""
    latest = dict(publisher.read(STATE))
    return {key: msgspec.json.decode(value, type=StateMessage) for key, value in latest.items() if value is not None}


def test_the_state_topic_has_a_login_node_but_neither_its_sessions_nor_its_users(publisher, start):
    publisher.sample(replace(examples.LOGIN, interval=600))
    start()
    wait_until(lambda: {"job/login1:800", "user/carol"} <= state_topic(publisher).keys())

    publish_example(publisher)

    state = wait_until(lambda: "job/login1:800" not in (state := state_topic(publisher)) and state)
    wait_until(lambda: [key for key in state_topic(publisher) if "login1" in key or "carol" in key] == ["node/login1"])
    assert (state["node/login1"].node.unlisted, state["node/login1"].node.sessions) == (True, 4)


def test_a_new_server_has_everything_at_once_and_sweeps_up_after_the_last(publisher, start):
    publish_example(publisher)
    publisher.send(STATE, "job/1", b'{"v":1,"cluster":"x","ts":0,"kind":"job","name":"1"}')
    server = start()

    found = server.metrics()
    assert (found["nodetide_user_cpus_used", "ana"], found["slurm_queue_pending",]) == (9, 6)
    assert found["nodetide_findings_open", "job_gpu_idle", "warning"] == 1
    expected = "node/n1 node/n2 node/n3 node/g1 user/ana user/bernhard account/physics account/secretlab"
    expected += " queue/short queue/long queue/gpu job/101 job/202 job/103 job/204 job/205"
    wait_until(lambda: set(state_topic(publisher)) == set(expected.split()))
    assert state_topic(publisher)["job/101"].job.cpu_efficiency == 0.75
    assert server.process.stop() == 0


def test_two_replicas_have_whole_totals_and_publish_each_key_once(publisher, start):
    def send(seq, jobs):
        publisher.sample(*(sample(f"n{n}", seq, interval=600, jobs=jobs(n)) for n in range(24)))

    servers = [start(), start()]
    wait_until(lambda: all(server.metrics()["nodetide_serve_partitions",] == 6 for server in servers))
    assert sum(server.metrics()["nodetide_serve_leader",] for server in servers) == 1

    publisher.send(SAMPLES, "n1", b"\xff junk")
    send(0, lambda n: [part(str(n), cpus_used=0.5)])
    for server in servers:
        wait_until(lambda server=server: server.metrics().get(("nodetide_user_cpus_used", "ana")) == 12)
        assert server.metrics()["nodetide_serve_unreadable_messages_total",] == 1
    wait_until(lambda: len(state_topic(publisher)) == 24 + 24 + 1)
    job_keys = [key for key, _ in publisher.read(STATE) if key.startswith("job/")]
    assert sorted(job_keys) == sorted(f"job/{n}" for n in range(24))

    # The jobs end while half of the keys have no owner.
    assert servers[0].process.stop() == 0
    send(1, lambda _: [])
    wait_until(lambda: set(state_topic(publisher)) == {f"node/n{n}" for n in range(24)})
    found = servers[1].metrics()
    assert (found["nodetide_serve_leader",], ("nodetide_user_cpus_used", "ana") in found) == (1, False)
    assert [key for key, _ in publisher.read(REJECTED)] == ["n1"]


@pytest.mark.full
def test_prometheus_counts_two_replicas_once(publisher, start, prometheus):
    publish_example(publisher)
    server = prometheus([start().address, start().address])
    server.wait_for("count(nodetide_cluster_cpus_used) == 2")

    once = "sum(nodetide_user_cpus_used and on (instance) nodetide_serve_leader == 1)"
    wait_until(lambda: server.value(once) == 11)
    assert server.value("sum(max without (instance) (nodetide_user_cpus_used))") == 11
    assert server.value("max(scrape_samples_scraped)") == server.value("count({__name__=~'nodetide.*|slurm.*'})") / 2


@pytest.mark.full
def test_a_server_rides_out_the_loss_of_its_broker(nodetide, tmp_path, cluster):
    with KafkaCluster(tmp_path) as kafka:
        nodetide.run("topics", "--kafka", kafka.address, "--cluster", cluster, check=True)
        server = Server(nodetide, kafka.address, cluster).wait_until_ready()
        kafka.brokers[0].kill()
        wait_until(lambda: server.metrics()["nodetide_serve_connected",] == 0)
        kafka.brokers[0].start()

        nodetide.start("agent", "--kafka", kafka.address, "--cluster", cluster, "--node", "n1", "--interval", "1")
        wait_until(lambda: server.metrics().get(("nodetide_node_up", "n1")), timeout=120)
        kafka.brokers[0].kill()
        wait_until(lambda: server.metrics()["nodetide_node_up", "n1"] == 0)
        assert server.process.stop() == 0


def test_an_unreachable_broker_is_named_and_the_server_is_not_ready(nodetide):
    brokers = f"127.0.0.1:{free_port()}"
    server = Server(nodetide, brokers, "x")
    server.process.wait_for_output(f"Kafka at {brokers} cannot be reached")

    assert (server.get("/healthz").status_code, server.get("/readyz").status_code) == (200, 503)
    taken = nodetide.run("serve", "--kafka", brokers, "--listen", server.address)
    assert f"cannot listen on {server.address}" in taken.stderr
    assert server.process.stop() == 0
