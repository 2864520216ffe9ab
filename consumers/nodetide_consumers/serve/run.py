"""The `serve` role."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from nodetide_consumers.model.gist import CheckedWithLooks
from nodetide_consumers.serve.access import AccessControl
from nodetide_consumers.serve.app import make_app
from nodetide_consumers.serve.listening import check_exposure, listening
from nodetide_consumers.serve.server_state import ServerState
from nodetide_consumers.serve.state_topic import StatePublisher
from nodetide_consumers.streams.feed import Feed
from nodetide_consumers.streams.snapshot_decoder import SnapshotDecoder
from nodetide_runtime.garbage import collect_seldom
from nodetide_schemas.codec import MessageDecoder
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, SAMPLES, SCHEDULER

_USUAL_INTERVAL_S = 10.0


def tune_interpreter() -> None:
    # Live state is millions of lists with no cycles, and each full collection stops every thread to walk them.
    collect_seldom()
    # After each system call the fold and the HTTP loop wait this long for a thread that is summing the cluster.
    sys.setswitchinterval(0.001)


def serve_feed(settings: Settings, lookback: float) -> Feed:
    feed = Feed(settings, "serve", lookback=lookback, optional=(FINDINGS,))
    feed.decode_values(SAMPLES, MessageDecoder(CheckedWithLooks, settings.cluster).decode)
    feed.decode_values(SCHEDULER, SnapshotDecoder(settings.cluster).decode)
    return feed


def run_serve(settings: Settings, stop: threading.Event) -> None:
    tune_interpreter()
    gate = AccessControl(settings.serve)
    check_exposure(settings.serve, gate.authenticates)
    # Nothing older can be current. Agents that are slower than these settings say appear with their next sample.
    lookback = CURRENT_FOR_INTERVALS * max(settings.agent.interval, _USUAL_INTERVAL_S)
    with serve_feed(settings, lookback) as feed:
        live = ServerState(settings, feed)
        with listening(make_app(live, gate), settings.serve), ThreadPoolExecutor(1, "state") as background:
            done = threading.Event()
            publishing = background.submit(StatePublisher(live, done).run) if settings.serve.state_interval else None
            live.silences.start()
            try:
                while not stop.is_set():
                    live.step()
                    if publishing is not None and publishing.done():
                        publishing.result()  # it ends early only by raising
            finally:
                done.set()
                live.silences.close()
