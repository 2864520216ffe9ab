"""The fault in which the topics are deleted and made anew behind the sinks' backs."""

import json
import random
import time
from typing import Any

from confluent_kafka.admin import AdminClient

from benchmarks.faults.agent import PATIENCE_S
from benchmarks.faults.audit import stored_runs, stored_samples
from benchmarks.faults.database import DATABASE_ERRORS
from benchmarks.faults.rig import Rig
from tests.delivery.helpers import Tap, publish
from tests.services.processes import wait_until

_TOPICS = ("samples", "jobs", "scheduler")


def recreate_topics(rig: Rig, rng: random.Random, _: object) -> None:
    """What a deleted topic held is gone for good, so the sinks first store it all.

    They then sleep until the new topics are longer than the old, so that their old offsets look valid.
    """
    writers = [process for process in (*(agent.process for agent in rig.agents), rig.poller) if process.running]
    assert rig.missing_junk() == 0
    for writer in writers:
        writer.freeze()
    time.sleep(1)  # for what is already on its way
    old = {name: _read_whole(rig, name) for name in ("samples", "jobs")}
    _wait_until_stored(rig, old["samples"], old["jobs"])
    for sink in rig.sinks:
        sink.freeze()
    admin = AdminClient({"bootstrap.servers": rig.kafka.address, "log_level": 0})
    for deletion in admin.delete_topics([rig.topic(name) for name in _TOPICS]).values():
        deletion.result(PATIENCE_S)
    wait_until(lambda: rig.commands.run("topics", *rig.flags).returncode == 0, PATIENCE_S, "new topics")
    for writer in writers:
        writer.thaw()
    time.sleep(rng.uniform(3, 6))
    for name, messages in old.items():
        # Repeats of what is stored must change nothing, so they serve to lengthen the topic.
        repeats = [(each.pop("key"), json.dumps(each)) for each in messages if _is_real(each)]
        publish(rig.kafka.address, rig.topic(name), repeats)
    for sink in rig.sinks:
        sink.thaw()


def _is_real(message: dict[str, Any]) -> bool:
    """No junk has these fields."""
    return "agent_version" in message or "job" in message


def _read_whole(rig: Rig, name: str) -> list[dict[str, Any]]:
    with Tap(rig.kafka.address, rig.topic(name)) as tap:
        return list(tap.read_to_end())


def _wait_until_stored(rig: Rig, samples: list[dict[str, Any]], runs: list[dict[str, Any]]) -> None:
    keys = {(sample["node"], sample["epoch"], sample["seq"]) for sample in filter(_is_real, samples)}
    jobs = {run["job"]["id"] for run in runs}

    def has_all() -> bool:
        return keys <= {row[:3] for row in stored_samples(rig)} and jobs <= {run.job for run in stored_runs(rig)}

    wait_until(has_all, PATIENCE_S, "the sinks to store what the topics hold", ignore=DATABASE_ERRORS)
