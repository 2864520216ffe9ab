import threading
from collections import Counter

import httpx
import pytest
from msgspec.structs import replace

from nodetide._options import settings_with_rules
from nodetide_consumers.detect.run import run_detect
from nodetide_consumers.model.silences import ActiveSilences
from nodetide_consumers.notify.alertmanager import Alertmanager
from nodetide_consumers.notify.published import PublishedFindings
from nodetide_consumers.notify.webhook import Webhook
from nodetide_runtime.settings import load_settings
from nodetide_runtime.transport import transport_for
from nodetide_runtime.transport.local import log_file
from nodetide_schemas.codec import encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.detect import DetectSettings
from nodetide_schemas.silences import Silence
from nodetide_schemas.topics import FINDINGS
from tests.detect.stream import LiveScene, published, short_windows
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port, wait_until

QUICK_TAKE_OVER = {
    "NODETIDE_KAFKA_PROPERTIES_SESSION_TIMEOUT_MS": 6000,
    "NODETIDE_KAFKA_PROPERTIES_HEARTBEAT_INTERVAL_MS": 500,
}


def publish(settings, *findings):
    transport_for(settings, "test").producer().deliver(FINDINGS, [(each.id, encode(each)) for each in findings])


def finding(name="job_idle:7@1-2", cluster="test", **fields):
    fields = {"severity": "warning", "opened": now_ms() - 5000, "job": "7", "nodes": ["n1"], **fields}
    return Finding(
        v=1, cluster=cluster, id=name, rule=name.partition(":")[0], summary="Idle.", advice="Look.", **fields
    )


def detect(nodetide, settings, *flags, **env):
    env = short_windows(job_stalled=3, node_silent=8) | QUICK_TAKE_OVER | env
    return nodetide.start("detect", "--kafka", settings.kafka.brokers, "--cluster", settings.cluster, *flags, env=env)


def test_alertmanager_is_told_reminded_after_a_restart_and_told_of_the_end(alertmanager):
    sender = Alertmanager(DetectSettings(), alertmanager.url + "/", resend_every=0.5)
    opened = finding(user='a"b\\c\n<ü>', evidence={"cpus": 8})
    sender.update([opened, finding("node_novelty:n1@2", severity="info")])
    sender.start()
    (alert,) = wait_until(alertmanager.alerts)
    assert alert["labels"] == {
        "alertname": "job_idle",
        "cluster": "test",
        "severity": "warning",
        "finding": opened.id,
        "job_id": "7",
        "user": opened.user,
        "node": "n1",
    }
    assert alert["annotations"] == {"summary": "Idle.", "advice": "Look.", "evidence": '{"cpus":8}', "nodes": "n1"}
    alertmanager.stop()  # it keeps alerts only in memory
    wait_until(lambda: sender.failures)
    alertmanager.start()
    wait_until(alertmanager.alerts)
    sender.update([replace(opened, resolved=now_ms() - 1000)])
    wait_until(lambda: not alertmanager.alerts())
    sender.close(5)


def test_an_alert_ends_at_once_though_the_brokers_clock_was_ahead(alertmanager):
    sender, opened = Alertmanager(DetectSettings(), alertmanager.url), finding(opened=now_ms() + 3_600_000)
    sender.update([opened])
    sender.start()
    wait_until(alertmanager.alerts)
    sender.update([replace(opened, resolved=opened.opened)])
    wait_until(lambda: not alertmanager.alerts())
    sender.close(5)


def test_a_change_of_severity_or_of_the_only_node_ends_the_old_alert(alertmanager):
    def firing():
        return [(alert["labels"]["severity"], alert["labels"].get("node")) for alert in alertmanager.alerts()]

    sender, current = Alertmanager(DetectSettings(), alertmanager.url), finding(severity="info", nodes=["n1", "n2"])
    sender.update([current])
    sender.start()
    for change, expected in [
        ({"severity": "warning"}, [("warning", None)]),
        ({"severity": "critical"}, [("critical", None)]),
        ({"nodes": ["n2"]}, [("critical", "n2")]),
        ({"severity": "info"}, []),
        ({"severity": "critical"}, [("critical", "n2")]),
    ]:
        current = replace(current, revision=current.revision + 1, **change)
        sender.update([current])
        wait_until(lambda expected=expected: firing() == expected)
    sender.update([replace(current, summary="Still idle.")])
    wait_until(lambda: [alert["annotations"]["summary"] for alert in alertmanager.alerts()] == ["Still idle."])
    sender.update([replace(current, severity="warning", resolved=now_ms())])  # whatever severity the resolution names
    wait_until(lambda: not firing())
    sender.close(5)


def test_a_restarted_detector_ends_the_alert_that_an_update_left_behind(on_local_log, alertmanager):
    """The last detector published the rise in severity, and died before it had told Alertmanager."""
    warning = finding("job_stalled:7@1-2", on_local_log.cluster)
    critical = replace(warning, severity="critical", revision=1)
    died = Alertmanager(DetectSettings(), alertmanager.url)
    died.update([warning])
    died.start()
    wait_until(alertmanager.alerts)
    died.close(5)
    publish(on_local_log, warning, critical)

    rules = replace(on_local_log.detect.job_stalled, window=600)  # so that the finding is not judged again yet
    detect = replace(on_local_log.detect, alertmanagers=[alertmanager.url], job_stalled=rules)
    stop = threading.Event()
    detector = threading.Thread(target=run_detect, args=(replace(on_local_log, detect=detect), stop))
    detector.start()
    try:
        wait_until(lambda: [alert["labels"]["severity"] for alert in alertmanager.alerts()] == ["critical"])
    finally:
        stop.set()
        detector.join()


def test_the_webhook_hears_each_revision_under_its_own_key_and_the_end_of_what_it_was_told(local_settings, hook):
    def life(name, *steps):
        silences = ActiveSilences([], 0)
        published, current = PublishedFindings("warning", (), lambda each: each.nodes), None
        for step in steps:
            changes = []
            if step in ("silence", "end"):
                quiet = Silence(v=1, cluster="c", id="s", start=0, end=9, finding=name, reason="Known.")
                silences = ActiveSilences([quiet] if step == "silence" else [], 0)
            elif step == "resolve":
                changes = [replace(current, resolved=now_ms())]
            elif current:
                changes = [current := replace(current, severity=step, revision=current.revision + 1)]
            else:
                changes = [current := finding(name, local_settings.cluster, severity=step)]
            publish(local_settings, *published.revise(changes, silences))

    life("never", "silence", "critical", "warning", "resolve")
    life("slight", "info", "silence", "end", "resolve")
    life("rises", "info", "warning", "critical", "resolve")
    life("fades", "warning", "info", "resolve")
    life("muted", "warning", "silence", "critical", "resolve")
    life("again", "warning", "silence", "end", "critical", "resolve")
    expected = ["rises:open:1", "rises:open:2", "rises:resolved", "fades:open", "fades:open:1", "fades:resolved"]
    expected += ["muted:open", "muted:resolved", "again:open", "again:open:2", "again:open:3", "again:resolved"]
    sender = Webhook(local_settings, hook.url)
    sender.start()
    wait_until(lambda: len(hook.taken) >= len(expected))
    sender.close(5)
    assert sorted(headers["Idempotency-Key"] for headers in hook.headers) == sorted(expected)


def test_the_webhook_retries_in_order_and_drops_only_what_is_refused(settings, hook, caplog):
    first = finding(cluster=settings.cluster)
    publish(settings, first, replace(first, resolved=now_ms()), replace(first, id="quiet", severity="info"))
    hook.status = 503
    sender = Webhook(settings, hook.url.replace("://", "://ana:pw@"))
    sender.start()
    wait_until(lambda: hook.attempts >= 2)
    hook.status = 200
    wait_until(lambda: len(hook.taken) == 2)
    assert [(body["id"], "resolved" in body) for body in hook.taken] == [(first.id, False), (first.id, True)]
    assert hook.headers[1]["Idempotency-Key"] == f"{first.id}:resolved"
    assert hook.headers[1]["Authorization"] == "Basic YW5hOnB3"

    hook.status = 400
    publish(settings, replace(first, id="refused"))
    wait_until(lambda: sender.dropped == 1)
    sender.close(5)
    assert "answered HTTP 503" in caplog.text
    assert "secret-path" not in caplog.text


def test_a_dead_receiver_stalls_nothing_and_misses_nothing(nodetide, settings, hook, alertmanager):
    hook.status = None
    receivers = ["--webhook", hook.url, "--alertmanager", hook.url, "--alertmanager", alertmanager.url]
    port = free_port()
    with LiveScene(settings) as scene:
        detector = detect(nodetide, settings, *receivers, NODETIDE_HEALTH_LISTEN=f"127.0.0.1:{port}")
        with scene.lock:
            scene.run("7", cpus_used=0.0)
        (alert,) = wait_until(alertmanager.alerts)
        detector.wait_until(lambda: hook.attempts >= 2)
        with scene.lock:
            scene.end("7")
        detector.wait_until(lambda: not alertmanager.alerts())
        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics").text
        assert f'nodetide_detect_findings_opened_total{{cluster="{settings.cluster}",role="detect"}} 1.0' in metrics
        assert httpx.get(f"http://127.0.0.1:{port}/readyz").status_code == 200
        opened, resolved = wait_until(lambda: (found := published(settings))[1:] and found)
        assert (opened.id, opened.rule, resolved.id) == (alert["labels"]["finding"], "job_stalled", opened.id)
        detector.kill()

        hook.status = 200
        detector = detect(nodetide, settings, "--webhook", hook.url)
        detector.wait_until(lambda: len(hook.taken) >= 2)
        assert [(body["id"], "resolved" in body) for body in hook.taken] == [(opened.id, False), (opened.id, True)]
        assert detector.stop() == 0
    assert published(settings) == [opened, resolved]


@pytest.mark.full
def test_replicas_share_the_work_and_one_takes_over_when_the_other_dies(nodetide, settings, alertmanager):
    def start():
        return detect(nodetide, settings, "--alertmanager", alertmanager.url)

    def alerted():
        return {alert["labels"]["job_id"] for alert in alertmanager.alerts()}

    with LiveScene(settings) as scene:
        replicas = [start(), start()]
        for replica in replicas:
            replica.wait_for_output("has 6 of 12 partitions")
        with scene.lock:
            for job in range(20):
                scene.run(str(job), cpus_used=0.0, job={"user": f"user{job}"})
        wait_until(lambda: len(alerted()) == len(published(settings)) == 20)
        counts = [replica.output().count("opened job_stalled") for replica in replicas]
        assert sum(counts) == 20
        assert min(counts) > 0

        replicas[0].kill()
        with scene.lock:  # while half of the keys have no owner
            for job in range(10):
                scene.end(str(job))
                scene.run(str(20 + job), cpus_used=0.0, job={"user": f"user{job}"})
        wait_until(lambda: alerted() == {str(job) for job in range(10, 30)}, 120)
        assert replicas[1].stop() == 0
    events = Counter((int(event.job), event.resolved is not None) for event in published(settings))
    assert events == Counter([(job, False) for job in range(30)] + [(job, True) for job in range(10)])


@pytest.fixture
def on_local_log(local_settings):
    flags = {"local_log.file": local_settings.local_log.file, "cluster": local_settings.cluster}
    return load_settings(None, short_windows(job_stalled=3), flags, extended=settings_with_rules)


@pytest.mark.full
def test_a_running_detector_follows_a_broker_whose_clock_steps_back(on_local_log, monkeypatch):
    stop = threading.Event()
    detector = threading.Thread(target=run_detect, args=(on_local_log, stop))
    with LiveScene(on_local_log) as scene:
        with scene.lock:
            scene.run("7", cpus_used=0.0, age=7200)
        detector.start()
        try:
            wait_until(lambda: published(on_local_log))
            with scene.lock:
                scene.clock_error = -3_600_000
                monkeypatch.setattr(log_file, "now_ms", lambda: scene.now)
                scene.end("7")
                scene.run("8", cpus_used=0.0)
            wait_until(lambda: len(published(on_local_log)) >= 3)
        finally:
            stop.set()
            detector.join()
    events = sorted((event.job, event.resolved is not None) for event in published(on_local_log))
    assert events == [("7", False), ("7", True), ("8", False)]


def test_the_findings_that_were_open_at_the_start_are_kept_or_resolved(on_local_log):
    settings, stop = on_local_log, threading.Event()
    still, ended = (
        finding("job_stalled:7@1-2", settings.cluster),
        finding("job_stalled:8@1-2", settings.cluster, job="8"),
    )
    publish(settings, still, ended)
    detector = threading.Thread(target=run_detect, args=(settings, stop))
    with LiveScene(settings) as scene:
        with scene.lock:
            scene.run("7", cpus_used=0.0)
            scene.run("9", cpus_used=0.0)
        detector.start()
        try:
            wait_until(lambda: len(published(settings)) >= 4)
        finally:
            stop.set()
            detector.join()
    events = sorted((event.job, event.resolved is not None) for event in published(settings))
    assert events == [("7", False), ("8", False), ("8", True), ("9", False)]


@pytest.mark.full
def test_it_waits_for_kafka_and_reports_a_stream_that_stops_once(nodetide, tmp_path):
    with KafkaCluster(tmp_path) as kafka:
        settings = Settings(cluster="test", kafka=replace(Settings().kafka, brokers=kafka.address))
        detector = detect(nodetide, settings)
        detector.wait_for_output("run `nodetide topics`")
        nodetide.run("topics", "--kafka", kafka.address, "--cluster", "test", check=True)
        with LiveScene(settings):
            detector.wait_for_output("took over")
        detector.wait_for_output("opened node_silent")
        kafka.brokers[0].restart()
        with LiveScene(settings) as scene:
            scene.seconds = 10_000
            detector.wait_for_output("resolved node_silent")
            opened, resolved = wait_until(lambda: (found := published(settings))[1:] and found)
        assert (opened.node_count, resolved.id) == (4, opened.id)
        kafka.brokers[0].kill()
        assert detector.stop() == 0


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--alertmanager", "localhost:9093"], {}, "detect.alertmanagers needs a URL that starts with http"),
        ([], {"NODETIDE_DETECT_WEBHOOK_FILE": "missing"}, "cannot read detect.webhook_file missing"),
        (["--webhook", "https://127.0.0.1"], {"NODETIDE_DETECT_CA_FILE": "missing"}, "detect.ca_file missing"),
    ],
)
def test_a_bad_receiver_is_refused_at_the_start(nodetide, flags, env, words):
    result = nodetide.run("detect", "--kafka", f"127.0.0.1:{free_port()}", *flags, env=env)
    assert result.returncode == 1
    assert words in result.stderr
