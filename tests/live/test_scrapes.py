from itertools import pairwise

import pytest

from nodetide_consumers.serve.scrapes import Scrapes

INTERVAL_S = 30


def rounds(first_scrape, every, last_scrape=600):
    """Return when each round of the state topic began, and whether it had a scrape's view."""

    class Time:
        now, scrape = 0.0, first_scrape

        def wait(self, seconds):
            self.now += seconds
            if self.now >= self.scrape and self.scrape <= last_scrape:
                scrapes.note("a view")
                self.scrape += every

    time, found = Time(), []
    scrapes = Scrapes(lambda: time.now)
    while time.now < 600:
        view = scrapes.view_near(found[-1][0] + INTERVAL_S if found else 0, INTERVAL_S, time)
        found.append((time.now, view is not None))
    return found[4:-1]


@pytest.mark.parametrize("every", [5, 15, 30])
@pytest.mark.parametrize("first_scrape", [1, 14, 16, 29])
def test_rounds_fall_in_step_with_scrapes_and_keep_their_pace(first_scrape, every):
    found = rounds(first_scrape, every)
    assert all(is_shared for _, is_shared in found)
    assert [round(b - a) for (a, _), (b, _) in pairwise(found)] == [INTERVAL_S] * (len(found) - 1)


@pytest.mark.parametrize(("every", "last_scrape"), [(60, 600), (30, 200), (30, 0)])
def test_rounds_go_on_when_scrapes_are_rare_or_stop(every, last_scrape):
    gaps = [b - a for (a, _), (b, _) in pairwise(rounds(7, every, last_scrape))]
    assert max(gaps) < 1.2 * INTERVAL_S and min(gaps) > 0.9 * INTERVAL_S
