"""The OTLP sink, against VictoriaMetrics, and against one that answers as it is told."""

import gzip
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.sinks import otlp_target
from nodetide_consumers.sinks.otlp_target import OtlpTarget
from nodetide_consumers.store import StoreUnavailable
from nodetide_consumers.store.target import Received
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Gpu, JobGpu, Sample
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.simulate import SimulateSettings
from tests.history.make import GIB, HOUR, MINUTE, T0, part, sample
from tests.history.test_sink import Bench
from tests.services.prometheus import VictoriaMetrics


@pytest.fixture
def receiver():
    """`answers` holds (status, headers, body) for the next requests, and then it says 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(ExportMetricsServiceRequest.FromString(body))
            server.seen = self.path, self.headers
            status, headers, text = server.answers.pop(0) if server.answers else (200, {}, b"")
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(text)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], []
        server.target = lambda: closing(OtlpTarget(Settings(store=f"otlp+http://127.0.0.1:{server.server_port}")))
        server.sizes = lambda: [len(request.resource_metrics) for request in server.requests]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def records(count):
    return [Received(each, each.ts) for each in (sample(seq, cpu_busy=0.5) for seq in range(count))]


def test_a_fleets_samples_are_sent_with_the_sites_headers(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20s3cret, X-Scope-OrgID=hpc")
    fleet = Fleet(SimulateSettings(nodes=20, seed=1), cluster="sim", start_ms=T0, interval=10, poll_interval=60)
    samples = [Received(message, taken) for taken, message in fleet.messages(25) if isinstance(message, Sample)]
    with receiver.target() as target:
        assert target.write(samples).stored == sum(receiver.sizes()) == len(samples)
    assert (receiver.seen[0], receiver.seen[1]["Authorization"]) == ("/v1/metrics", "Bearer s3cret")
    names = {metric.name for each in receiver.requests[0].resource_metrics for metric in each.scope_metrics[0].metrics}
    assert {"system.cpu.utilization", "system.network.io", "hw.gpu.utilization", "nodetide.user.cpu.usage"} <= names


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_busy_receiver_is_asked_again_when_it_says_and_gets_nothing_twice(receiver, monkeypatch, status):
    monkeypatch.setattr(otlp_target, "_REQUEST_BYTES", 1)
    receiver.answers = [(200, {}, b""), (status, {"Retry-After": 120}, b"")]
    batch, start = records(3), time.monotonic()
    with receiver.target() as target:
        for waited in (0, 100):
            monkeypatch.setattr(otlp_target.time, "monotonic", lambda waited=waited: start + waited)
            with pytest.raises(StoreUnavailable, match=f"HTTP {status}"):
                target.write(batch)
        assert len(receiver.requests) == 2
        monkeypatch.setattr(otlp_target.time, "monotonic", lambda: start + 121)
        assert target.write(batch).stored == 3
    assert len(receiver.requests) == 4 and receiver.requests[1] == receiver.requests[2] != receiver.requests[0]


def test_what_is_refused_is_not_sent_again_and_a_backlog_takes_no_current_sample_with_it(receiver, caplog):
    receiver.answers = [(400, {}, b"too old"), (413, {}, b"")]
    late = sample(0, "n2", ts=T0 - HOUR, age=3600.0)
    with receiver.target() as target:
        written = target.write([*records(4), Received(late, T0)])
    assert (written.stored, written.refused, receiver.sizes()) == (4, 1, [1, 4, 2, 2])
    assert "refused 1 samples with HTTP 400, and they are not sent again: too old" in caplog.text


def test_a_partial_success_is_logged_and_any_other_failure_stops_the_sink(receiver, caplog):
    partly = ExportMetricsServiceResponse(partial_success={"rejected_data_points": 2, "error_message": "quota"})
    receiver.answers = [(200, {}, partly.SerializeToString()), (401, {}, b"who are you")]
    with receiver.target() as target:
        target.write(records(1))
        with pytest.raises(NodetideError, match="HTTP 401: who are you") as failure:
            target.write(records(1))
    assert not isinstance(failure.value, StoreUnavailable) and "but for 2 data points: quota" in caplog.text


def test_a_real_receiver_gets_each_sample_at_its_own_time_and_a_backlog_fills_its_gap(
    kafka, cluster, nodetide, tmp_path
):
    start = now_ms() // MINUTE * MINUTE - 20 * MINUTE

    def send(seqs):
        gpu = {"gpus": [JobGpu(uuid="g", util=0.5)]}
        jobs = [
            part("7", cpus_used=2.0, mem=GIB, **gpu),
            part("8", cpus_used=1.5, mem=GIB),
            part("9", user='b"ob', mem=GIB),
        ]
        node = {"cpu_user": 0.25, "gpus": [Gpu(uuid="g", util=0.5)], "extra": {'fan_rpm{fan="1"}': 900.0}}
        ages = {seq: (now_ms() - start) / 1000 - 10 * seq for seq in seqs}
        bench.send(
            "samples",
            [
                sample(n, cluster=cluster, start=start, age=ages[n], jobs=jobs[: 1 if n > 100 else 3], **node)
                for n in seqs
            ],
        )

    def at(seq, expression):
        found = prometheus.get("/api/v1/query", query=expression, time=start / 1000 + 10 * seq).json()["data"]["result"]
        return [float(series["value"][1]) for series in found]

    bench = Bench(kafka.address, cluster, nodetide)
    with VictoriaMetrics(tmp_path) as prometheus:
        send([*range(10), *range(90, 110)])
        sink = bench.start(f"otlp+{prometheus.url}{prometheus.otlp_path}")
        prometheus.wait_for("count_over_time(system_cpu_utilization_ratio[1h]) == 30")
        prometheus.stop()
        send(range(10, 90))
        sink.wait_for_output("cannot be reached")
        prometheus.start()
        prometheus.wait_for("count_over_time(system_cpu_utilization_ratio[1h]) == 110")
        assert at(50, 'timestamp(system_cpu_utilization_ratio{cpu_mode="user"})') == [start / 1000 + 500]
        assert at(50, 'nodetide_user_cpu_usage{user_name="ana"}') == [3.5]
        assert at(50, """nodetide_job_memory_usage_bytes{job_id="9",user_name='b"ob'}""") == [GIB]
        assert at(50, 'nodetide_job_gpu_usage{job_id="7"}') + at(50, 'nodetide_extra_fan_rpm{fan="1"}') == [0.5, 900]
        # The jobs that have ended leave the sum at once, and not after five minutes.
        assert at(100, "sum(nodetide_job_cpu_usage)") + at(101, "sum(nodetide_job_cpu_usage)") == [3.5, 2.0]
    assert sink.metric("rejected_messages_total") == 0
