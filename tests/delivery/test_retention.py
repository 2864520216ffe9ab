"""A sink that was away for longer than Kafka keeps messages."""

import httpx
from confluent_kafka import TopicPartition, murmur2
from confluent_kafka.admin import AdminClient

from tests.delivery.helpers import make_topics, publish, sample_json
from tests.services.processes import free_port


def test_what_retention_took_from_a_sink_is_counted_and_logged(nodetide, kafka, cluster):
    make_topics(kafka.address, cluster)
    topic, port = f"nodetide.{cluster}.samples", free_port()

    def start_sink():
        flags = ["--kafka", kafka.address, "--cluster", cluster]
        return nodetide.start(
            "sink", "sqlite:///history.db", *flags, env={"NODETIDE_HEALTH_LISTEN": f"127.0.0.1:{port}"}
        )

    def send(seqs):
        publish(kafka.address, topic, [(b"n1", sample_json(cluster, seq=seq)) for seq in seqs])

    def counted(name):
        lines = httpx.get(f"http://127.0.0.1:{port}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"nodetide_sink_{name}_total"))

    send(range(3))
    sink = start_sink()
    sink.wait_until(lambda: counted("samples") == 3, ignore=httpx.TransportError)
    assert sink.stop() == 0
    send(range(3, 9))
    admin = AdminClient({"bootstrap.servers": kafka.address})
    for deletion in admin.delete_records([TopicPartition(topic, murmur2(b"n1", 12), 7)]).values():
        deletion.result()

    sink = start_sink()

    sink.wait_until(lambda: (counted("samples"), counted("missing_samples")) == (2, 4), ignore=httpx.TransportError)
    assert counted("expired_messages") == 4
    assert "retention removed 4 messages" in sink.output()
