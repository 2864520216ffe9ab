"""Each role as `up` runs it. Every one imports its own code, in its own process."""

import threading

from nodetide_schemas.settings import Settings


def agent(settings: Settings, stop: threading.Event) -> None:
    from nodetide_agent.node.run import run_agent

    run_agent(settings, stop)


def poll(settings: Settings, stop: threading.Event) -> None:
    from nodetide_agent.poller.run import run_poller

    run_poller(settings, stop)


def simulate(settings: Settings, stop: threading.Event) -> None:
    from nodetide._up.pacing import pacer
    from nodetide_agent.simulator.run import run_simulator

    with pacer(settings, stop) as pace:
        run_simulator(settings, stop, pace)


def serve(settings: Settings, stop: threading.Event) -> None:
    from nodetide_consumers.serve.run import run_serve

    run_serve(settings, stop)


def detect(settings: Settings, stop: threading.Event) -> None:
    from nodetide_consumers.detect.run import run_detect

    run_detect(settings, stop)


def sink(settings: Settings, stop: threading.Event) -> None:
    from nodetide_consumers.sinks.run import run_sink

    run_sink(settings, stop)
