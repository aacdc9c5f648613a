"""Page's CUSUM for a change in recall, with the record and the bar that go with it."""

from collections.abc import Iterable, Sequence
from math import log

from msgspec import Struct, structs

from monitor.detector import rules


class Cusum(Struct, array_like=True, gc=False):
    """The evidence that recall is `fall` times the null, rather than the null."""

    fall: float
    per_hit: float
    null: float = 0.0
    per_miss: float = 0.0
    level: float = 0.0
    peak: float = 0.0
    record: float = 0.0
    bar: float = rules.LOWEST_BAR
    # Since the level last left zero, which is the likeliest start of the fall.
    began_s: int = 0
    hits: float = 0.0
    examples: float = 0.0

    def set_null(self, null: float) -> None:
        self.null, self.per_miss = null, log((1 - self.fall * null) / (1 - null))

    def nats_at_odds(self, hits: float, misses: float, odds: float) -> float:
        """Rule 30: the log likelihood ratio of the labels themselves, with their weights undone."""
        hits, misses = (hits * odds, misses) if odds > 1 else (hits, misses / odds)
        seen = log((1 + self.fall * self.null * (odds - 1)) / (1 + self.null * (odds - 1)))
        return hits * (self.per_hit - seen) + misses * (self.per_miss - seen)

    def of_sample(self, began_s: int, hits: float, misses: float, weight: float) -> "Cusum":
        """A copy that holds the evidence of these examples alone, each with this weight."""
        level = weight * (hits * self.per_hit + misses * self.per_miss)
        return structs.replace(self, level=level, began_s=began_s, hits=hits, examples=hits + misses)

    def reset(self) -> None:
        self.level = self.peak = self.hits = self.examples = 0.0

    @property
    def uncapped(self) -> float:
        """What the level would be if a second could count for more than once."""
        return self.hits * self.per_hit + (self.examples - self.hits) * self.per_miss

    @property
    def slack(self) -> float:
        """How much lower its bar may be (rule 4).

        The time to a false alarm is about exp(bar) over the information in one example (Siegmund, 1985).
        """
        fallen = self.fall * self.null
        information = fallen * self.per_hit + (1 - fallen) * self.per_miss
        return -log(min(max(3 * information, 1 / 3), 1)) if self.fall <= 0.5 else 0

    @property
    def break_even(self) -> float:
        """The recall beneath which the level climbs."""
        return self.per_miss / (self.per_miss - self.per_hit)


# The garbage collector stops every thread while it visits each list, and a wide model would have a million.
# It leaves out structs with `gc=False`, and tuples of those.
Cusums = tuple[Cusum, ...]


def cusums(falls: Iterable[float], null: float = 0.0) -> Cusums:
    made = tuple([Cusum(fall, log(fall)) for fall in falls])
    for each in made:
        each.set_null(null)
    return made


def add_step(
    tests: Sequence[Cusum],
    second: int,
    hits: float,
    misses: float,
    odds: float | None = None,
    cap: float = rules.STEP_NATS,
) -> float:
    """Gives one step to each test, and returns their highest level."""
    top = 0.0
    for each in tests:
        if odds is None:
            nats = hits * each.per_hit + misses * each.per_miss
        else:
            nats = each.nats_at_odds(hits, misses, odds)
        level = each.level + (nats if nats < cap else cap)  # Rule 10.
        if level <= 0.0:
            each.level = each.hits = each.examples = 0.0
            continue
        if each.examples == 0.0:
            each.began_s = second
        each.level = level
        each.hits += hits
        each.examples += hits + misses
        if level > each.peak:
            each.peak = level
        if level > top:
            top = level
    return top


def recovery_from(fall: Cusum, deepest: float = 0) -> Cusum:
    """Weighs the null against a recall halfway down to the fall's, or to the share `deepest` of the null."""
    seen = min(max(fall.hits / fall.examples, deepest * fall.null), 0.98 * fall.null)
    fallen = (fall.null + seen) / 2
    return cusums([fall.null / fallen], fallen)[0]


def set_bars(tests: Sequence[Cusum], lowest: float, record_weight: float) -> None:
    """Rule 6. The weight is 0 until errors come in runs, and over 1 for a young record."""
    for each in tests:
        times = rules.BAR_OVER_RECORD if each.fall < 0.5 else rules.BAR_OVER_MILD_RECORD
        each.bar = max(lowest - each.slack, rules.LOWEST_BAR, record_weight * times * each.record)


def set_records(tests: Sequence[Cusum], peaks: Iterable[float]) -> None:
    for each, peak in zip(tests, peaks, strict=True):
        each.record = max(each.record, peak)


def at_bar(tests: Sequence[Cusum]) -> Cusum | None:
    """The one that is furthest past its bar, if any has reached it."""
    past = [each for each in tests if each.level >= each.bar]
    return max(past, key=lambda each: each.level / each.bar, default=None)


def highest(tests: Sequence[Cusum]) -> Cusum:
    return max(tests, key=lambda each: each.level)
