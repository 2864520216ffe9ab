"""Real output from public test suites. The totals were counted with grep and awk, or by reading the files."""

from collections import Counter

import pytest

from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import Job, Node, Queue

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
LAB = "../lab/captures/sge-8.1.9/"
LAB_QUEUE = {"running": 8, "suspended": 1, "pending": 7, "cpus": 18}
LAB_RUNS = {"completed": 10, "failed": 2, "timeout": 1, "requeued": 1, "cpus": 16, "gpus": 3, "time_used": 290}

TOTALS = {
    "pbs/qstat-aiida/pbspro-qstat-f.txt": {
        "pending": 4,
        "running": 2,
        "cpus": 240 * 2 + 64 * 2 + 32 * 2,
        "cpu_s": (4090 + 343) * 3600 + (56 + 11) * 60 + 3 + 42,
    },
    "pbs/qstat-aiida/pbspro-qstat-f-newlines.txt": {"pending": 6, "running": 2, "failed": 2, "cpus": 50 * 24},
    "pbs/accounting-ncar/20250331": {
        "requeued": 1,
        "failed": 1,
        "completed": 3,
        "cpus": 9,
        "cpu_s": 55,
        "mem_peak": (756960 + 3163632 + 753360) * KIB,
    },
    "pbs/json-firecrest/qstat-f.json": {"completed": 2, "running": 1, "cpus": 3, "mem_peak": 16972 * KIB},
    "pbs/json-firecrest/pbsnodes.json": {"nodes": 1, "available": 1, "node_cpus": 1, "cpus_alloc": 0},
    "pbs/json-firecrest/qstat-Qf.json": {"queues": 1, "open": 1},
    "pbs/torque-qtop/pbsnodes_a.txt": {"nodes": 70, "available": 69, "node_cpus": 668, "cpus_alloc": 648},
    "pbs/torque-qtop/qstat.txt": {"running": 132, "pending": 51},
    "pbs/torque-qtop/qstat_q.txt": {"queues": 22, "open": 17},
    "gridengine/accounting-xdmod/sge-accounting.txt": {"completed": 2, "cpus": 2, "cpu_s": 120.26, "time_used": 120},
    "gridengine/accounting-xdmod/uge-accounting.txt": {
        "completed": 2,
        "cpus": 17,
        "gpus": 1,
        "cpu_s": 60.13 + 198790.352,
        "time_used": 60 + 12837.318,
        "mem_peak": 189153280 + 668106752,
    },
    "gridengine/starcluster/qacct.txt": {"completed": 18, "cpus": 18, "cpu_s": 0.11, "time_used": 1620},
    "gridengine/starcluster/qhost.xml": {"nodes": 3, "available": 3, "node_cpus": 3},
    "gridengine/xml-metrum/qstat-F.xml": {"running": 9, "nodes": 2, "node_cpus": 16, "cpus_alloc": 9, "queues": 1},
    "gridengine/xml-osc/qstat_r.xml": {"running": 1, "pending": 7, "cpus": 8, "nodes": 1, "queues": 1},
    "gridengine/xml-osc/qstat_jr.xml": {"running": 1, "cpus": 1, "mem_peak": 217243648},
    "gridengine/xml-osc/uge_qstat_jr.xml": {"running": 1, "cpus": 11, "cpu_s": 0.69, "mem_peak": 57413632},
    "gridengine/xml-osc/qstat_jr_missing.xml": {},
    f"{LAB}qstat.xml": LAB_QUEUE,
    f"{LAB}qstat-full.xml": LAB_QUEUE | {"gpus": 3, "nodes": 1, "cpus_alloc": 11, "queues": 2, "open": 1},
    f"{LAB}qstat-j.xml": {"running": 9, "pending": 3, "cpus": 14, "gpus": 3},
    f"{LAB}qstat-j-unknown.xml": {},
    f"{LAB}qstat-g-c.xml": {"queues": 2, "open": 1},
    f"{LAB}qhost.xml": {"nodes": 1, "available": 1, "node_cpus": 2},
    f"{LAB}qhost-full.xml": {"nodes": 1, "available": 1, "node_cpus": 12, "cpus_alloc": 11},
    f"{LAB}accounting": LAB_RUNS,
    f"{LAB}qacct-j.txt": LAB_RUNS,
    "lsf/acct-xdmod/lsb.acct": {
        "completed": 2,
        "cpus": 128 + 8,
        "cpu_s": 2 * (5793844.23 + 679.06),
        "time_used": 2 * 40368,
        "mem_peak": 2 * 10725376 * KIB,
    },
    "lsf/datadog/bjobs.txt": {"pending": 3},
    "lsf/datadog/bhosts.txt": {"nodes": 1, "available": 1, "node_cpus": 4, "cpus_alloc": 0},
    "lsf/long-gc3pie/bjobs-l.txt": {"completed": 1, "cpus": 1, "cpu_s": 2.1, "time_used": 86, "mem_peak": 41 * MIB},
    "lsf/long-gc3pie/bacct-l.txt": {"completed": 1, "cpus": 1, "cpu_s": 0.08, "time_used": 67, "mem_peak": 5 * MIB},
    "htcondor/status-long/partitionable.ads": {"nodes": 1, "available": 1, "node_cpus": 8, "cpus_alloc": 4},
    "htcondor/status-long/single.ad": {"pending": 1, "cpus": 1},
    "htcondor/xml-glideinwms/condor_q.xml": {"pending": 7, "running": 6},
    # Seven ads, one of them a repeat, on three machines.
    "htcondor/xml-glideinwms/condor_status.xml": {"nodes": 3, "node_cpus": 6, "cpus_alloc": 5},
}


def totals(records):
    sums = Counter()
    for record in records:
        if isinstance(record, Job):
            sums[record.state] += record.count
            for name in ("cpus", "gpus", "cpu_s", "mem_peak", "time_used"):
                sums[name] += (getattr(record, name) or 0) * record.count
        elif isinstance(record, Node):
            sums.update(nodes=1, available=record.available)
            sums.update(node_cpus=record.cpus or 0, cpus_alloc=record.cpus_alloc or 0)
        elif isinstance(record, Queue):
            sums.update(queues=1, open=record.available)
    return sums


@pytest.mark.parametrize("name", TOTALS)
def test_a_real_file_adds_up(name, shared):
    saved = read_saved(shared / "corpus" / name, "UTC")
    found, expected = totals(saved.records), TOTALS[name]

    assert saved.bad_rows == []
    assert saved.scheduler == ("gridengine" if name.startswith(LAB) else name.partition("/")[0])
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert {job.state for job in saved.records if isinstance(job, Job)} <= expected.keys()
    assert bool(saved.records) == bool(expected)


def test_only_the_file_with_no_header_is_left_out(shared):
    corpus = shared / "corpus"
    files = {
        str(path.relative_to(corpus))
        for scheduler in ("pbs", "gridengine", "lsf", "htcondor")
        for path in (corpus / scheduler).glob("*/*")
        if path.is_file() and "cgroup" not in str(path) and not path.name.startswith(("LICENSE", "COPYING"))
    }
    assert files - TOTALS.keys() == {"lsf/bjobs-aiida/bjobs.txt"}
    with pytest.raises(NodetideError, match="with a header"):
        read_saved(corpus / "lsf/bjobs-aiida/bjobs.txt")


def test_grid_engines_log_and_qacct_and_qstat_agree_on_each_run(shared):
    def runs(name):
        jobs = read_saved(shared / "corpus" / LAB / name, "UTC").records
        return {(job.id, job.submit, job.start): job for job in jobs if job.start}

    logged, printed, live = runs("accounting"), runs("qacct-j.txt"), runs("qstat-j.xml")

    assert logged.keys() == printed.keys() > live.keys()
    for key, run in logged.items():
        assert printed[key].mem_peak_task == pytest.approx(run.mem_peak_task, rel=0.001)
    by_id = {job.id: job for job in logged.values()}
    assert 300 * MIB < by_id["3"].mem_peak_task < 320 * MIB
    assert (by_id["3"].mem, by_id["3"].account, by_id["4"].exit_code, by_id["5"].signal) == (GIB, "biology", 3, 9)
    assert {job.name for job in live.values() if job.id == "12"} == {by_id["12"].name} == {'a|b<c>&"d'}


def test_a_job_on_many_hosts_has_its_share_of_each(shared):
    pbs = read_saved(shared / "corpus/pbs/qstat-aiida/pbspro-qstat-f.txt").records[2]
    lsf = read_saved(shared / "corpus/lsf/acct-xdmod/lsb.acct").records[0]

    assert [(part.node, part.cpus) for part in pbs.allocations] == [(f"b14{n}", 16) for n in (1, 2, 3, 4)]
    assert ([part.cpus for part in lsf.allocations], lsf.time_limit) == ([16] * 8, 12 * 3600)
