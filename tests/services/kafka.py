"""Apache Kafka in KRaft mode, run from jars that Maven resolves once into the user's cache.

`python -m tests.services.kafka` runs a broker until it is stopped. Put its address in TEST_KAFKA, and
test runs use it instead of starting their own.
"""

import argparse
import base64
import contextlib
import fcntl
import functools
import hashlib
import os
import re
import signal
import tempfile
import uuid
from pathlib import Path

from tests.services.processes import Process, Service, Unavailable, find_program, free_port, run_checked

POM = Path(__file__).with_name("kafka-pom.xml")
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

# These trade peak speed for a cheap start.
QUICK_START = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
LOGGING = [
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # says when the broker is ready
    "-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=info",  # says what an ACL refused
]
PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "log.index.size.max.bytes": 1 << 18,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "num.network.threads": 2,
    "num.io.threads": 4,
}


@functools.cache
def _java():
    java = find_program("java", "default-jre-headless")
    version = re.search(r'version "(\d+)', run_checked([java, "-version"], check=False).stderr)
    if version is None or int(version[1]) < 17:
        raise Unavailable("Kafka needs Java 17 or newer: apt-get install default-jre-headless")
    return java


@functools.cache
def _jars():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nodetide-tests")
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            maven = [find_program("mvn", "maven"), "--batch-mode", "--quiet", "--file", POM]
            run_checked(
                [*maven, COPY_DEPENDENCIES, "-DincludeScope=runtime", f"-DoutputDirectory={partial}"], timeout=500
            )
            partial.rename(jars)
    return jars


class Broker:
    """One broker and controller. Its `properties` may be changed before any start."""

    def __init__(self, directory, node_id, listeners, java_options):
        self.directory = directory
        self.node_id = node_id
        self.ports = {name: free_port() for name in listeners}
        self.address = f"127.0.0.1:{self.ports['PLAINTEXT']}"
        self.process = None
        self._java_options = java_options
        self.properties = {
            "node.id": node_id,
            "log.dirs": directory / "data",
            "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in self.ports.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in listeners.items()),
        }

    def _write_properties(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / "server.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in self.properties.items()))
        return path

    def _java_command(self, *arguments):
        return [_java(), *self._java_options, *LOGGING, "-cp", _jars() / "*", *arguments]

    def format(self, cluster_id, arguments):
        if not (self.directory / "data" / "meta.properties").exists():
            options = [f"--cluster-id={cluster_id}", "--config", self._write_properties(), *arguments]
            run_checked(self._java_command("kafka.tools.StorageTool", "format", *options))

    @property
    def running(self):
        return self.process is not None and self.process.running

    def start(self, wait=True):
        if not self.running:
            command = self._java_command("kafka.Kafka", self._write_properties())
            self.process = Process(command, self.directory / "broker.log")
        if wait:
            self.process.wait_for_output("Kafka Server started", timeout=240)

    def stop(self):
        """Shut down in good order, handing leadership over first."""
        if self.process:
            self.process.stop(timeout=60)

    def kill(self):
        if self.process:
            self.process.kill()

    def restart(self, wait=True):
        """Start again on the same ports and data, after a SIGKILL if it is still running."""
        self.kill()
        self.start(wait)

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()


class KafkaCluster(Service):
    """A cluster of `brokers` brokers. With three, topics of the default replication survive losing any one.

    properties        broker settings, over the defaults
    listeners         more listeners, such as {"SECURE": "SASL_SSL"}; see `address_of`
    format_arguments  for the storage tool, such as ["--add-scram", "SCRAM-SHA-512=[name=a,password=b]"]
    quick_start       False gives the JVM its optimising compiler and usual collector, for benchmarks
    """

    def __init__(
        self,
        directory,
        brokers=1,
        *,
        properties=None,
        listeners=None,
        format_arguments=(),
        heap="384m",
        quick_start=True,
    ):
        listeners = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        java_options = [f"-Xmx{heap}", *(QUICK_START if quick_start else [])]
        self.directory = Path(directory).absolute()
        self.brokers = [
            Broker(self.directory / f"broker{node_id}", node_id, listeners, java_options)
            for node_id in range(1, brokers + 1)
        ]
        self.address = self.address_of("PLAINTEXT")
        self._cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._format_arguments = format_arguments
        for broker in self.brokers:
            broker.properties |= PROPERTIES | self._replication() | (properties or {})

    def _replication(self):
        replicas = min(len(self.brokers), 3)
        majority = replicas // 2 + 1
        voters = (f"{broker.node_id}@127.0.0.1:{broker.ports['CONTROLLER']}" for broker in self.brokers)
        return {
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "min.insync.replicas": majority,
            "transaction.state.log.min.isr": majority,
        }

    def address_of(self, listener):
        """The bootstrap address of a listener: every broker's host:port, joined by commas."""
        return ",".join(f"127.0.0.1:{broker.ports[listener]}" for broker in self.brokers)

    def start(self):
        """Start every broker that is not running, and wait until all are ready."""
        for broker in self.brokers:
            broker.format(self._cluster_id, self._format_arguments)
        # No broker is ready before a majority is up, so launch them all first.
        for broker in self.brokers:
            broker.start(wait=False)
        for broker in self.brokers:
            broker.start()

    def stop(self):
        """Kill every broker: an orderly shutdown takes seconds, and far longer once the quorum is gone."""
        for broker in self.brokers:
            broker.kill()


def main():
    parser = argparse.ArgumentParser(description="Run a throwaway Kafka on loopback until it is stopped.")
    parser.add_argument("--brokers", type=int, default=1)
    parser.add_argument("--heap", default="1g")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="nodetide-kafka-") as directory,
        KafkaCluster(directory, options.brokers, heap=options.heap) as cluster,
    ):
        print(f"export TEST_KAFKA={cluster.address}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
