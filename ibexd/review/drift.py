"""The drift test: has a rate left its own baseline? `docs/alerts.md` gives the reasoning.

If nothing changed, the hits fall among recent and baseline trials at random, so the number of
recent hits is hypergeometric, as in Fisher's exact test. Hoeffding's bound on that tail is
exp(-hits * KL(share of hits that are recent || share of trials that are)). Real hits come in
clumps, so the exponent is divided by the baseline's dispersion, as in a quasi-binomial model.
"""

from collections.abc import Sequence
from datetime import timedelta
from math import log
from typing import NamedTuple

STEP = timedelta(minutes=15)
WINDOW_HOURS = (1, 6, 24)  # a quiet agent needs a long window, a sudden change a short one
BASELINE_HOURS = 7 * 24
HISTORY = timedelta(hours=BASELINE_HOURS + max(WINDOW_HOURS))

# A week of looks, five minutes apart, at three windows, two rates and both directions is about
# 24,000 tests. At this level fewer than 1 steady week in 400 raises a false alert.
_SIGNIFICANCE = 1e-7
_MIN_BASELINE_TRIALS = 200
_MIN_BASELINE_HOURS = 6  # with traffic; fewer say little about dispersion
_STEPS_PER_HOUR = timedelta(hours=1) // STEP


class Rate(NamedTuple):
    hits: int
    trials: int

    @property
    def share(self) -> float:
        return self.hits / self.trials


class Drift(NamedTuple):
    window_hours: int
    recent: Rate
    baseline: Rate

    @property
    def rose(self) -> bool:
        return self.recent.share > self.baseline.share


def find_drift(steps: Sequence[Rate], factor: float) -> Drift | None:
    """`steps` are `STEP` apart, the newest last. Changes by less than `factor` are ignored."""
    ends = range(len(steps), 0, -_STEPS_PER_HOUR)
    hours = [_total(steps[max(0, end - _STEPS_PER_HOUR) : end]) for end in ends]  # newest first
    for window in WINDOW_HOURS:
        before = [hour for hour in hours[window : window + BASELINE_HOURS] if hour.trials]
        recent, baseline = _total(hours[:window]), _total(before)
        if len(before) < _MIN_BASELINE_HOURS or baseline.trials < _MIN_BASELINE_TRIALS:
            continue
        if not recent.trials:
            continue
        low, high = sorted((recent.share, baseline.share))
        evidence = _evidence(recent, baseline) / _dispersion(before, baseline.share)
        if high >= factor * low and evidence > -log(_SIGNIFICANCE):
            return Drift(window, recent, baseline)
    return None


def _total(rates: Sequence[Rate]) -> Rate:
    return Rate(sum(rate.hits for rate in rates), sum(rate.trials for rate in rates))


def _evidence(*rates: Rate) -> float:
    """Minus the logarithm of the bound on the p-value."""
    pooled = _total(rates).share
    return sum(rate.hits * log(rate.share / pooled) for rate in rates if rate.hits)


def _dispersion(hours: Sequence[Rate], share: float) -> float:
    """Pearson's estimate of how much more the hours vary than independent trials would."""
    if not 0 < share < 1:
        return 1
    squares = sum((hits - trials * share) ** 2 / trials for hits, trials in hours)
    return max(1, squares / (share * (1 - share)) / (len(hours) - 1))
