import random
from math import exp

import pytest

from tests.detect.scene import GIB, START, Scene, rules


def share(of_time):
    return lambda seconds: int(16 * GIB * of_time(seconds))


@pytest.mark.parametrize("step", [10, 200])
def test_a_leak_is_reported_with_the_time_left(step):
    scene = Scene()
    scene.run("7", mem=lambda s: 8 * GIB + s // step * step * GIB // 1000)  # the limit comes at 8,000 s
    (finding,) = scene.play(3300)
    assert (finding.rule, finding.severity) == ("job_memory_growing", "warning")
    assert finding.evidence["seconds_left"] == pytest.approx(8000 - (finding.opened - START) / 1000, rel=0.2)


@pytest.mark.parametrize(
    ("time_constant", "level", "expected"),
    [(600, 0.85, []), (1000, 0.85, []), (1500, 0.85, []), (6000, 1.8, ["job_memory_growing"])],
)
def test_growth_that_slows_is_judged_by_where_it_will_end(time_constant, level, expected):
    scene = Scene(nodes=1)
    scene.run("7", mem=lambda s: int(16 * GIB * (level - (level - 0.3) * exp(-s / time_constant))))
    assert rules(scene.play(2700 if expected else 7200)) == expected


def test_a_leak_resolves_with_the_kill_though_the_scheduler_still_lists_the_job():
    scene = Scene()
    scene.run("7", mem=lambda s: 8 * GIB + s * GIB // 1000)
    scene.play(3300)
    scene.end("7", "out_of_memory")
    assert rules(scene.play(180)) == ["job_oom_killed"]
    assert rules(scene.resolved) == ["job_memory_growing"]


def test_a_young_job_that_had_levelled_off_gets_no_benefit_of_the_doubt():
    scene = Scene()
    scene.run("7", age=0, mem=lambda s: 4 * GIB + max(0, s - 900) * GIB // 250)
    assert rules(scene.play(900 + 1220)) == ["job_memory_growing"]


def test_a_leak_from_the_very_start_is_reported_before_the_limit():
    scene = Scene(nodes=1)
    scene.run("7", age=0, mem=lambda s: s * 16 * GIB // 2000)
    assert rules(scene.play(1900)) == ["job_memory_growing"]


def test_a_leak_that_the_time_limit_ends_first_is_left_alone():
    scene = Scene()
    scene.run("7", mem=lambda s: 8 * GIB + s * GIB // 1000, job={"time_limit": 3600 + 5000})
    assert scene.play(5000) == []


@pytest.mark.parametrize(("hours", "interval"), [(0.25, 10), (2, 30), (30, 300)])
def test_a_leak_of_any_pace_is_a_warning_with_half_of_its_time_left_and_critical_near_the_end(hours, interval):
    scene, noise, seconds = Scene(nodes=1, interval=interval), random.Random(2), int(hours * 3600)
    scene.run("7", age=0, mem=share(lambda s: 0.2 + max(0, s - 600) / seconds * 0.8 - noise.random() * 0.015))
    (finding,) = scene.play(600 + seconds // 2)
    assert (finding.rule, finding.severity) == ("job_memory_growing", "warning")
    scene.play(int(seconds * 0.3))
    assert scene.updates == []
    scene.play(int(seconds * 0.195))
    assert [(each.id, each.severity) for each in scene.updates] == [(finding.id, "critical")]


@pytest.mark.parametrize("age", [0, 36_000], ids=["from its start", "first seen late"])
@pytest.mark.parametrize(
    "shape",
    [
        pytest.param(lambda s: 0.1 + 0.5 * (s % 2220) / 2220, id="a straight sawtooth"),
        pytest.param(lambda s: 0.1 + 0.7 * ((s % 960) / 960) ** 0.6, id="a bent sawtooth"),
        pytest.param(lambda s: 0.05 + 0.8 * min(1, s / 1800), id="loading"),
        pytest.param(lambda s: 0.75 + 0.1 * random.Random(s).random(), id="noise"),
        pytest.param(lambda s: 0.85 - 0.5 * exp(-max(0, s - 4000) / 900), id="a late climb that levels off"),
        pytest.param(lambda s: 0.3 if s < 5000 else 0.8, id="a jump"),
        pytest.param(lambda s: 0.4 + s / 3600 * 0.008, id="a leak that is too slow to matter"),
    ],
)
def test_healthy_shapes_are_no_leak(shape, age):
    scene = Scene(nodes=1, interval=30)
    scene.run("7", age=age, mem=share(shape))
    assert scene.play(6 * 3600) == []


def test_a_sawtooth_on_a_rising_floor_is_a_leak():
    scene = Scene(nodes=1, interval=30)
    scene.run("7", age=0, mem=share(lambda s: 0.1 + s / 40_000 + 0.1 * (s % 600) / 600))
    assert rules(scene.play(24_000)) == ["job_memory_growing"]


def ended(scene, job="7", state="completed"):
    scene.end(job, state)
    return scene.play(60)


def test_a_request_is_judged_when_the_job_ends():
    scene = Scene(nodes=1)
    scene.run("7", age=0, mem=2 * GIB)
    scene.run("8", age=0, mem=lambda s: (12 if 7000 < s < 7100 else 2) * GIB)
    assert scene.play(7200) == ended(scene, "8") == []
    (finding,) = ended(scene)
    assert (finding.rule, finding.severity, finding.evidence["peak_share"]) == (
        "job_memory_over_requested",
        "info",
        0.125,
    )
    scene.play(200)
    assert rules(scene.resolved) == [finding.rule]


@pytest.mark.parametrize(
    ("job", "seconds", "state"),
    [
        pytest.param({"age": 0, "mem_swap": 14 * GIB}, 2400, "completed", id="most of it was in swap"),
        pytest.param({"age": 0}, 2400, "cancelled", id="it was cut short"),
        pytest.param({"age": 0}, 600, "completed", id="it was brief"),
        pytest.param({"age": 0, "job": {"mem_peak": 12 * GIB}}, 2400, "completed", id="accounting saw more"),
        pytest.param({"mem_kernel_peak": 12 * GIB}, 2400, "completed", id="it peaked before it was first seen"),
        pytest.param({}, 2400, "completed", id="its past is unknown"),
    ],
)
def test_a_request_is_not_called_too_large_on_weak_evidence(job, seconds, state):
    scene = Scene(nodes=1)
    scene.run("7", mem=2 * GIB, **job)
    assert scene.play(seconds) + ended(scene, state=state) == []


@pytest.mark.parametrize(("hungriest", "expected"), [(4, [0.25]), (12, [])])
def test_an_arrays_request_is_judged_by_its_hungriest_task_once_all_have_ended(hungriest, expected):
    scene = Scene(nodes=1)
    for task, gib in (("1", 2), ("2", hungriest), ("3", 2)):
        scene.run(task, age=0, mem=gib * GIB, job={"array_id": "9"})
    assert scene.play(2400) + ended(scene, "1") + ended(scene, "2") + scene.play(600) == []
    assert [finding.evidence["peak_share"] for finding in ended(scene, "3")] == expected
