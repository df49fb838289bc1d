import math
import random

import pytest

from ibexd.review.drift import Rate, find_drift

HOUR = 4
DAY = 24 * HOUR
WEEK = 7 * DAY


def traffic(rng, steps, per_hour, rate, clump=1):
    """Busy days and quiet nights. `clump` requests in a row share their fate, as in one chat."""
    for step in range(steps):
        mean = per_hour / HOUR / clump * (1 + 0.8 * math.sin(2 * math.pi * step / DAY))
        chats = int(mean * rng.uniform(0.5, 1.5) + rng.random())
        yield Rate(clump * sum(rng.random() < rate for _ in range(chats)), clump * chats)


def first_drift(baseline, later, every=1):
    for seen in range(every, len(later) + 1, every):
        if drift := find_drift(baseline + later[:seen], factor=2):
            return seen / HOUR, drift
    return None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("per_hour", "rate", "clump", "hours"),
    [(1000, 0.02, 1, 1), (200, 0.02, 1, 6), (20, 0.05, 1, 24), (1000, 0.02, 10, 6)],
)
def test_a_fivefold_rise_alerts(seed, per_hour, rate, clump, hours):
    rng = random.Random(seed)
    baseline = list(traffic(rng, WEEK, per_hour, rate, clump))
    after, drift = first_drift(baseline, list(traffic(rng, DAY, per_hour, 5 * rate, clump)))
    assert drift.rose
    assert after <= hours


@pytest.mark.parametrize(
    ("per_hour", "rate", "clump"),
    [(1000, 0.02, 1), (200, 0.02, 1), (20, 0.05, 1), (200, 0.0002, 1), (1000, 0.02, 10)],
)
def test_a_steady_week_does_not(per_hour, rate, clump):
    steps = list(traffic(random.Random(1), 2 * WEEK, per_hour, rate, clump))
    assert first_drift(steps[:WEEK], steps[WEEK:]) is None


def test_a_fall_alerts():
    assert not find_drift([Rate(10, 100)] * WEEK + [Rate(0, 100)] * HOUR, 2).rose


def test_more_traffic_at_the_same_rate_does_not():
    assert find_drift([Rate(2, 100)] * WEEK + [Rate(200, 10_000)] * HOUR, 2) is None


def test_a_certain_but_small_change_needs_a_lower_factor():
    steps = [Rate(1000, 50_000)] * WEEK + [Rate(1300, 50_000)] * HOUR
    assert find_drift(steps, 2) is None
    assert find_drift(steps, 1.2).rose


def test_a_clean_baseline_takes_a_few_hits_to_leave():
    clean = [Rate(0, 50)] * WEEK
    assert find_drift([*clean, Rate(1, 50)], 2) is None
    assert find_drift([*clean, Rate(10, 50)], 2).rose


@pytest.mark.parametrize("before", [[], [Rate(0, 0)] * WEEK, [Rate(0, 1000)] * 3 * HOUR])
def test_there_is_no_verdict_without_a_baseline(before):
    assert find_drift(before + [Rate(90, 100)] * HOUR, 2) is None


def test_silence_is_not_drift():
    assert find_drift([Rate(10, 100)] * WEEK + [Rate(0, 0)] * DAY, 2) is None
