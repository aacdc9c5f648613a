"""The version in service alone, while the labels of retired versions still come (rule 37)."""

from msgspec import Struct

from monitor.detector import rules
from monitor.detector.cusum import Cusums, add_step
from monitor.detector.steps import NEVER


class SuccessorTest(Struct, array_like=True, gc=False):
    falls: Cusums
    minimum: Cusums
    suspect_s: int = NEVER  # When the evidence of the present fall reached its limit.

    @property
    def is_suspect(self) -> bool:
        return self.suspect_s < NEVER

    def follow(self, pooled: Cusums) -> None:
        """Takes the null and the bars from the test of all versions."""
        for own, other in zip(self.falls, pooled, strict=True):
            own.set_null(other.null)
            own.bar = other.bar

    def add(self, second: int, hits: float, misses: float, odds: float | None, limit: float) -> list[float]:
        """The evidence waits at `limit` while retries may last. Gives the peaks of a fall that has healed."""
        tests = self.falls + self.minimum
        level = add_step(tests, second, hits, misses, odds)
        if level >= limit:
            self.suspect_s = min(self.suspect_s, second)
        may_be_retries = 0 <= second - self.suspect_s < rules.RETRIES_S
        if may_be_retries:
            for each in tests:
                each.level = min(each.level, limit)
        if not level:
            self.suspect_s = NEVER
        if any(each.level for each in self.falls):
            return []
        peaks = [each.peak for each in self.falls]
        for each in self.falls:
            each.reset()
        return [] if may_be_retries else peaks
