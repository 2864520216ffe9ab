"""Run inside the lab: print a snapshot and the finished runs. Arguments: settings as JSON, and perhaps a user id."""

import os
import sys

import msgspec

from nodetide_agent.poller.poller import Poller
from nodetide_agent.schedulers.errors import SchedulerError
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings

if __name__ == "__main__":
    poller = Poller(msgspec.json.decode(sys.argv[1], type=Settings))
    if len(sys.argv) > 2:
        poller.poll()  # the user may not be able to import what is imported late
        os.setuid(int(sys.argv[2]))
        poller = Poller(poller.backend.settings)
    answer = {"snapshot": poller.poll()}
    try:
        answer["runs"] = poller.backend.finished_runs(now_ms() - 3_600_000, now_ms())
    except SchedulerError as error:
        answer["error"] = str(error)
    sys.stdout.buffer.write(msgspec.json.encode(answer))
