"""The poller's promises when a command, Kafka or accounting fails."""

import json
import os
from types import SimpleNamespace

import pytest

from benchmarks.poller import MadeUpSlurm
from nodetide_agent.poller.accounting import RunPublisher
from nodetide_agent.poller.poller import Poller
from nodetide_agent.poller.schedulers.common.records import skip_damaged
from nodetide_agent.poller.schedulers.errors import UnreadableOutput
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.slurm.command_source import CommandSource
from nodetide_agent.poller.schedulers.slurm.controller_cache import ControllerCache
from nodetide_agent.poller.schedulers.slurm.privacy import Hidden
from nodetide_runtime.transport import Cause, TransportError
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Job
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.poll import PollSettings
from tests.history.make import snapshot


def test_failed_hung_and_silent_commands_cost_only_their_own_source(tmp_path, monkeypatch):
    scripts = {"sinfo": "exec sleep 600", "squeue": "", "sshare": "exit 1", "sdiag": "echo Server thread count: 3"}
    for name, script in {**scripts, "scontrol": "exit 1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    poller = Poller(Settings(poll=PollSettings(scheduler="slurm", timeout=3)))
    first = poller.poll()
    assert [name for name, status in first.sources.items() if not status.error] == ["statistics"]
    assert "was ended" in first.sources["nodes"].error
    for name in ("sinfo", "sdiag"):
        (tmp_path / name).write_text("#!/bin/sh\nexit 1\n")
    second = poller.poll()
    assert second.statistics == {"threads": 3}
    assert second.sources["statistics"].error and second.sources["statistics"].read_at == first.ts


def test_the_checkpoint_waits_for_kafka_and_for_hidden_jobs_and_late_rows_are_caught(tmp_path):
    path, day_ago = tmp_path / "checkpoint", now_ms() - 86_400_000
    path.write_text(json.dumps({"v": 1, "cluster": "default", "scheduler": "slurm", "through": day_ago}))
    rows, sent, faults = [Job(id="1", state="completed", end=day_ago - 1000)], [], {}

    def finished_runs(since, until):
        if "read" in faults:
            raise faults.pop("read")
        return [job for job in rows if since <= job.end <= until]

    def send(messages):
        if "send" in faults:
            raise faults.pop("send")
        sent.extend(key for key, _ in messages)

    backend = SimpleNamespace(accounting_step_s=7200, finished_runs=finished_runs)
    publisher = RunPublisher(Settings(poll=PollSettings(checkpoint=str(path))), "slurm", backend, send)
    for place, fault in (("read", Hidden("jobs", "ana")), ("send", TransportError("down", Cause.DISCONNECTED))):
        faults[place] = fault
        with pytest.raises(type(fault)):
            publisher.catch_up()
        assert json.loads(path.read_text())["through"] == day_ago
    publisher.catch_up()
    rows.append(Job(id="2", state="completed", end=now_ms() - 60_000))
    publisher.catch_up()
    publisher.catch_up()
    assert sent == ["1/0/0", "2/0/0"]
    assert json.loads(path.read_text())["through"] > day_ago + 86_000_000


def test_a_hold_that_lifts_during_a_pass_does_not_carry_the_checkpoint_past_it(tmp_path):
    path, day_ago = tmp_path / "checkpoint", now_ms() - 86_400_000
    backend = SimpleNamespace(accounting_step_s=3600, finished_runs=lambda *_: [])
    publisher = RunPublisher(Settings(poll=PollSettings(checkpoint=str(path))), "slurm", backend, list, day_ago)
    answers = iter([False, False, True])
    publisher.catch_up(lambda: next(answers, False))
    assert json.loads(path.read_text())["through"] == day_ago + 3_600_000


def test_gpus_that_accounting_does_not_track_come_from_what_the_controller_listed():
    run = {"id": "7", "submit": 1000, "start": 2000, "node_list": "n1"}
    cache = ControllerCache(60)
    cache.note([Job(**run, state="running", gpus=4, gpu_models={"h100": 4})])
    cache.note([Job(**run, state="completed", gpus=1)])
    runs = [Job(**{**run, "submit": submit}, state="completed", gpus=0) for submit in (1000, 1500)]
    cache.complete(runs)
    assert [(job.gpus, job.gpu_models) for job in runs] == [(4, {"h100": 4}), (0, None)]
    assert runs[0].allocations[0].gpus == 4


def test_the_checkpoint_passes_a_damaged_record_but_waits_while_most_are_unreadable(tmp_path):
    path, day_ago = tmp_path / "checkpoint", now_ms() - 86_400_000
    rows, sent = [BadRow(1, "its state is new")], []
    backend = SimpleNamespace(accounting_step_s=None, finished_runs=lambda *_: skip_damaged("the log", rows))
    publisher = RunPublisher(Settings(poll=PollSettings(checkpoint=str(path))), "slurm", backend, sent.extend, day_ago)
    with pytest.raises(UnreadableOutput, match=r"1 of the 1 records from accounting.*its state is new"):
        publisher.catch_up()
    assert json.loads(path.read_text())["through"] == day_ago
    rows.append(Job(id="2", state="completed", end=now_ms()))
    assert len(publisher.catch_up().skipped) == len(sent) == 1
    assert json.loads(path.read_text())["through"] > day_ago


@pytest.mark.parametrize("restarts", [False, True], ids=["watched", "while the poller is away"])
def test_a_job_that_is_cancelled_long_after_its_suspension_is_read(tmp_path, restarts):
    settings, start = Settings(poll=PollSettings(checkpoint=str(tmp_path / "checkpoint"))), now_ms() - 3 * 86_400_000
    rows, sent = [], []
    backend = SimpleNamespace(
        accounting_step_s=86_400, finished_runs=lambda since, until: [job for job in rows if since <= job.end <= until]
    )
    publisher = RunPublisher(settings, "slurm", backend, sent.extend)
    publisher.follow(snapshot([Job(id="1", state="suspended", start=start, time_used=10)]))
    publisher.catch_up()
    rows.append(Job(id="1", state="cancelled", start=start, end=start + 10_000))
    if restarts:
        publisher = RunPublisher(settings, "slurm", backend, sent.extend)
    publisher.follow(snapshot([]))
    publisher.catch_up()
    assert [key for key, _ in sent] == [f"1/0/{start}"]


def test_the_benchmarks_made_up_slurm_prints_the_columns_that_the_poller_asks_for(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    slurm = MadeUpSlurm(nodes=100, jobs=200)
    jobs = CommandSource(slurm).sources().jobs()
    assert [job.name for job in jobs] == [f"simulation-{number}" for number in range(200)]
    assert {job.cpus for job in jobs} == {4}
