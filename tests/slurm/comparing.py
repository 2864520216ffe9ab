"""What Slurm's own commands say that the exporter should show, and comparing the poller's sources with each other."""

from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families


def without(records, *fields):
    kept = [{name: value for name, value in record.items() if name not in fields} for record in records]
    return {(record.get("id"), record.get("submit"), record["name"]): record for record in kept}


def run_of(job):
    return job["id"], job["submit"], job.get("start")


def scrape(port):
    return exporter_metrics(httpx.get(f"http://127.0.0.1:{port}/metrics").text)


def exporter_metrics(text, prefix="slurm_"):
    families = text_string_to_metric_families(text)
    samples = (sample for family in families for sample in family.samples if sample.name.startswith(prefix))
    return {(s.name.removeprefix(prefix), *(s.labels[name] for name in sorted(s.labels))): s.value for s in samples}


def expected_metrics(lab):
    def rows(*command):
        return [line.split("|") for line in lab.run(*command).stdout.splitlines()]

    want = Counter()
    kinds = ("alloc", "idle", "other", "total")
    for kind, cpus in zip(kinds, rows("sinfo", "-ho%C")[0][0].split("/"), strict=True):
        want[(f"cpus_{kind}",)] = int(cpus)
    for partition, counts in rows("sinfo", "-ho%R|%C"):
        for kind, cpus in zip(("allocated", *kinds[1:]), counts.split("/"), strict=True):
            want[f"partition_cpus_{kind}", partition] = int(cpus)
    columns = "NodeList:|,StateLong:|,CPUsState:|,AllocMem:|,Memory:"
    for node, status, counts, mem_alloc, mem in set(map(tuple, rows("sinfo", "-hN", "-O", columns))):
        want[("nodes_" + next(s for s in ("alloc", "down", "drain", "idle", "mix") if status.startswith(s)),)] += 1
        want["node_mem_alloc", node, status], want["node_mem_total", node, status] = int(mem_alloc), int(mem)
        for kind, cpus in zip(kinds, counts.split("/"), strict=True):
            want[f"node_cpu_{kind}", node, status] = int(cpus)
    columns = "State:|,UserName:|,Account:|,Partition:|,NumCPUs:|,Reason:|,tres-alloc:"
    for shown, user, account, partitions, cpus, reason, tres in rows("squeue", "-harO", columns, "--states=all"):
        state = {"REQUEUE_HOLD": "pending", "OUT_OF_MEMORY": "failed"}.get(shown, shown.lower())
        gpus = int(dict(entry.split("=") for entry in tres.split(",")).get("gres/gpu", 0))
        want[(f"queue_{state}",)] += 1
        want[("queue_pending_dependency",)] += state == "pending" and reason == "Dependency"
        want[("gpus_alloc",)] += gpus * (state == "running")
        for partition in partitions.split(","):
            want["partition_jobs_pending", partition] += state == "pending"
        for kind, owner in (("user", user), ("account", account)):
            want[f"{kind}_jobs_{state}", owner] += state in ("pending", "running", "suspended")
            want[f"{kind}_cpus_{state}", owner] += int(cpus) * (state in ("pending", "running"))
            want[f"{kind}_gpus_{state}", owner] += gpus * (state in ("pending", "running"))
    for account, factor in rows("sshare", "-nPo", "account,fairshare"):
        want["account_fairshare", account.strip()] = float(factor or 0)
    held = want[("gpus_alloc",)]
    return {**+want, ("gpus_total",): 8, ("gpus_idle",): 8 - held, ("gpus_utilization",): held / 8}


def steady(metrics):
    """Leave out zeros, and sdiag's figures, which never stand still."""
    return {key: value for key, value in metrics.items() if value and not key[0].startswith("scheduler_")}


def assert_sources_agree(text, rest, release):
    """Compare a snapshot from Slurm's commands with one from slurmrestd."""
    moving = ("time_used", "time_suspended", "priority", "load", "mem_free", "os", "arch")
    # slurmrestd leaves these out of a partition between the two releases.
    unstated = ("default", "preemption") if (22, 5) < release < (26, 5) else ()
    if release == (22, 5):  # its slurmrestd gives no job's CPUs for each task
        for job in text["jobs"]:
            job.get("submit_options", {}).pop("cpus-per-task", None)
    for kind in ("nodes", "queues", "jobs"):
        assert without(text[kind], *moving, *unstated) == without(rest[kind], *moving, *unstated)
    if release > (22, 5):
        assert text["shares"] == rest["shares"]
    for snapshot in (text, rest):
        assert {name: status for name, status in snapshot["sources"].items() if status.keys() != {"read_at"}} == {}
