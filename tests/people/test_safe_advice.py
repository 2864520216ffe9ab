"""Advice never kills the next job, and is in the form that the job asked in. Runs are as in test_advice."""

import pytest

from nodetide_agent.poller.schedulers.pbs.jobs import job_from
from nodetide_agent.poller.schedulers.pbs.listings import NAME
from nodetide_consumers.model.job_totals import run_state
from nodetide_schemas.scheduler import Allocation, Queue
from tests.people.test_advice import GIB, HOUR, MIB, NOW, review, run, shares, usage

SCHEDULERS = ("slurm", "pbs", "gridengine", "lsf", "htcondor")


def memory(result):
    return next((option for option in result.options if option.startswith("--mem")), None)


def small(each, mem, **fields):
    """A run with one CPU and that much memory."""
    result = run(each, **{"cpus": 1, "time_limit": None} | fields)
    result.job.mem, result.job.allocations = mem, [Allocation(node="n0", cpus=1, mem=mem)]
    return result


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_job_that_slept_through_its_samples_keeps_its_memory(scheduler):
    result = review(small(usage(0, 2 * MIB), 8 * GIB), scheduler=scheduler)
    assert result.options == [] and "may all have come after the last look" in result.advice[-1]


def test_a_peak_that_accounting_took_at_the_end_allows_a_cut():
    assert memory(review(small(usage(0, 2 * MIB), 8 * GIB, mem_peak=5 * MIB), version=(24, 11))) == "--mem=4G"


def test_a_saving_that_is_too_small_is_no_cut_and_no_fit():
    result = review(small(usage(1, 2 * MIB), 1000 * MIB))
    assert result.options == [] and result.advice[0].endswith("would save too little to matter.")


def test_a_cut_goes_in_steps_and_says_what_it_rests_on():
    one = run(usage(16, GIB, mem_kernel_peak=GIB), mem_peak=GIB)
    assert memory(review(one)) == "--mem=32G"
    assert "1 GiB of its 64 GiB, by 360 samples, the kernel's peak and accounting" in review(one).advice[0]
    assert memory(review(one, namesakes=[one, one])) == "--mem=16G"


@pytest.mark.parametrize(
    ("other", "options"),
    [
        (run(usage(16, 35 * GIB), time_used=2 * HOUR), ["--mem=42G", "--time=3:00:00"]),
        (run(usage(16, GIB), state="out_of_memory"), ["--time=1:30:00"]),
        (run(usage(16, GIB), state="timeout", time_used=4 * HOUR), ["--mem=32G"]),
    ],
)
def test_another_run_of_the_same_name_makes_a_cut_smaller(other, options):
    assert review(run(usage(16, GIB)), namesakes=[other]).options == options


@pytest.mark.parametrize(
    ("seen", "accounted", "share", "option"),
    [
        ({}, {"mem_peak_task": 32 * GIB}, 0.5, "--mem=39G"),
        ({"mem_kernel_peak": 32 * GIB}, {}, 0.5, "--mem=39G"),
        ({"mem_kernel_peak": 32 * GIB, "mem_cache_peak": 31 * GIB}, {"mem_peak": 32 * GIB}, 1 / 32, "--mem=39G"),
        ({"mem_kernel_peak": 64 * GIB, "mem_cache_peak": 62 * GIB}, {"mem_peak": 64 * GIB}, 1 / 32, None),
        ({"oom_kills": 1}, {}, 1, "--mem=128G"),
        ({}, {"state": "out_of_memory"}, 1, "--mem=128G"),
    ],
)
def test_the_peak_is_the_highest_known_and_cache_only_makes_advice_more_cautious(seen, accounted, share, option):
    stored = run(usage(16, 2 * GIB, **seen), **accounted)
    result = review(stored)
    everywhere = [shares(result)["memory"], result.nodes[0].mem_efficiency, run_state(stored, NOW).mem_efficiency]
    assert everywhere == pytest.approx([share] * 3, abs=1e-4)
    assert memory(result) == option


def test_one_tasks_peak_alone_cuts_nothing():
    assert memory(review(run(cpu_s=16 * HOUR, mem_peak=GIB, mem_peak_task=GIB))) is None


@pytest.mark.parametrize(
    ("step", "opening", "options"),
    [
        ({"failed_step": "0", "failed_step_exit_code": 3}, "Step 0 failed with exit status 3. The script went on", []),
        ({"failed_step_signal": 11}, "A step failed on signal 11", []),
        (
            {"failed_step": "2", "failed_step_state": "out_of_memory"},
            "Step 2 was killed, because it ran out of",
            ["--mem=128G"],
        ),
    ],
)
def test_a_failed_step_comes_first_and_nothing_is_cut(step, opening, options):
    result = review(run(usage(), **{"failed_step_state": "failed"} | step))
    assert result.failed and result.outcome.startswith(opening)
    assert result.options == options


def test_an_array_with_a_failed_task_keeps_its_memory_and_time():
    assert review(run(usage(16), id="8"), run(usage(16), id="9", state="failed")).options == []


@pytest.mark.parametrize(
    ("site", "option", "words"),
    [
        ({"queue_mem": 100 * GIB}, "--mem=100G", "all that its queue's largest node has"),
        ({"queue_mem": 64 * GIB, "cluster_mem": 512 * GIB}, None, "another queue has 512 GiB"),
        ({"queue_mem": 64 * GIB, "cluster_mem": 64 * GIB}, None, "No node has more"),
    ],
)
def test_no_more_memory_is_advised_than_a_node_has(site, option, words):
    result = review(run(usage(), state="out_of_memory"), **site)
    assert memory(result) == option and words in result.advice[0]


@pytest.mark.parametrize(("most", "options"), [(12 * HOUR, ["--time=12:00:00"]), (8 * HOUR, [])])
def test_no_more_time_is_advised_than_the_queue_allows(most, options):
    assert (
        review(run(usage(16), state="timeout"), queue=Queue(name="q", available=True, time_limit=most)).options
        == options
    )


def test_an_idle_array_is_not_told_that_it_fits():
    result = review(*(small(usage(0, 900 * MIB), GIB, id=each) for each in "89"))
    assert result.advice == ["It used 0 of its 1 CPU on average. Check that it did what you meant it to."]


@pytest.mark.parametrize(
    ("seen", "accounted", "shape"),
    [
        ({"procs_peak": 3}, {"tasks": 16}, ["--nodes=1", "--ntasks=2", "--cpus-per-task=1"]),
        ({"procs_peak": 18}, {"tasks": 16}, []),
        ({"procs_peak": 18}, {}, []),
        ({"procs_peak": 3}, {"tasks": 16, "step_tasks": 16}, []),
        ({}, {"tasks": 16}, []),
    ],
)
def test_tasks_are_cut_only_if_they_were_never_started(seen, accounted, shape):
    assert review(run(usage(2, 50 * GIB, **seen), time_limit=None, **accounted)).options[:3] == shape


def test_a_node_that_ran_ranks_is_kept_though_they_idled():
    assert review(run(usage(16, 50 * GIB), usage(0, GIB, procs_peak=17), tasks=32, time_limit=None)).options == []


@pytest.mark.parametrize(
    ("form", "gpus_used", "options"),
    [
        ({"gpus": "a100:4", "mem": "1M"}, 1, "--cpus-per-task=2 --mem=32G --gpus=a100:1"),
        ({"gpus": "4", "mem-per-cpu": "1M"}, 0, "--cpus-per-task=2 --mem-per-cpu=16G --gpus=0"),
        ({"gpus": "4", "cpus-per-gpu": "4", "mem-per-gpu": "1M"}, 2, "--cpus-per-gpu=1 --mem-per-gpu=16G --gpus=2"),
        ({"gpus": "4", "cpus-per-gpu": "4"}, 0, "--cpus-per-gpu=1 --mem=32G --gpus=4"),
        ({"gpus-per-task": "4"}, 1, "--cpus-per-task=2 --mem=32G --gpus-per-task=1"),
        ({"gpus-per-socket": "2"}, 1, "--cpus-per-task=2 --mem=32G --gpus-per-socket=1"),
        (
            {"gpus-per-node": "4", "gres": "tmp:9G"},
            1,
            "--cpus-per-task=2 --mem=32G --gres=gpu:1,tmp:9G --gpus-per-node=1",
        ),
        ({"gpus-per-node": "a100:2,t4:2"}, 1, "--cpus-per-task=2 --mem=32G"),
    ],
)
def test_slurm_is_answered_in_the_form_that_the_job_asked_in(form, gpus_used, options):
    seen = usage(gpus=gpus_used, gpus_used=gpus_used, gpu_samples=360)
    result = review(
        run(seen, gpus=4, tasks=1, time_limit=None, submit_options={"cpus-per-task": "16"} | form), version=(24, 11)
    )
    assert result.options == ["--nodes=1", "--ntasks=1", *options.split()]


def test_a_release_that_refuses_gres_beside_gpus_per_node_is_given_only_one():
    stored = run(
        usage(16, 50 * GIB, gpus=1, gpus_used=1, gpu_samples=360), gpus=4, submit_options={"gpus-per-node": "4"}
    )
    assert review(stored, version=(26, 5)).options[-3:-1] == ["--gres=none", "--gpus-per-node=1"]


def test_a_job_that_is_given_whole_nodes_gets_no_options_for_fewer_cpus():
    result = review(
        run(usage(), tasks=1, time_limit=None, submit_options={"cpus-per-task": "1", "mem-per-cpu": "4096M"})
    )
    assert result.options == ["--mem-per-cpu=2G"] and "change its script" in result.advice[0]


@pytest.mark.parametrize(
    ("asked", "version", "cpus_used", "statement"),
    [
        (
            {"select": "4:ncpus=16:mpiprocs=16:mem=64gb:ib=True"},
            (),
            2,
            "select=4:ncpus=16:mpiprocs=16:mem=32gb:ib=True",
        ),
        ({"select": "4:ncpus=16:mpiprocs=2:ompthreads=8"}, (), 2, "select=4:ncpus=2:mpiprocs=2:ompthreads=1:mem=32gb"),
        ({"select": "64:ncpus=1:mpiprocs=1:mem=4gb"}, (), 16, "select=64:ncpus=1:mpiprocs=1:mem=2gb"),
        ({"select": "1:ncpus=16+3:ncpus=16:mpiprocs=16"}, (), 16, ""),
        ({"nodes": "4:ppn=16:bigmem", "pmem": "4gb"}, (6, 1), 2, "nodes=4:ppn=2:bigmem pmem=16gb"),
    ],
)
def test_a_pbs_statement_keeps_its_ranks_and_all_else(asked, version, cpus_used, statement):
    job = job_from(
        {NAME: "7", "job_state": "R", **{f"Resource_List.{name}": text for name, text in asked.items()}}, None
    )
    stored = run(*[usage(cpus_used)] * 4, tasks=job.tasks, submit_options=job.submit_options, time_limit=None)
    result = review(stored, scheduler="pbs", version=version)
    assert result.options[1::2] == statement.split() and result.caveat is None


def test_grid_engine_keeps_its_parallel_environment_and_its_address_space():
    stored = run(usage(), time_limit=None, submit_options={"pe": "threads", "h_vmem": "4G"})
    assert review(stored, scheduler="gridengine").options == ["-pe", "threads", "2", "-l", "h_vmem=32G"]
