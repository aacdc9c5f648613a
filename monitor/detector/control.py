"""Each version of one class against the versions that serve beside it (rules 25 and 26)."""

from math import log

from msgspec import Struct, field

from monitor.detector import rules
from monitor.detector.baseline import Proportion, Target
from monitor.detector.cusum import Cusum, Cusums, add_step, cusums, highest

ByVersion = dict[str, tuple[float, float]]  # Hits and misses.


class VersionTest(Struct, array_like=True, gc=False):
    falls: Cusums
    minimum: Cusums  # A canary can be under `min_recall` while the versions together are not.
    head_start: float = 0.0  # 0 once the evidence has been back to zero.
    first_bar: float = 0.0  # The bar when the head start was given, which applies while that lasts.
    own: Proportion = field(default_factory=Proportion)  # Since the evidence left zero.
    others: Proportion = field(default_factory=Proportion)

    def add(self, second: int, hits: float, misses: float, null: float) -> None:
        if misses:
            for each in self.falls:
                each.set_null(null)
        add_step(self.minimum, second, hits, misses)
        if add_step(self.falls, second, hits, misses):
            self.own += Proportion(hits, hits + misses)
        else:
            self.own, self.others = Proportion(), Proportion()
        if not self.falls[0].level:
            self.head_start = 0.0

    def worse(self, bar: float) -> Cusum | None:
        """Its evidence, if that has reached the bar and its recall is clearly under the others'."""
        bar = self.first_bar if self.head_start else bar
        fall, apart = highest(self.falls), max(bar - self.head_start, rules.CONTROL_NATS)
        return fall if fall.level >= bar and _nats_apart(self.own, self.others) >= apart else None


class Control(Struct, array_like=True, gc=False):
    versions: dict[str, VersionTest] = {}  # Only those with evidence, which keeps memory small.
    started: tuple[str, ...] = ()  # Those that have had their head start, or the chance of one.
    latest: float | None = None  # A moving average of the recall of all versions, less the tolerance.

    def start(self, version: str, target: Target, head_start: float, bar: float) -> None:
        self.started += (version,)
        if head_start > 0:
            self.versions[version] = VersionTest(cusums(rules.FALLS), target.minimum_tests(), head_start, bar)
            self.versions[version].falls[0].level = head_start

    def add(
        self, second: int, counts: ByVersion, serving: list[str], null: float, target: Target
    ) -> list[str]:
        """`null` is the baseline's. Gives the versions that have just gained evidence."""
        latest = null if self.latest is None else self.latest
        hits, misses = map(sum, zip(*counts.values(), strict=True))
        if examples := hits + misses:
            kept = rules.LATEST_MEMORY**examples
            self.latest = kept * latest + (1 - kept) * (1 - target.tolerance) * hits / examples
        missed = [version for version, (_, own) in counts.items() if own and version in serving]
        for version in missed:
            if version not in self.versions:
                self.versions[version] = VersionTest(cusums(rules.FALLS), target.minimum_tests())
        for version, test in list(self.versions.items()):
            own_hits, own_misses = counts.get(version, (0, 0))
            test.others.hits += hits - own_hits
            test.others.examples += examples - own_hits - own_misses
            if own_hits or own_misses:
                test.add(second, own_hits, own_misses, min(null, latest))
                if not test.own.examples and not any(each.level for each in test.minimum):
                    del self.versions[version]
        return missed

    def retire(self, version: str) -> None:
        self.versions.pop(version, None)
        self.started = tuple(each for each in self.started if each != version)

    def cusums(self) -> list[Cusum]:
        return [each for test in self.versions.values() for each in test.falls + test.minimum]


def _nats_apart(own: Proportion, others: Proportion) -> float:
    """Half the G statistic of the two samples, if `own` has the lower recall."""

    def likelihood(sample: Proportion) -> float:
        counts = sample.hits, sample.examples - sample.hits
        return sum(count * log(count / sample.examples) for count in counts if count > 0)

    if own.recall < others.recall:
        return likelihood(own) + likelihood(others) - likelihood(own + others)
    return 0
