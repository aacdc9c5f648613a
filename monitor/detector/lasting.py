"""The test for a smaller fall that lasts, a day at a time (rules 27 and 28)."""

from msgspec import Struct, field

from monitor.detector import rules
from monitor.detector.baseline import Proportion, Target
from monitor.detector.cusum import Cusum, Cusums, add_step, at_bar, cusums, set_bars, set_records
from monitor.detector.steps import NEVER


class LastingTest(Struct, array_like=True, gc=False):
    falls: Cusums = field(default_factory=lambda: cusums(rules.LASTING_FALLS))
    today: Proportion = field(default_factory=Proportion)
    days: int = 0  # With examples, so far.
    first_s: int = NEVER
    fixed: Proportion = field(default_factory=Proportion)
    pending: Proportion = field(default_factory=Proportion)  # Days that join `fixed` unless the fall lasts.
    later: Proportion = field(default_factory=Proportion)  # The days from `later_s` on.
    later_s: int = NEVER

    def is_learning(self, second: int) -> bool:
        return second - self.first_s < rules.LEARNING_S or self.fixed.examples < rules.BASELINE_EXAMPLES

    def add(self, day_s: int, day: Proportion, target: Target, has_runs: bool) -> Cusum | None:
        """Gives the evidence, if it has reached its bar."""
        self.days += 1
        self.first_s = min(self.first_s, day_s)
        is_known = self.days >= rules.FIRST_JUDGED_DAY and self.fixed.examples >= rules.FIRST_JUDGED_EXAMPLES
        null = target.null(self.fixed) if target.given or is_known else 0
        day_nats = target.chance_bar(rules.DAY_S) / rules.LASTING_DAYS
        days = rules.LASTING_DAYS_IN_RUNS if has_runs else rules.LASTING_DAYS
        set_bars(self.falls, days * day_nats - 1e-9, has_runs)
        for each in self.falls:
            each.set_null(null)
        add_step(self.falls, day_s, day.hits, day.examples - day.hits, cap=day_nats)
        if self.is_learning(day_s):
            self.pending += day
        else:
            self._rise(day_s, day)
        if not any(each.level for each in self.falls):
            set_records(self.falls, [each.peak for each in self.falls])
            self.fixed += self.pending
            self.reset()
        return at_bar(self.falls)

    def _rise(self, day_s: int, day: Proportion) -> None:
        """Rule 29."""
        self.later, self.later_s = self.later + day, min(self.later_s, day_s)
        if day_s - self.later_s >= rules.LEARNING_S and self.later.examples >= rules.BASELINE_EXAMPLES:
            if self.later.lower_bound > rules.RISE * self.fixed.recall:
                self.fixed = self.later
            self.later, self.later_s = Proportion(), NEVER

    def reset(self) -> None:
        self.pending = Proportion()
        for each in self.falls:
            each.reset()
