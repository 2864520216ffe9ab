"""Run inside the lab: print a snapshot and the finished runs. Arguments: settings as JSON, and perhaps a user id.

With `poll.checkpoint` set, the runs are also published from there, to nowhere. POLLS is how often it polls.
"""

import os
import sys

import msgspec

from nodetide_agent.poller.accounting import RunPublisher
from nodetide_agent.poller.poller import Poller
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings

if __name__ == "__main__":
    settings = msgspec.json.decode(sys.argv[1], type=Settings)
    poller = Poller(settings)
    if len(sys.argv) > 2:
        poller.poll()  # the user may not be able to import what is imported late
        os.setuid(int(sys.argv[2]))
        poller = Poller(settings)
    for _ in range(int(os.environ.get("POLLS", "1"))):
        answer = {"snapshot": poller.poll()}
    try:
        if settings.poll.checkpoint:
            RunPublisher(settings, "slurm", poller.backend, list).catch_up()
        if settings.poll.accounting:
            answer["runs"] = poller.backend.finished_runs(now_ms() - 3_600_000, now_ms())
    except SchedulerError as error:
        answer["error"] = str(error)
    sys.stdout.buffer.write(msgspec.json.encode(answer))
