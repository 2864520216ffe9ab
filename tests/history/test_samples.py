"""Both stores hold each sample once, and know what is missing."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetide_consumers.store import open_store
from nodetide_consumers.store.agent_epochs import Epoch, Gap
from nodetide_schemas.gpu_health import GpuHealth
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Delivery, Gpu, JobGpu, Pressure, StrayUse, Traffic
from tests.history.make import DAY, HOUR, MINUTE, T0, part, sample, write

WAITING = Delivery(backlog=3)


def row(store, table):
    (values,) = store.query(f"SELECT * FROM {table}")
    return dict(zip(store.columns(table), values, strict=True))


def test_every_value_lands_in_its_own_column(store):
    def traffic(n):
        return Traffic(read=n, write=n + 1, read_rate=n + 2.0, write_rate=n + 3.0, errors=n + 4)

    node = {"uptime": 1.0, "cpus": 2, "cpu_s": 3.0, "cpu_busy": 0.4, "cpu_user": 0.3, "cpu_system": 0.1}
    node |= {"cpu_iowait": 0.05, "cpu_steal": 0.01, "mem_total": 14, "mem_available": 13, "mem_free": 12}
    node |= {"mem_cache": 11, "swap_total": 16, "swap_used": 15, "oom_kills": 17, "energy_j": 18.0, "power_w": 19.0}
    kinds = {"swap": 100, "net": 200, "disk": 300, "infiniband": 400, "lustre": 500, "nfs": 600}
    job = {"uid": 1500, "name": "sim", "cpus": 2.0, "cpu_s": 3.0, "cpus_used": 1.5, "mem": 4, "mem_shared": 5}
    job |= {"mem_cache": 6, "mem_charged": 7, "mem_limit": 8, "mem_kernel_peak": 9, "oom_kills": 10, "procs": 11}
    job |= {"power_w": 12.0, "energy_j": 13.0}
    gpu = {"uuid": "GPU-a", "minor": 1, "model": "L4", "util": 0.5, "mem_used": 2, "mem_total": 3, "power_w": 4.0}
    gpu |= {"power_limit_w": 5.0, "temperature_c": 6.0, "errors": 7, "energy_j": 8.0, "nvlink_rate": 9.0}
    gpu |= {"sm_activity": 0.1, "tensor_activity": 0.2, "mem_activity": 0.3}
    pressure = Pressure(cpu=0.6, mem=0.7, io=0.8)
    used = [JobGpu(uuid="GPU-a", util=0.5, mem=20), JobGpu(uuid="GPU-b", util=0.25, mem=30)]
    parts = {
        "load": (7.0, 8.0, 9.0),
        "pressure": pressure,
        "gpus": [Gpu(**gpu, throttled=["thermal", "power_cap"], health=GpuHealth(pcie_width=8))],
        "extra": {"fan": 1.5},
        "jobs": [part(**job, io=traffic(700), pressure=pressure, gpus=used)],
        "strays": [StrayUse(uid=1, procs=20), StrayUse(uid=2, procs=3)],
    }
    write(store, [sample(0, jobs_omitted=4, **node, **parts, **{kind: traffic(n) for kind, n in kinds.items()})])

    key = {"cluster": "c", "node": "n1", "epoch": "e1", "seq": 0, "ts": T0, "taken": T0}
    both = key | {"batch": 1, "interval_s": 10, "pressure_cpu": 0.6, "pressure_mem": 0.7, "pressure_io": 0.8}
    node |= {f"{kind}_read_rate": n + 2 for kind, n in kinds.items()}
    node |= {f"{kind}_write_rate": n + 3 for kind, n in kinds.items()}
    node |= {"load1": 7, "load5": 8, "load15": 9, "net_errors": 204, "infiniband_errors": 404, "jobs": 5}
    node |= {"gpus": 1, "gpu_util": 0.5, "gpu_mem": 2, "gpu_power_w": 4, "stray_procs": 23, "extra": '{"fan":1.5}'}
    job |= {"job": "7", "since": T0, "user_name": "ana", "io_read": 700, "io_write": 701, "io_read_rate": 702}
    job |= {"io_write_rate": 703, "gpus": 2, "gpus_used": 0.75, "gpu_mem": 50}
    assert row(store, "node_samples") == both | node
    assert row(store, "job_samples").items() >= (both | job).items()  # test_measures.py covers the rest
    gpu |= {"parent": None, "throttled": "thermal,power_cap", "health": '{"pcie_width":8}'}
    assert row(store, "gpu_samples") == key | gpu


def test_unknown_is_null(store):
    write(store, [sample(0)])
    known = {name for name, value in row(store, "node_samples").items() if value is not None}
    assert known == {"cluster", "node", "epoch", "seq", "ts", "taken", "batch", "interval_s"}


def test_a_mig_device_is_not_counted_beside_its_gpu(store):
    write(store, [sample(0, gpus=[Gpu(uuid="a", mem_used=10), Gpu(uuid="m", parent="a", mem_used=10)])])
    assert store.query("SELECT gpus, gpu_mem, gpu_util FROM node_samples") == [(1, 10, None)]


def test_shuffled_and_repeated_samples_are_stored_once(store):
    samples = [sample(seq, node, jobs=[part(cpus_used=1.0)]) for seq in range(60) for node in ("n1", "n2")]
    sent = samples * 3
    random.Random(1).shuffle(sent)
    results = []
    for start in range(0, len(sent), 45):
        results.append(write(store, sent[start : start + 45]))
        store.roll_up()

    assert (sum(r.stored for r in results), sum(r.duplicates for r in results)) == (120, 240)
    for table in ("node_samples", "job_samples"):
        assert sorted(store.query(f"SELECT node, seq FROM {table}")) == sorted((s.node, s.seq) for s in samples)
    for table in ("node_rollups", "job_rollups"):
        assert store.query(f"SELECT samples FROM {table}") == [(30,)] * 4
    assert store.query("SELECT SUM(cpu_s) FROM user_rollups") == [(1200,)]
    assert store.query("SELECT missing, awaited, lost FROM agent_epochs") == [("[]", 0, 0)] * 2


def test_clusters_share_a_database_but_not_rows(store, store_url):
    with open_store(store_url, "other") as other:
        assert write(store, [sample(0, cpus=4)]).stored == write(other, [sample(0, cpus=8)]).stored == 1
        assert other.id == store.id
        assert other.node_history("n1", T0, T0).values["cpus"] == [8]


@pytest.mark.parametrize("ts", [0, T0 - 5 * HOUR, T0 + 3650 * DAY, 253_402_300_799_999])
def test_a_wrong_clock_keeps_its_ts_and_is_placed_by_the_broker(store, ts):
    assert store.write_samples([(sample(0, ts=ts, age=60.0), T0 + MINUTE)]).stored == 1
    # Sent again after a reboot, it would be placed somewhere else.
    assert store.write_samples([(sample(0, ts=ts, prior_boot=True), T0 + HOUR)]).duplicates == 1
    assert store.query("SELECT ts, taken FROM node_samples") == [(ts, T0)]


def test_a_hole_is_a_gap_only_once_the_backlog_is_empty(store):
    start = now_ms() + MINUTE
    assert write(store, [sample(0, start=start), sample(5, start=start, delivery=WAITING)]).gaps == []
    assert write(store, [sample(2, start=start, delivery=WAITING)]).gaps == []
    assert write(store, [sample(6, start=start, delivery=Delivery())]).gaps == [Gap("n1", "e1", 3)]
    assert write(store, [sample(7, start=start, delivery=Delivery())]).gaps == []
    assert store.query("SELECT missing, lost FROM agent_epochs") == [("[[1,1],[3,4]]", 3)]
    assert write(store, [sample(3, start=start)]).stored == 1
    assert store.query("SELECT lost FROM agent_epochs") == [(2,)]


def test_a_restarted_agent_settles_the_holes_of_its_earlier_epoch(store):
    write(store, [sample(0), sample(4, delivery=WAITING)])
    assert write(store, [sample(0, epoch="e2", delivery=WAITING), sample(0)]).gaps == []
    assert write(store, [sample(1, epoch="e2")]).gaps == [Gap("n1", "e1", 3)]


def test_samples_from_before_the_store_existed_are_no_gap(store):
    assert write(store, [sample(5000)]).gaps == []
    assert write(store, [sample(3, "n2", start=now_ms() + MINUTE)]).gaps == [Gap("n2", "e1", 3)]
    assert write(store, [sample(4000)]).stored == 1


@given(st.lists(st.integers(0, 40)))
def test_the_ledger_agrees_with_a_set(arrivals):
    epoch, seen = Epoch(0, -1, [], 0, 0, 10.0, None), set()
    for seq in arrivals:
        assert epoch.receive(seq) == (seq not in seen)
        seen.add(seq)
        assert epoch.missing_up_to(max(seen)) == max(seen) + 1 - len(seen)
