"""What a job is, and which jobs an id means, come from fields."""

import pytest

from nodetide_consumers.model.job_ids import JobIndex
from nodetide_schemas.scheduler import Job
from tests.live.examples import SNAPSHOT, T0, folded, part, sample

JOBS = [
    Job(id="5150", state="running"),
    Job(id="22", state="running", array_id="21", array_task=1, display_id="21_1"),
    Job(id="21", state="pending", array_id="21", count=4, array_ranges=[(3, 7, 2), (20, 20, 1)]),
    Job(id="2.0", state="running"),
    Job(id="laptop:77", state="running"),
]


@pytest.mark.parametrize(
    ("scheduler", "typed", "ids"),
    [
        ("slurm", "21", ["22", "21"]),
        ("slurm", "21_1", ["22"]),
        ("slurm", "21_5", ["21"]),
        ("slurm", "21_4", []),
        ("slurm", "5150_1", []),
        ("gridengine", "21.20", ["21"]),
        ("pbs", "5150.server.example.org", ["5150"]),
        ("pbs", "21[].server", ["22", "21"]),
        ("pbs", "21[7].server", ["21"]),
        ("htcondor", "2", ["2.0"]),
        ("htcondor", "2.submit.example.org", ["2.0"]),
        ("htcondor", "2.1", []),
        ("fork", "77", ["laptop:77"]),
    ],
)
def test_an_id_is_found_as_its_scheduler_would_find_it(scheduler, typed, ids):
    assert [job.id for job in JobIndex(scheduler, JOBS).find(typed)] == ids


def test_a_jobs_kind_outranks_the_form_of_its_id():
    jobs = [part("a:1", kind="batch"), part("b", kind="session"), part("c:1"), part("d")]
    view = folded([sample("n1", jobs=jobs)], SNAPSHOT).view(T0)
    assert sorted(view.unlisted_jobs) == ["b", "c:1"]
