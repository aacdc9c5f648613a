"""Tells someone who retries one hard input from a fall in recall (rules 22 and 23)."""

from collections.abc import Callable
from math import sqrt

from msgspec import Struct

from monitor.detector import rules
from monitor.detector.baseline import Volume
from monitor.detector.cusum import Cusum
from monitor.detector.steps import LONG_AGO


class Retries(Struct, array_like=True, gc=False):
    surplus: float = 0.0  # Examples beyond the usual traffic, in a leaky bucket.
    # Seconds without a miss are only summed until the next `fill`, so that they may come as one step.
    quiet_hits: float = 0
    quiet_s: int = 0
    hits: float = 0.0  # From `hits_s` on.
    hits_s: int = 0  # When the bucket was last empty or, during retries, hits last kept their usual rate.
    began_s: int = LONG_AGO
    refused_s: int = LONG_AGO  # When retries last turned out to be something else.
    rate: float = 0.0  # At which the bucket leaks, a second.
    capacity: float = 0.0  # So that it empties soon after a surge.

    def set_usual(self, usual: Volume) -> None:
        if usual.steps:
            self.rate = rules.USUAL_TRAFFIC * usual.rates / usual.steps
            self.capacity = 2 * _significant_surplus(usual) + 5 * self.rate

    def fill(self, second: int, seconds: int, examples: float, hits: float) -> float:
        """Brings the bucket up to date, and gives what was left in it before this second."""
        left = self.surplus + self.quiet_hits - self.rate * (self.quiet_s + seconds - 1)
        if left > 0.0:
            self.hits += self.quiet_hits + hits
        else:
            left, self.hits, self.hits_s = 0.0, hits, second
        surplus = left + examples - self.rate
        self.surplus = 0.0 if surplus < 0.0 else surplus if surplus < self.capacity else self.capacity
        self.quiet_hits, self.quiet_s = 0.0, 0
        return left

    def surplus_s(self, usual: Volume) -> float:
        """How long the usual traffic takes to bring as many examples. 0 unless the bucket overflows."""
        is_over = usual.steps >= 10 and self.surplus >= _significant_surplus(usual)
        return self.surplus * usual.steps / usual.rates if is_over and usual.rates else 0

    def begin(self, usual: Volume, fall: Cusum, second: int, others_s: Callable[[], float]) -> bool:
        """Whether the fall is retries. `others_s` gives the `surplus_s` of the rest of the model."""
        began_s, hits = max((fall.began_s, fall.hits), (self.hits_s, self.hits))
        if (
            not self.surplus_s(usual)
            or 0 <= second - self.refused_s < rules.RETRIES_S
            or _are_missing(hits, usual, second - began_s + 1)
            or others_s() >= min(self.surplus_s(usual), 10) / 2  # Rule 24.
        ):
            return False
        self.began_s, self.hits, self.hits_s = second, 0, second + 1
        return True

    def continue_with(self, usual: Volume, second: int, seconds: int, hits: float, misses: float) -> bool:
        """Takes a step during retries. False once they are over, or have turned out to be a fall."""
        if not self.fill(second, seconds, hits + misses, hits):
            return False
        elapsed_s = second - self.hits_s + 1
        if not 0 <= second - self.began_s < rules.RETRIES_S or _are_missing(self.hits, usual, elapsed_s):
            self.refused_s = second
            return False
        if self.hits >= rules.FEWEST_HITS * elapsed_s * usual.hits / usual.seconds:
            self.hits, self.hits_s = 0, second + 1
        return True


def _significant_surplus(usual: Volume) -> float:
    """Four examples, and three sigma."""
    return 4 + 3 * sqrt(usual.rates / usual.steps)


def _are_missing(hits: float, usual: Volume, seconds: int) -> bool:
    expected = max(seconds, 0) * usual.hits / usual.seconds
    return hits < min(rules.FEWEST_HITS * expected, expected - 4 * sqrt(expected))
