import threading

import httpx
import pytest

from nodetide.commands.slurm_exporter import command
from nodetide_consumers.serve.slurm_exporter import run_slurm_exporter
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.poll import PollSettings
from nodetide_schemas.settings.serve import ServeSettings
from tests.live.examples import SNAPSHOT
from tests.live.serving import parse_metrics
from tests.services.processes import free_port, wait_until


@pytest.mark.parametrize(
    ("flags", "address", "gpus"),
    [
        ("", ":8080", False),
        ("-listen-address=127.0.0.1:9341 -gpus-acct", "127.0.0.1:9341", True),
        ("-gpus-acct -listen-address :9341", ":9341", True),
        ("--listen-address=:9341 --gpus-acct=true", ":9341", True),
        ("-gpus-acct=false", ":8080", False),
        ("-gpus-acct=T", ":8080", True),
    ],
)
def test_flags_are_read_as_go_spells_them(flags, address, gpus):
    parameters = command.make_context("slurm-exporter", flags.split()).params

    assert (parameters["address"], parameters["gpus"]) == (address, gpus)


@pytest.mark.parametrize("gpus", [False, True])
def test_many_scrapes_cost_one_poll(gpus):
    address, stop, polls = f"127.0.0.1:{free_port()}", threading.Event(), []
    settings = Settings(serve=ServeSettings(listen=address), poll=PollSettings(interval=3600))
    arguments = settings, lambda: polls.append(1) or SNAPSHOT, gpus, stop
    exporter = threading.Thread(target=run_slurm_exporter, args=arguments)
    exporter.start()
    try:
        with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as client:
            wait_until(lambda: client.get("/readyz").is_success, ignore=(httpx.ConnectError,))
            scrapes = [parse_metrics(client.get("/metrics").text) for _ in range(3)]
    finally:
        stop.set()
        exporter.join()

    assert polls == [1]
    for found in scrapes:
        assert (found["slurm_cpus_total",], found["nodetide_scheduler_source_up", "jobs"]) == (64, 1)
        assert (("slurm_gpus_total",) in found) == gpus
