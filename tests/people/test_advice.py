"""The review of a job, from hand-made runs."""

import pytest

from nodetide_consumers.advice.review import review_job
from nodetide_consumers.advice.site import Site
from nodetide_consumers.model.job_totals import run_state
from nodetide_schemas.history import Run, Usage
from nodetide_schemas.sample import JobSample
from nodetide_schemas.scheduler import Allocation, Job
from nodetide_schemas.state import JobDetail, PartState

MIB, GIB, HOUR = 2**20, 2**30, 3600
START = 1_800_000_000_000
NOW = START + 2 * HOUR * 1000


def usage(cpus=2.0, mem=5 * GIB, **fields):
    usual = {"samples": 360, "cpus_used": cpus, "cpus_used_peak": cpus * 1.02, "mem_peak": mem}
    return Usage(first_taken=START + 10_000, last_taken=START + HOUR * 1000, **usual | fields)


def run(*usages, nodes=None, gpus=None, **fields):
    """A run that took one hour of its eight, and held 16 CPUs and 64 GiB on each node."""
    count = nodes or len(usages) or 1
    held = [Allocation(node=f"n{index}", cpus=16, mem=64 * GIB, gpus=gpus) for index in range(count)]
    usual = {"id": "7", "state": "completed", "submit": START, "start": START, "end": START + HOUR * 1000}
    usual |= {"time_limit": 8 * HOUR, "cpus": 16 * count, "mem": 64 * GIB * count, "gpus": gpus and gpus * count}
    job = Job(allocations=held, **usual | fields)
    by_node = {f"n{index}": each for index, each in enumerate(usages)}
    return Run(id=job.id, source="accounting" if job.end else "snapshot", job=job, by_node=by_node)


def review(*runs, scheduler="slurm", version=(), namesakes=(), **site):
    states = [run_state(each, NOW) for each in runs]
    tasks = states if len(runs) > 1 else []
    detail = JobDetail(job=states[0], scheduled=runs[0].job, tasks=tasks, runs=list(runs))
    return review_job(detail, Site(scheduler, version, **site), NOW, namesakes=namesakes)


def shares(result):
    return {each.resource: each.share for each in result.efficiency}


@pytest.mark.parametrize(
    ("scheduler", "version", "command"),
    [
        ("slurm", None, "sbatch --nodes=1 --ntasks=1 --cpus-per-task=2 --mem=32G --time=1:30:00"),
        ("pbs", (2022, 1), "qsub -l select=1:ncpus=2:mem=32gb -l walltime=1:30:00"),
        ("pbs", (6, 1), "qsub -l nodes=1:ppn=2 -l mem=32gb -l walltime=1:30:00"),
        ("gridengine", None, "qsub -pe smp 2 -l mem_free=16G -l h_rt=1:30:00"),
        ("lsf", None, "bsub -n 2 -R 'span[ptile=2]' -M 32GB -R 'rusage[mem=32GB]' -W 1:30"),
        (
            "htcondor",
            None,
            "condor_submit -append request_cpus=2 -append request_memory=32GB -append allowed_execute_duration=5400",
        ),
        ("fork", None, None),
        (None, None, None),
    ],
)
def test_an_oversized_job_is_cut_in_its_schedulers_syntax(scheduler, version, command):
    result = review(run(usage()), scheduler=scheduler, version=version)
    assert result.command_line == command
    assert len(result.advice) == 3
    assert shares(result) == pytest.approx({"cpu": 2 / 16, "memory": 5 / 64, "time": 1 / 8}, abs=1e-3)


def test_a_job_that_fits_is_left_alone():
    result = review(run(usage(15.5, 50 * GIB), time_limit=2 * HOUR))
    assert (result.advice, result.options) == (["The request fits what the job used."], [])


def test_cpus_that_were_needed_at_times_are_kept():
    result = review(run(usage(3, 50 * GIB, cpus_used_peak=15.9), time_limit=2 * HOUR))
    assert result.options == []
    assert "serial phases" in result.advice[0]


def test_fewer_cpus_come_with_the_memory_stated_lest_a_default_per_cpu_shrink_it():
    assert "--mem=64G" in review(run(usage(1, 50 * GIB))).options


def test_a_caveat_comes_only_with_the_option_that_it_is_about():
    assert "--mem-per-cpu" in review(run(usage())).caveat
    assert review(run()).caveat is None


def test_tasks_are_kept_and_their_threads_cut():
    assert review(run(usage(3), usage(3), tasks=8)).options[:3] == ["--nodes=2", "--ntasks=8", "--cpus-per-task=1"]


def test_nodes_that_did_nothing_are_dropped():
    result = review(run(usage(16, 50 * GIB), usage(0, MIB), usage(0, MIB), tasks=48))
    assert result.options[:3] == ["--nodes=1", "--ntasks=16", "--mem=64G"]
    assert not any("serial" in text for text in result.advice)


def test_memory_suits_the_fullest_node():
    assert "--mem=36G" in review(run(usage(16, 30 * GIB), usage(16, GIB))).options


def test_accounting_alone_is_enough_and_its_cpu_time_wins():
    assert review(run(cpu_s=HOUR, mem_peak=30 * GIB)).options[2:4] == ["--cpus-per-task=1", "--mem=36G"]
    assert shares(review(run(usage(2), cpu_s=4 * HOUR)))["cpu"] == 0.25


@pytest.mark.parametrize(
    "unseen", [run(), run(usage(), nodes=2), run(usage(samples=2)), run(usage(), time_used=3 * HOUR)]
)
def test_what_was_not_measured_is_not_cut(unseen):
    assert [option.partition("=")[0] for option in review(unseen).options] == ["--time"]


def test_a_job_that_failed_early_is_no_guide():
    result = review(run(usage(), state="failed", exit_code=139))
    assert result.failed
    assert result.options == []
    assert result.outcome == (
        "Failed after 1h 00m with exit status 139, which usually means signal 11 (SIGSEGV: a segmentation fault)."
    )


@pytest.mark.parametrize("state", ["out_of_memory", "failed"])
def test_a_job_killed_for_memory_is_told_where_and_given_more(state):
    result = review(run(usage(), usage(oom_kills=1), state=state))
    assert result.outcome == "Killed after 1h 00m, because it ran out of memory on n1, where it had 64 GiB."
    assert result.options == ["--mem=128G"]


def test_a_job_that_timed_out_is_given_more_time_and_keeps_its_memory():
    assert review(run(usage(16), state="timeout", time_limit=HOUR)).options == ["--time=2:00:00"]


def test_a_running_job_gets_provisional_advice_and_none_on_time():
    result = review(run(usage(16), state="running", end=None))
    assert (result.outcome, result.options) == ("Running for 2h 00m of its 8h 00m.", ["--mem=32G"])
    assert "so far" in result.advice[-1]


def test_unused_gpus_are_dropped_only_when_they_were_seen_unused():
    one_of_four = review(run(usage(gpus=1, gpu_s=HOUR), gpus=4, gpu_models={"a100": 4}))
    assert "--gres=gpu:a100:1" in one_of_four.options
    assert shares(one_of_four)["gpu"] == 0.25
    unread = review(run(usage(), gpus=4))
    assert shares(unread)["gpu"] is None
    assert "gres" not in unread.command_line
    idle = {"gpus": 0, "gpus_used": 0.0}
    assert "--gres=none" in review(run(usage(**idle, gpu_samples=360), gpus=4)).options
    assert "gres" not in review(run(usage(**idle, gpu_samples=200), gpus=4)).command_line
    unseen_processes = review(run(usage(gpus=0, gpus_used=3.6, gpu_samples=360), gpus=4))
    assert "gres" not in unseen_processes.command_line
    assert shares(unseen_processes)["gpu"] == 0.9


def test_a_request_is_not_said_to_fit_while_its_gpus_were_not_measured():
    (advice,) = review(run(usage(15.5, 50 * GIB), time_limit=2 * HOUR, gpus=2)).advice
    assert advice.startswith("Its use of GPUs was not measured")


def test_an_arrays_request_suits_its_largest_task():
    result = review(run(usage(1, GIB), id="8"), run(usage(4, 30 * GIB), id="9", time_used=2 * HOUR))
    assert result.options[2:] == ["--cpus-per-task=4", "--mem=36G", "--time=3:00:00"]
    assert shares(result)["cpu"] == pytest.approx((1 + 4 * 2) / (16 * 3), abs=1e-3)


def test_an_array_counts_folded_tasks_and_opens_with_a_failure():
    waiting = run(id="7", state="pending", start=None, end=None, count=98)
    result = review(run(usage(), id="8"), run(id="9", display_id="7_2", state="failed", exit_code=127), waiting)
    assert result.outcome == (
        "An array of 100 tasks: 98 pending, 1 completed, 1 failed. "
        "Task 7_2: Failed after 1h 00m with exit status 127: a command was not found."
    )


def test_a_requeued_job_is_not_judged_by_its_earlier_run():
    waiting = run(state="pending", start=None, end=None, reason="BeginTime")
    detail = JobDetail(job=run_state(waiting, NOW), scheduled=waiting.job, runs=[run(usage(), state="node_fail")])
    result = review_job(detail, Site(), NOW)
    assert (result.failed, result.efficiency, result.nodes) == (False, [], [])


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("Resources", "next in line"),
        ("DependencyNeverSatisfied", "will never start"),
        ("QOSMaxJobsPerUserLimit", "running jobs have reached a limit"),
        ("QOSMaxCpuPerJobLimit", "cannot start as it is"),
        ("AssocGrpCPUMinutesLimit", "used up its allowance"),
        ("AssocGrpCPURunMinutesLimit", "when other jobs end"),
        ("ReqNodeNotAvail, Reserved for maintenance", "shorter time limit"),
        ("Not Running: Insufficient amount of resource: ncpus", "to come free"),
        ("Job dependency condition not satisfied;", "another job"),
        ("held (code 15)", "on hold"),
        ("SomethingNew", "The scheduler says"),
    ],
)
def test_a_pending_reason_is_explained_and_quoted(reason, words):
    outcome = review(run(state="pending", start=None, end=None, reason=reason)).outcome
    assert outcome.startswith("Pending for 2h 00m. ")
    assert words in outcome
    assert reason in outcome


def test_memory_in_swap_counts_in_a_running_jobs_need():
    job = run(state="running", end=None).job
    part = PartState(job="7", node="n0", measured=JobSample(id="7", since=START, mem=2 * GIB, mem_swap=6 * GIB))
    detail = JobDetail(job=run_state(run(state="running", end=None), NOW), scheduled=job, parts=[part])
    assert shares(review_job(detail, Site(), NOW))["memory"] == 8 / 64


def test_a_job_that_is_held_for_its_memory_is_told_so_and_offered_more():
    result = review(run(usage(), state="out_of_memory", held=True), scheduler="htcondor")
    assert result.outcome.startswith("Killed after 1h")
    assert result.outcome.endswith("it had 64 GiB a node. It is on hold until someone releases or removes it.")
    assert (result.failed, result.options) == (True, ["-append", "request_memory=128GB"])
