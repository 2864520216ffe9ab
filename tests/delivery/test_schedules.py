"""When samples are taken, and when Kafka is tried again."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from nodetide_agent.node.delivery.retry import RetrySchedule
from nodetide_agent.node.run import first_pause, next_tick


def test_ticks_do_not_drift_however_long_each_sample_takes():
    rng, tick = random.Random(1), 100.0
    for _ in range(8640):
        tick = next_tick(tick, 10, tick + rng.uniform(0, 7))

    assert tick == pytest.approx(100 + 86_400)


def test_ticks_missed_in_a_stall_are_skipped():
    assert next_tick(100, 10, 163) == 170
    assert next_tick(100, 10, 169.9) == 180


def test_agents_that_start_together_spread_over_the_interval():
    pauses = [first_pause(f"cn{number:04}", 10, 1_798_196_403.7) for number in range(10_000)]

    assert min(pauses) >= 5 and max(pauses) < 15
    assert all(800 < count < 1200 for count in Counter(int(pause) for pause in pauses).values())


def test_a_node_keeps_its_moment_across_restarts():
    moments = [(start + first_pause("cn17", 10, start)) % 10 for start in (1000.0, 1003.3, 2007.9)]

    assert moments == pytest.approx([moments[0]] * 3)


@pytest.mark.parametrize("chance_of_success", [0, 0.5, 1])
def test_no_minute_holds_more_than_six_attempts_and_none_is_without_one(chance_of_success):
    rng, schedule, attempts = random.Random(1), RetrySchedule(), [0.0]
    for _ in range(500):
        schedule.attempted(attempts[-1])
        if rng.random() < chance_of_success:
            schedule.succeeded()
        attempts.append(schedule.after_failure(attempts[-1] + 0.5))

    assert all(seventh - first > 60 for first, seventh in zip(attempts, attempts[6:], strict=False))
    assert all(later - earlier < 55 for earlier, later in pairwise(attempts))


def test_agents_do_not_retry_in_step():
    assert len({RetrySchedule().after_failure(0) for _ in range(100)}) > 30
