"""Each role as `up` runs it. Every one imports its own code, in its own process."""

import contextlib
import threading

from nodetide._store import store_of
from nodetide_schemas.settings import Settings


def agent(settings: Settings, stop: threading.Event) -> None:
    from nodetide_agent.node.run import run_agent

    run_agent(settings, stop)


def poll(settings: Settings, stop: threading.Event) -> None:
    from nodetide_agent.poller.run import run_poller

    since = None
    if settings.kafka.embedded:  # what that broker acknowledged may never have been stored
        with store_of(settings, read_only=True) as store:
            newest = store.newest_run_end()
        since = newest and newest - int(settings.poll.overlap * 1000)
    run_poller(settings, stop, since=since)


def simulate(settings: Settings, stop: threading.Event) -> None:
    from nodetide._up.pacing import pacer
    from nodetide_agent.simulator.run import run_simulator

    with pacer(settings, stop) if settings.kafka.embedded else contextlib.nullcontext() as pace:
        run_simulator(settings, stop, pace)


def serve(settings: Settings, stop: threading.Event) -> None:
    from nodetide_consumers.serve.run import run_serve

    run_serve(settings, stop)


def detect(settings: Settings, stop: threading.Event) -> None:
    from nodetide_consumers.detect.run import run_detect

    with store_of(settings, read_only=True) as store:
        recovered = store.open_findings() if settings.kafka.embedded else []
    run_detect(settings, stop, recovered)


def sink(settings: Settings, stop: threading.Event) -> None:
    from nodetide_consumers.sinks.run import run_sink

    run_sink(settings, stop)
