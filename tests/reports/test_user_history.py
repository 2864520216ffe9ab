"""A user's history counts the same jobs as the live totals."""

import pytest
from msgspec.structs import replace

from nodetide_consumers.store import open_store
from nodetide_schemas.scheduler import Node
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.history.make import MINUTE, T0, job, part, sample, snapshot, write
from tests.live import examples
from tests.live.serving import example_live


@pytest.mark.parametrize(("scheduler", "cpus"), [("slurm", 2), ("fork", 2 + 5), (None, 2 + 5)])
def test_sessions_count_only_where_no_batch_scheduler_is_known(store_url, scheduler, cpus):
    listed = replace(snapshot([job()], [Node(name="n1", available=True)]), scheduler=scheduler)
    work = {"n1": part(cpus_used=2.0), "login": part("login:77", kind="session", cpus_used=5.0)}
    with open_store(store_url, "hpc") as store:
        if scheduler:
            store.write_snapshot(listed, T0)
        write(store, [sample(seq, node, jobs=[each]) for seq in range(6) for node, each in work.items()])
        pending = store.user_history("ana", T0, T0 + MINUTE - 1).values["cpus_used"]
        store.roll_up()
        assert store.user_history("ana", T0, T0 + MINUTE - 1).values["cpus_used"] == pending == [cpus]
    messages = [examples.sample(node, jobs=[each]) for node, each in work.items()]
    messages += split_snapshot(listed, "hpc", "p", 0) if scheduler else []
    assert example_live(messages=messages).view().groups["user"]["ana"].cpus_used == cpus
