import math

import pytest
from msgspec.structs import replace

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.prometheus_text import Column, family, label, render, series
from nodetide_consumers.serve.exposition import metrics_pieces
from nodetide_consumers.standins.slurm_exporter import slurm_text
from nodetide_schemas.scheduler import Job, Node, SourceStatus
from tests.live.examples import GIB, SNAPSHOT, T0, part, sample, snapshot
from tests.live.serving import example_live, parse_metrics
from tests.services.prometheus import promtool


def scrape(**options):
    return b"".join(metrics_pieces(example_live(**options))).decode()


def slurm_series(polled, gpus=True):
    return parse_metrics(slurm_text(Schedule(polled, T0), gpus).decode())


def test_promtool_accepts_the_native_metrics():
    text = scrape(slurm_metrics=False, job_metrics=10)

    assert "\nslurm_" not in text
    assert promtool("check", "metrics", input=text).returncode == 0


def test_native_metrics_hold_the_values_worked_out_by_hand():
    text = scrape()
    found = parse_metrics(text)
    expected = {
        ("nodetide_node_up", "n1"): 1,
        ("nodetide_node_up", "n3"): 0,
        ("nodetide_node_load1", "n1"): 7.5,
        ("nodetide_node_load15", "n1"): 6.5,
        ("nodetide_node_memory_available_bytes", "n2"): 48 * GIB,
        ("nodetide_node_cpus_used", "n2"): 4,
        ("nodetide_node_cpus_allocated", "n1"): 8,
        ("nodetide_node_read_bytes_total", "n1", "infiniband"): 1000,
        ("nodetide_node_written_bytes_total", "n1", "lustre"): 2000,
        ("nodetide_node_energy_joules_total", "n1"): 5e4,
        ("nodetide_gpu_utilization_ratio", "g1", "GPU-1"): 0.9,
        ("nodetide_agent_backlog_samples", "n1"): 7,
        ("nodetide_agent_dropped_samples_total", "n1"): 2,
        ("nodetide_agent_source_failed", "n1", "rapl"): 1,
        ("nodetide_user_cpus_used", "ana"): 9,
        ("nodetide_user_memory_bytes", "ana"): 6 * GIB,
        ("nodetide_user_gpu_efficiency_ratio", "bernhard"): 0.45,
        ("nodetide_account_cpus_allocated", "physics"): 12,
        ("nodetide_queue_jobs_pending_by_reason", "long", "Priority"): 5,
        ("nodetide_cluster_wait_seconds_bucket", "pending", "3600"): 5,
        ("nodetide_cluster_wait_seconds_bucket", "pending", "+Inf"): 6,
        ("nodetide_cluster_wait_seconds_sum", "running"): 1030,
        ("nodetide_scheduler_source_up", "jobs"): 1,
        ("nodetide_findings_open", "job_idle", "info"): 1,
    }

    assert {key: found.get(key) for key in expected} == expected
    assert ("nodetide_node_load1", "n3") not in found
    assert ("nodetide_node_power_watts", "n2") not in found
    assert not [key for key in found if key[0].startswith("nodetide_job_")]
    assert all('{cluster="hpc"' in line for line in text.splitlines() if line.startswith("nodetide_"))


def test_a_job_name_with_a_quote_a_backslash_and_a_line_break_stays_one_line():
    text = scrape(messages=[sample(jobs=[part("1", name='a"b\\c\nd')])], job_metrics=1)

    assert r'name="a\"b\\c\nd"' in text
    assert ("nodetide_job_info", "1", "ana", 'a"b\\c\nd', "", "") in parse_metrics(text)


def test_text_that_is_not_utf8_does_not_fail_a_scrape():
    text = render([family("x", "Help.", series([(label("name", "a\udcffb"), 1)]))])

    assert text.endswith(b'x{name="a?b"} 1\n')


@pytest.mark.parametrize("repeats", [1, 20], ids=["short", "long"])
@pytest.mark.parametrize(
    "values",
    [
        [0, -3, 2**63, 0.1, 1e-07, 1e22, True, False],
        [None, 1.5, None, 2, None],
        [None],
        [1.5, math.inf, -math.inf, math.nan, None, True],
    ],
    ids=["numbers", "some unknown", "all unknown", "not finite"],
)
def test_a_column_of_any_length_parses_to_its_known_values(values, repeats):
    by_node = {f"n{number}": value for number, value in enumerate(values * repeats)}
    column = Column([label("node", node) for node in by_node], list(by_node.values()), label("mode", "true"))

    text = render([family("x", "Help.", column), family("y", "Help.", series([("", 7)]))]).decode()

    known = {("x", node, "true"): float(value) for node, value in by_node.items() if value is not None}
    assert parse_metrics(text) == pytest.approx(known | {("y",): 7}, rel=0, abs=0, nan_ok=True)
    assert promtool("check", "metrics", input=text).returncode == 0


def test_series_of_single_jobs_are_capped_largest_first():
    found = parse_metrics(scrape(job_metrics=1))

    assert [key for key in found if key[0] == "nodetide_job_cpus_used"] == [
        ("nodetide_job_cpus_used", "202", "bernhard")
    ]
    assert found["nodetide_job_series_omitted",] == 1


def test_a_server_that_is_catching_up_gives_no_partial_totals():
    live = example_live()
    live.ready = False

    assert all(key[0].startswith("nodetide_serve_") for key in parse_metrics(b"".join(metrics_pieces(live)).decode()))


def test_all_68_slurm_metrics_hold_the_values_worked_out_by_hand():
    suspended = Job(id="7", user="ana", account="physics", state="suspended", cpus=1)
    expected = {}

    def expect(prefix, *labels, **values):
        expected.update({(f"slurm_{prefix}_{name}", *labels): value for name, value in values.items()})

    expect("cpus", alloc=28, idle=20, other=16, total=64)
    expect("nodes", alloc=1, mix=2, drain=1, comp=0, down=0, err=0, fail=0, idle=0, maint=0, resv=0)
    for node, status, alloc, idle, other, mem in [
        ("n1", "mixed", 8, 8, 0, 16384),
        ("n2", "mixed", 4, 12, 0, 8192),
        ("g1", "allocated", 16, 0, 0, 32768),
        ("n3", "drained", 0, 0, 16, 0),
    ]:
        expect("node_cpu", node, status, alloc=alloc, idle=idle, other=other, total=16)
        expect("node_mem", node, status, alloc=mem, total=65536)
    expect("partition", "short", cpus_allocated=12, cpus_idle=20, cpus_total=32, jobs_pending=5)
    expect("partition", "long", cpus_allocated=8, cpus_idle=8, cpus_other=16, cpus_total=32, jobs_pending=5)
    expect("partition", "gpu", cpus_allocated=16, cpus_total=16, jobs_pending=1)
    expect("queue", pending=6, pending_dependency=1, running=2, suspended=1, failed=1, cancelled=0, completing=0)
    expect("queue", completed=0, configuring=0, timeout=0, preempted=0, node_fail=0)
    for kind, first, second in (("user", "ana", "bernhard"), ("account", "physics", "secretlab")):
        expect(kind, first, jobs_pending=5, jobs_running=1, jobs_suspended=1, cpus_pending=20, cpus_running=12)
        expect(kind, second, jobs_pending=1, jobs_running=1, cpus_pending=2, cpus_running=16)
        expect(kind, second, gpus_pending=3, gpus_running=2)
    expect("account", "root", fairshare=0)
    expect("account", "physics", fairshare=0.25)
    expect("gpus", alloc=2, idle=2, total=4, utilization=0.5)
    expect("scheduler", threads=3, queue_size=1, dbd_queue_size=2, last_cycle=97, mean_cycle=1230, cycle_per_minute=4)
    expect("scheduler_backfill", last_cycle=500_000, mean_cycle=250_000, depth_mean=17)
    expect("scheduler_backfilled", jobs_since_start_total=111, jobs_since_cycle_total=11, heterogeneous_total=5)

    assert len({key[0] for key in expected}) == 68
    assert slurm_series(replace(SNAPSHOT, jobs=[*SNAPSHOT.jobs, suspended])) == expected


@pytest.mark.parametrize(
    ("state", "gauge"),
    [
        *[("idle", "idle"), ("planned", "idle"), ("idle#", "idle"), ("mixed-", "mix"), ("allocated+", "alloc")],
        *[("idle*", "down"), ("idle~", "down"), ("down*", "down"), ("future", "down"), ("unknown*", "down")],
        *[("reboot^", "down"), ("inval", "drain"), ("draining", "drain"), ("reserved", "resv"), ("blocked", "resv")],
        *[("completing", "comp"), ("failing", "fail"), ("maint", "maint"), ("error", "err")],
    ],
)
def test_every_node_is_in_exactly_one_slurm_gauge(state, gauge):
    found = slurm_series(snapshot(nodes=[Node(name="n", available=True, native_state=state)]))

    assert [key[0] for key, value in found.items() if key[0].startswith("slurm_nodes_") and value] == [
        f"slurm_nodes_{gauge}"
    ]


def test_job_states_without_a_gauge_count_in_the_nearest():
    jobs = [Job(id=state, state=state) for state in ("out_of_memory", "boot_fail", "deadline", "requeued")]
    found = slurm_series(snapshot(jobs=jobs))

    assert [found[f"slurm_queue_{name}",] for name in ("failed", "node_fail", "timeout", "pending")] == [1, 1, 1, 1]
    assert math.isnan(found["slurm_gpus_utilization",])


def test_a_source_that_was_never_read_is_not_an_empty_cluster():
    found = slurm_series(snapshot(nodes=SNAPSHOT.nodes, sources={"jobs": SourceStatus(error="denied")}))

    assert found["slurm_cpus_total",] == 64
    assert not [key for key in found if key[0].startswith(("slurm_queue_", "slurm_gpus_"))]
