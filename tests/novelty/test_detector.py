import json
import math
import pickle
import random

import pytest

from benchmarks.novelty_accuracy import load, set_aside, total
from nodetide_consumers.detect.novelty.detector import DEFAULT_TUNING, NoveltyDetector


def noise(points, mean=50.0, seed=1):
    rng = random.Random(seed)
    return [mean + rng.uniform(-1, 1) for _ in range(points)]


def marks(values, step_s=60, **settings):
    detector = NoveltyDetector(**settings)
    return [row for row, value in enumerate(values) if detector.observe(row * step_s, value)]


def with_spikes(values, *rows):
    return [90.0 if row in rows else value for row, value in enumerate(values)]


@pytest.mark.parametrize("seed", range(5))
def test_steady_noise_is_hardly_ever_marked(seed):
    rng = random.Random(seed)
    assert len(marks([rng.gauss(0, 1) for _ in range(10_000)])) <= 4


def test_a_constant_series_is_never_marked():
    assert marks([1e12 + 0.1] * 3000) == []


def test_a_spike_is_marked_on_its_own_row():
    assert marks(with_spikes(noise(1000), 700)) == [700]


def test_a_step_is_marked_once():
    assert marks(noise(700) + noise(700, mean=20, seed=2)) == [700]


def test_a_level_shift_inside_the_range_of_values_is_marked():
    swinging = [0.0, 100.0] * 400
    (row,) = marks(swinging + [90.0] * 90)
    assert 800 <= row < 810


def test_a_remembered_spike_is_not_news_but_a_forgotten_one_is():
    assert marks(with_spikes(noise(3000), 400, 900, 2600)) == [400, 2600]


def test_a_working_day_as_quiet_as_a_weekend_is_marked():
    def load_at(hour):
        return 80.0 if hour // 24 % 7 < 5 and 9 <= hour % 24 < 17 else 10.0

    wednesday_nine = (12 * 7 + 2) * 24 + 9
    values = [10.0 if 0 <= hour - wednesday_nine < 8 else load_at(hour) for hour in range(13 * 7 * 24)]
    (row,) = [row for row in marks(values, step_s=3600) if row > 3 * 7 * 24]
    assert row - wednesday_nine in (0, 1)


def test_a_day_without_its_usual_work_is_marked_in_the_first_week():
    values = [
        value + (60 if 9 * 12 <= row % 288 < 17 * 12 and row < 5 * 288 else 0) for row, value in enumerate(noise(1700))
    ]
    (row,) = [row for row in marks(values, step_s=300) if row > 3 * 288]
    assert 0 <= row - (5 * 288 + 9 * 12) < 12


def test_a_record_by_a_little_is_marked():
    values = [0.0, 100.0] * 400
    values[701] = 110.0
    assert marks(values) == [701]


def test_a_huge_spike_does_not_hide_a_smaller_one_until_that_is_usual_too():
    values = with_spikes(noise(1200), 400)
    values[700], values[1000] = 70.0, 71.0
    assert marks(values) == [400, 700]


def test_a_gap_opens_again_once_its_values_are_forgotten():
    values = with_spikes(noise(7000), 400, 6000)
    values[700] = values[6300] = 70.0
    assert marks(values) == [400, 700, 6000, 6300]


def test_min_change_hides_a_flat_series_jitter_but_not_a_real_change():
    values = [0.0] * 400 + [0.01] + [0.0] * 200 + [0.9]
    assert marks(values) == [400, 601]
    assert marks(values, min_change=0.1) == [601]


def test_the_unit_does_not_matter():
    values = with_spikes(noise(3000), 400, 900, 2600)
    assert marks([1e9 - value * 4096 for value in values]) == [400, 2600]


def test_unknown_values_change_nothing():
    values = with_spikes(noise(1000), 700)
    values[0], values[300], values[500] = math.nan, math.inf, math.nan
    assert marks(values) == [700]


def test_reset_forgets_and_warms_up_again():
    detector = NoveltyDetector()
    for row, value in enumerate(with_spikes(noise(500), 400)):
        detector.observe(row * 60, value)
    detector.reset()
    after = with_spikes(noise(500, mean=5), 300)
    assert [row for row, value in enumerate(after) if detector.observe(row * 60, value)] == [300]


def test_state_does_not_grow():
    detector = NoveltyDetector()
    sizes = []
    for row, value in enumerate(noise(30_000)):
        detector.observe(row * 600, value)
        if row in (1000, 29_999):
            sizes.append(len(pickle.dumps(detector)))
    assert sizes[1] <= sizes[0] + 8 < 4096


def test_nab_score_meets_the_target(shared):
    folder = shared / "anomaly" / "nab"
    tally = total(series.score(DEFAULT_TUNING) for series in load(folder))
    assert tally.windows == sum(map(len, json.loads((folder / "labels.json").read_text()).values()))
    assert tally.normalised() >= 65


def test_nab_series_of_other_kinds_meet_the_target(shared):
    _, held_out = set_aside(load(shared / "anomaly" / "nab-more"), every=3)
    assert total(series.score(DEFAULT_TUNING) for series in held_out).normalised() >= 60
