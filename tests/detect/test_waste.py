"""Waste is judged by its amount, and one fault is one finding, over lapses, tasks and jobs of one name."""

import pytest

from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.model.silences import ActiveSilences
from nodetide_schemas.sample import JobGpu
from nodetide_schemas.scheduler import Job
from nodetide_schemas.silences import Silence
from tests.detect.scene import Scene, gpu, rules

HOUR = 3600


def test_three_of_sixteen_cores_is_information_until_a_cpu_day_is_wasted():
    scene = Scene(nodes=1, interval=30)
    scene.run("7", cpus=16, age=0, cpus_used=3.0)
    (finding,) = scene.play(6 * HOUR)
    assert (finding.rule, finding.severity) == ("job_cpus_unused", "info")
    assert finding.summary.startswith("Job 7 has kept only 3.0 of its 16 CPUs busy for 1h 30m")
    (risen,) = scene.updates
    assert (risen.severity, risen.evidence["unused_cpu_hours"]) == ("warning", pytest.approx(24, abs=0.2))
    scene.end("7", "completed")
    scene.play(300)
    assert scene.resolved[0].evidence["unused_cpu_hours"] == pytest.approx(13 * 6, rel=0.01)


def test_waste_from_before_the_detector_started_counts():
    scene = Scene(nodes=1)
    scene.run("7", cpus=16, age=48 * HOUR, cpus_used=3.0, cpu_s=3 * 48 * HOUR)
    (finding,) = scene.play(60)
    assert (finding.severity, finding.evidence["unused_cpu_hours"]) == ("warning", pytest.approx(13 * 48, rel=0.01))


@pytest.mark.parametrize(("tail_hours", "expected"), [(2, []), (5, ["job_serial"])])
def test_a_serial_tail_counts_once_it_is_a_good_part_of_the_job(tail_hours, expected):
    scene = Scene(nodes=1, interval=60)
    scene.run("7", age=12 * HOUR, cpus_used=1.0)
    found = scene.play(tail_hours * HOUR)
    scene.end("7", "completed")
    assert rules(found + scene.play(600)) == expected


@pytest.mark.parametrize(("state", "expected"), [("completed", ["job_serial"]), ("cancelled", [])])
def test_a_short_job_is_judged_at_its_end_unless_it_was_cut_short(state, expected):
    scene = Scene(nodes=1)
    scene.run("7", age=0, cpus_used=1.0)
    assert scene.play(1200) == []
    scene.end("7", state)
    assert rules(scene.play(60)) == expected


@pytest.mark.parametrize(
    ("util", "expected"),
    [
        pytest.param(lambda s: 0.8 if s % 600 < 60 else 0.0, ["has left its GPU only 8% busy"], id="8% in bursts"),
        pytest.param(lambda s: 0.0 if s % 2220 < 600 else 0.9, [], id="a pause in each cycle"),
        pytest.param(lambda s: 0.0 if s < 2400 else 0.9, [], id="a long start-up"),
    ],
)
def test_a_gpu_is_judged_by_its_mean(util, expected):
    scene = Scene(nodes=1, interval=30)
    scene.run("7", age=0, gpu_minors=[0], gpus=[JobGpu(uuid="GPU-0")])
    scene.readings["n001"]["gpus"] = lambda s: [gpu(0, util=util(s))]
    scene.play(6 * HOUR)
    assert [each.summary[6:35] for each in scene.updates if each.severity == "warning"] == expected
    assert len({each.id for each in scene.changes}) == len(expected)


def test_a_fault_that_keeps_returning_is_one_finding_and_soon_stops_flapping():
    scene = Scene(nodes=1, interval=30)
    scene.run("7", cpus_used=lambda s: 0 if s % HOUR < 1500 else 8)
    assert rules(scene.play(24 * HOUR)) == ["job_stalled"]
    assert [(each.revision, each.severity) for each in scene.updates] == [(1, "info"), (2, "warning")]


def test_a_lapsed_finding_is_still_the_same_one_after_a_take_over():
    scene = Scene(nodes=1)
    scene.run("7", cpus_used=lambda s: 8 if 1200 < s < 6000 else 0)
    (finding,) = scene.play(2400)
    scene.engine = Engine("test", scene.settings)
    scene.engine.inherit(scene.updates, scene.now)
    assert scene.play(4800) == scene.resolved == []
    assert [(each.id, each.severity) for each in scene.updates] == [(finding.id, "info"), (finding.id, "warning")]


def test_an_array_gives_one_finding_over_many_waves_of_tasks():
    scene = Scene(nodes=1)
    scene.jobs["99"] = Job(id="99", array_id="99", state="pending")
    for wave in range(4):
        tasks = [str(100 + wave * 20 + task) for task in range(20)]
        for task in tasks:
            scene.run(task, age=0, cpus_used=0.0, job={"array_id": "99"})
        scene.play(1200)
        for task in tasks:
            scene.end(task)
    del scene.jobs["99"]
    scene.play(300)
    assert {(each.id, each.severity) for each in scene.changes} == {(scene.changes[0].id, "warning")}
    assert [(each.job, each.evidence["tasks"], each.jobs[0]) for each in scene.changes] == [
        ("99", 20, "100"), ("99", 40, "120"), ("99", 60, "140"), ("99", 80, "160"), ("99", 80, "100"),
    ]  # fmt: skip


def test_the_same_waste_in_many_jobs_of_one_user_and_name_is_one_finding():
    scene = Scene(nodes=1, interval=30)
    scene.jobs["999"] = Job(id="999", user="ana", name="align", state="pending")
    for job in map(str, range(100, 260)):
        scene.run(job, age=0, cpus_used=1.0, job={"name": "align"})
        scene.play(1200)
        scene.end(job)
    del scene.jobs["999"]
    scene.play(900)
    (resolved,) = scene.resolved
    assert {each.id for each in scene.changes} == {resolved.id}
    assert (scene.changes[0].severity, resolved.severity, resolved.evidence["jobs"]) == ("info", "warning", 160)
    assert resolved.summary.startswith('160 jobs of ana named "align" are alike: job 259 has kept only 1.0 of its 8')
    assert {job for each in scene.updates for job in each.jobs} | {resolved.job} == set(map(str, range(100, 260)))


def test_a_script_that_is_run_now_and_then_gets_no_third_finding():
    scene = Scene(nodes=1, interval=60)
    for job in "123456":
        scene.run(job, age=0, cpus_used=0.0, job={"name": "notebook"})
        scene.play(1500)
        scene.end(job)
        scene.play(3 * HOUR)
    assert len({each.id for each in scene.changes}) == 2
    scene.play(22 * HOUR)
    assert [each.evidence.get("jobs") for each in scene.resolved] == [None, 5]


def test_other_names_and_users_keep_their_own_findings_and_a_silence_hides_only_its_job():
    scene = Scene(nodes=1)
    for job, user, name in (("1", "ana", "fit"), ("2", "ana", "fit"), ("3", "ana", "plot"), ("4", "ben", "fit")):
        scene.run(job, age=0, cpus_used=0.0, job={"user": user, "name": name})
    found = {finding.job: finding for finding in scene.play(960)}
    assert {job: finding.jobs for job, finding in found.items()} == {"1": ["1", "2"], "3": [], "4": []}
    silence = Silence(v=1, cluster="test", id="s", start=0, end=scene.now + 10**7, reason="known", by="ana", jobs=["1"])
    assert ActiveSilences([silence], scene.now).covering(found["1"]) is None
    scene.end("2")
    scene.play(600)
    (update,) = scene.updates
    assert (update.jobs, ActiveSilences([silence], scene.now).covering(update).id) == (["1"], "s")


def test_a_requeued_job_is_a_new_run():
    scene = Scene()
    scene.run("7", cpus_used=0.0)
    (first,) = scene.play(990)
    scene.run("7", cpus_used=0.0, age=0, cpu_s=1e6)
    (second,) = scene.play(1200)
    assert [finding.id for finding in scene.resolved] == [first.id] != [second.id]
