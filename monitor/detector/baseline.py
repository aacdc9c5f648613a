"""What is normal for one class: the settings that it is held to, and the recall and traffic it has had."""

from math import isclose, log, nan, sqrt

from msgspec import Struct, field

from monitor.core.alert_settings import Severity
from monitor.detector import rules
from monitor.detector.cusum import Cusums, cusums


class Proportion(Struct, array_like=True, gc=False):
    hits: float = 0.0
    examples: float = 0.0

    @staticmethod
    def certain(recall: float) -> "Proportion":
        """So large a sample that its lower bound is the recall itself."""
        return Proportion(recall * 2.0**60, 2.0**60)

    @property
    def recall(self) -> float:
        return self.hits / self.examples if self.examples else nan

    @property
    def lower_bound(self) -> float:
        """Wilson's, at 99%. `scores.wilson_interval` is for arrays, and slow for one value."""
        z, hits, examples = rules.Z_99, self.hits, self.examples
        reach = z * sqrt(abs(hits * (1.0 - hits / examples)) + z * z / 4.0)
        return abs(hits + z * z / 2.0 - reach) / (examples + z * z)

    def __add__(self, other: "Proportion") -> "Proportion":
        return Proportion(self.hits + other.hits, self.examples + other.examples)


class Target(Struct, array_like=True, frozen=True, gc=False):
    """A class's settings. Evidence is saved with them, since it means nothing under others."""

    given: Proportion | None  # A baseline that is not learned.
    tolerance: float
    min_recall: float
    severity: Severity
    budget_s: float  # The interval in which this one test may give a false alarm.

    def is_equivalent(self, other: "Target") -> bool:
        terms, other_terms = ((each.tolerance, each.min_recall, each.severity) for each in (self, other))
        null, other_null = self.null(Proportion()), other.null(Proportion())
        return terms == other_terms and isclose(null, other_null, rel_tol=1e-6)

    def chance_bar(self, gap_s: float) -> float:
        """Rule 4. From any step on, independent errors take the evidence to h with a chance of exp(-h)."""
        return max(log(self.budget_s / gap_s), rules.LOWEST_BAR)

    def null(self, learned: Proportion) -> float:
        """Rule 2."""
        baseline = self.given or learned
        if not baseline.examples:
            return 0.0
        return min(baseline.lower_bound, (1 - self.tolerance) * baseline.recall, rules.HIGHEST_MINIMUM)

    def page_null(self, learned: Proportion) -> float:
        """Rules 3 and 12."""
        null = min(self.null(learned), rules.HIGHEST_NULL)
        return null if self.given or self.min_recall else max(null, rules.FLOOR)

    def minimum_tests(self) -> Cusums:
        return cusums(rules.MINIMUM_FALLS, self.min_recall) if self.min_recall else ()


class Volume(Proportion):
    steps: float = 0.0
    seconds: float = 0.0
    # The sum of each step's examples a second. Its mean is the rate within a burst, if there are bursts.
    rates: float = 0.0


class ErrorSums(Struct, array_like=True, gc=False):
    """Sums of each step's error rate, of its square, and of its product with the rate of the steps before."""

    rates: float = 0.0
    squares: float = 0.0
    products: float = 0.0


class Baseline(Struct, array_like=True, gc=False):
    """Steps are `pending` until `learn`, so that those of a fall can be dropped."""

    trailing: Proportion = field(default_factory=Proportion)
    recent: Volume = field(default_factory=Volume)
    errors: ErrorSums = field(default_factory=ErrorSums)
    steps: float = 0.0
    pending: Volume = field(default_factory=Volume)
    pending_errors: ErrorSums = field(default_factory=ErrorSums)
    error_rate: float = 0.0  # Of the last few steps.
    heaviest_step: float = rules.HEAVIEST_FIRST_STEP

    def add(
        self, steps: int, seconds: int, rates: float, hits: float, misses: float, may_be_heavy: bool
    ) -> float:
        """Gives the weight of each example (rule 19)."""
        examples, pending = hits + misses, self.pending
        is_heavy = examples > self.heaviest_step and steps == 1 and may_be_heavy
        weight = self.heaviest_step / examples if is_heavy else 1.0
        if seconds > rules.PAUSE_S and steps == 1 and self.steps > rules.LONGEST_GAPS:  # Rule 20.
            seconds = min(seconds, max(rules.PAUSE_S, round(rules.LONGEST_GAPS * self.gap_s)))
        pending.steps += steps
        pending.seconds += seconds
        pending.rates += weight * rates
        pending.hits += weight * hits
        pending.examples += weight * examples
        if misses:
            rate, errors = misses / examples, self.pending_errors
            errors.rates += rate
            errors.squares += rate * rate
            errors.products += rate * self.error_rate
            self.error_rate += (1.0 - rules.RUNS_MEMORY) * (rate - self.error_rate)
        else:
            self.error_rate *= rules.RUNS_MEMORY**steps
        return weight

    def learn(self) -> None:
        recent, new, errors, new_errors = self.recent, self.pending, self.errors, self.pending_errors
        if not new.steps:
            return
        self.steps += new.steps
        self.trailing += new
        errors.rates += new_errors.rates
        errors.squares += new_errors.squares
        errors.products += new_errors.products
        kept = rules.TRAFFIC_MEMORY**new.steps
        self.recent = Volume(
            kept * recent.hits + new.hits,
            kept * recent.examples + new.examples,
            kept * recent.steps + new.steps,
            kept * recent.seconds + new.seconds,
            kept * recent.rates + new.rates,
        )
        self.heaviest_step = rules.HEAVIEST_STEP * max(self.recent.examples / self.recent.steps, 1)
        self.drop_pending()

    def drop_pending(self) -> None:
        self.pending, self.pending_errors = Volume(), ErrorSums()

    def keep_at_most(self, examples: float) -> None:
        if self.trailing.examples > examples:
            self.trailing = Proportion(examples * self.trailing.recall, examples)

    def age(self, seconds: int) -> None:
        """Rule 17."""
        trailing = self.trailing
        if trailing.examples > rules.BASELINE_EXAMPLES:
            kept = 0.5 ** (seconds / rules.BASELINE_HALF_LIFE_S)
            kept = max(kept, rules.BASELINE_EXAMPLES / trailing.examples)
            self.trailing = Proportion(kept * trailing.hits, kept * trailing.examples)

    @property
    def gap_s(self) -> float:
        """From one step to the next, lately."""
        steps = self.recent.steps + self.pending.steps
        return (self.recent.seconds + self.pending.seconds) / steps if steps else 1.0

    @property
    def runs_sigmas(self) -> float:
        """The autocorrelation of errors, in standard deviations of what independent ones would show."""
        errors, steps, memory = self.errors, max(self.steps, 1), rules.RUNS_MEMORY
        by_chance = errors.rates**2 / steps
        sigma = (errors.squares - by_chance) * sqrt((1 - memory) / (1 + memory) / steps)
        return (errors.products - by_chance) / sigma if sigma > 1e-9 else 0.0
