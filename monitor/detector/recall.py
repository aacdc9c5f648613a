"""The recall test of one class in one segment, a step at a time: when its alerts fire and resolve.

All versions feed one test against the baseline, so a new version is judged by what the old ones taught. While
a version's page fires, its examples feed only that page's recovery, and the other versions are still watched.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, isnan, log, sqrt

import msgspec
from msgspec import Struct

from monitor.core.label_delay import Weights
from monitor.core.labels import LabelSet
from monitor.detector import rules
from monitor.detector.alerts import ALL_VERSIONS, RECALL_DIP, RECALL_DROP, Alert, AlertKey, Resolution, Rule
from monitor.detector.baseline import Baseline, ErrorSums, Proportion, Target
from monitor.detector.control import ByVersion, Control
from monitor.detector.cusum import (
    Cusum,
    Cusums,
    add_step,
    at_bar,
    cusums,
    highest,
    recovery_from,
    set_bars,
    set_records,
)
from monitor.detector.lasting import LastingTest
from monitor.detector.retries import Retries
from monitor.detector.steps import LONG_AGO, NEVER, Miss, Segment, Step, Steps
from monitor.detector.successor import SuccessorTest
from monitor.detector.timeline import Ceiling

# The null and the bars are renewed after this many steps, or after this share of all the steps so far.
_RENEWAL_STEPS, _RENEWAL_SHARE = 50.0, 0.25


@dataclass
class Context:
    """What the tests of one model share, as of the step in hand."""

    model: str
    labels: LabelSet
    serving: dict[str, int] = field(default_factory=dict)  # With the second when each began, oldest first.
    served_s: int = NEVER  # For how long the version that was retired last had served.
    rolled_back: dict[str, int] = field(default_factory=dict)  # With the second of each retirement.
    is_waiting: bool = False  # Rules 38 and 39.
    has_runs: bool = False
    tests: "dict[tuple[Segment, int], RecallTest]" = field(default_factory=dict)
    steps: Steps | None = None
    changes: list[Alert] = field(default_factory=list)

    @property
    def weights(self) -> Weights:
        """Only while a step with odds is in hand."""
        assert self.steps
        assert self.steps.weighed
        return self.steps.weighed

    def retire(self, version: str, second: int) -> bool:
        """Takes a version out of service. True if that is routine (rule 8)."""
        is_oldest = version == next(iter(self.serving))
        usual_s, self.served_s = self.served_s, second - self.serving.pop(version)
        return is_oldest and self.served_s >= rules.ROUTINE_SHARE * usual_s


class OpenAlert(Struct, array_like=True):
    alert: Alert
    recovery: Cusum
    peaks: list[float]  # Of the evidence that raised it, up to the bar.
    seen: Proportion  # Since the fall began.
    is_inhibited: bool = False  # Rule 15.

    def recovers_with(self, second: int, counts: Iterable[tuple[float, float]]) -> bool:
        """Rule 16, after these hits and misses."""
        hits, misses = map(sum, zip(*counts, strict=True))
        self.seen += Proportion(hits, hits + misses)
        level = add_step([self.recovery], second, hits, misses)
        return level >= rules.RECOVERED_NATS and not 0 <= second - self.recovery.began_s < rules.RECOVERED_S


class RecallTest(Struct, array_like=True, gc=False):
    segment: Segment
    label: int
    target: Target
    minimum: Cusums
    falls: Cusums = msgspec.field(default_factory=lambda: cusums(rules.FALLS))
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    retries: Retries = msgspec.field(default_factory=Retries)
    control: Control = msgspec.field(default_factory=Control)
    lasting: LastingTest = msgspec.field(default_factory=LastingTest)

    level: float = 0.0  # The highest of `falls`.
    peak: float = 0.0
    peak_version: str | None = None  # Whose miss took it there. None if that version was withdrawn.
    lowest_null: float = 0.0  # While it relearns (rule 21).
    chance_bar: float = 0.0  # Rule 4.
    lowest_bar: float = 0.0  # With rule 5.
    record_weight: float = 0.0  # 0 until errors are seen to come in runs.
    last_s: int = LONG_AGO
    position: int = 0
    idle_days: int = 0
    misses: tuple[Miss, ...] = ()  # From before the steps in hand, for an alert to quote.
    # By version: the peaks of a fall that has healed. They wait in case it is withdrawn (rule 8).
    healed: dict[str, list[float]] = {}
    healed_page_s: int = LONG_AGO
    has_relapsed: bool = False  # Two pages have healed, so errors come in runs (rule 6).

    pages: dict[str, OpenAlert] = {}  # By version.
    resolved_s: int = LONG_AGO  # When the latest of them did.
    ticket: OpenAlert | None = None
    dip: Alert | None = None
    early_s: int = NEVER  # Of the day's first miss that came under rule 32.
    past_misses: dict[str, tuple[int, int]] = {}  # By version: misses and seconds that rule 32 leaves out.
    successor: SuccessorTest | None = None
    prevalence_ticket: OpenAlert | None = None  # Rule 33.

    @staticmethod
    def of(segment: Segment, label: int, target: Target, context: Context) -> "RecallTest":
        test = RecallTest(segment, label, target, target.minimum_tests())
        test.learn(context)
        return test

    def take(self, step: Step, context: Context) -> None:
        second, steps, seconds, rates, hits, misses, self.position, version, _, odds = step
        self.last_s = second
        counts = None  # By version, where that matters.
        is_alone = version in context.serving and len(context.serving) == 1 and not context.rolled_back
        if not is_alone or self.pages or self.successor:
            if not (counts := self._feed_pages(step, context)):
                return
            hits, misses = map(sum, zip(*counts.values(), strict=True))
            version = version or max(sorted(counts), key=lambda name: counts[name][1])
        if self.prevalence_ticket and self.prevalence_ticket.recovers_with(second, [(hits, misses)]):
            self._end_prevalence_ticket("recovered", second, context)
        baseline = self.baseline
        if self.dip and self.dip.rule == "retries":
            if self.retries.continue_with(baseline.recent, second, seconds, hits, misses):
                return
            self._end_dip("recovered", second, context)

        if misses:  # Only a miss can take the evidence to the bar.
            has_new_records = self.healed and self._set_records(version, context)
            unlearned = baseline.pending.steps
            if has_new_records or unlearned > _RENEWAL_STEPS or unlearned > _RENEWAL_SHARE * baseline.steps:
                if is_drifting := bool(odds and context.weights.lacks_slowest(second)):  # Rule 31.
                    baseline.keep_at_most(rules.UNSETTLED_EXAMPLES)
                self.learn(context, is_drifting=is_drifting)
            self.retries.fill(second, seconds, hits + misses, hits)
        else:
            self.retries.quiet_hits += hits
            self.retries.quiet_s += seconds
        weight = baseline.add(steps, seconds, rates, hits, misses, not odds)
        today = self.lasting.today
        today.hits += weight * hits
        today.examples += weight * (hits + misses)

        # With all levels at zero, a step that does not raise the mildest fall's raises none, and is skipped.
        level, mildest = self.level, self.falls[-1]
        if level > 0.0 or hits * mildest.per_hit + misses * mildest.per_miss > 0.0 or odds:
            self.level = add_step(self.falls, second, hits, misses, odds)
            if self.level > self.peak:
                self.peak, self.peak_version = self.level, version
            elif level and not self.level:
                self._heal(second, context)
            level = self.level
        if self.minimum:
            level = max(level, add_step(self.minimum, second, hits, misses, odds))
        is_suspect = misses and (level >= rules.RETRIES_NATS or (level and misses > rules.HEAVIEST_STEP))
        if is_suspect and self._judge_retries_or_page(level, odds, second, context):
            return
        if counts and len(context.serving) > 1:
            self._compare_versions(second, counts, context)
        elif counts and context.serving:
            self._judge_successor(second, counts, odds, context)

    def _judge_retries_or_page(self, level: float, odds: float | None, second: int, context: Context) -> bool:
        """True if a page or a dip for retries has begun, which uses up the evidence."""
        fall, pages = highest(self.falls + self.minimum), len(self.pages)
        others_s = partial(self._surplus_of_others_s, context)
        may_be_retries = level >= self.chance_bar / 2 and not odds  # Rule 30.
        if may_be_retries and self.retries.begin(self.baseline.recent, fall, second, others_s):
            self._end_dip("recovered", second, context)
            self._begin_dip("retries", fall, second, context)
            self._forget_evidence()
            return True
        self.judge(second, context, may_be_prevalence=odds is not None)
        return len(self.pages) != pages

    def judge(self, second: int, context: Context, *, may_be_prevalence: bool = False) -> None:
        """Raises the page, ticket or dip that the evidence so far calls for, if any."""
        set_bars(self.falls, self.lowest_bar, self.record_weight)
        if not context.is_waiting and (verdict := self._verdict(self.falls, self.minimum)):
            if may_be_prevalence and self._is_explained_by_prevalence(*verdict, second, context):
                self._await_confirmation(verdict[1], second, context)
            else:
                self._page(*verdict, None, second, context)
        elif self.level and not (self.dip or self.prevalence_ticket) and self.falls[0].null != rules.FLOOR:
            fall = max(self.falls, key=lambda each: each.uncapped)
            if fall.uncapped >= self.chance_bar:  # Rule 13.
                self._begin_dip("dip", fall, second, context)

    def _is_explained_by_prevalence(self, rule: Rule, fall: Cusum, second: int, context: Context) -> bool:
        if rule == "floor" or (self.prevalence_ticket and self.prevalence_ticket.seen.recall < rules.FLOOR):
            return False
        rollout_s = max(context.serving.values(), default=second)
        ratio = context.weights.prevalence_ratio(self.label, rollout_s, fall.began_s, second)
        if ratio <= 1:
            return False
        left = fall.nats_at_odds(fall.hits, (fall.examples - fall.hits) / ratio, 1 / ratio)
        return left < rules.CONFIRMED_SHARE * fall.uncapped

    def _await_confirmation(self, fall: Cusum, second: int, context: Context) -> None:
        """Raises a ticket, and gathers evidence afresh, so that a later page rests on later labels."""
        whole = context.tests[None, self.label]
        if not (self.prevalence_ticket or whole.prevalence_ticket or self._is_inhibited(second, context)):
            alert = self._alert("prevalence", None, fall, second, context)
            self.prevalence_ticket = OpenAlert(alert, recovery_from(fall), [], _seen(fall))
            self._end_dip("escalated", second, context)
            context.changes.append(alert)
        self.successor = None
        self._reset_cusums()

    def _end_prevalence_ticket(self, resolution: Resolution, second: int, context: Context) -> None:
        if self.prevalence_ticket:
            context.changes.append(
                self.prevalence_ticket.alert.resolved(resolution, 1000 * second, self.position)
            )
            self.prevalence_ticket = None

    def judge_ceiling(
        self, second: int, version: str, position: int, ceiling: Ceiling, context: Context
    ) -> None:
        """Rule 32."""
        if version not in context.serving or version in self.pages or ALL_VERSIONS in self.pages:
            return
        self.early_s = min(self.early_s, second)
        # Earlier misses may be those of an incident that is over. Earlier hits only make the bound safer.
        past_misses, past_seconds = self.past_misses.setdefault(
            version, (ceiling.misses - 1, ceiling.seconds_with_misses - 1)
        )
        misses, seconds = ceiling.misses - past_misses, ceiling.seconds_with_misses - past_seconds
        if context.is_waiting or min(misses, seconds) <= 0:  # The join can take labels back.
            return
        set_bars(self.falls, self.lowest_bar, self.record_weight)
        sample = self.early_s, ceiling.hits, misses, min(seconds / misses, 1)
        falls = [each.of_sample(*sample) for each in self.falls]
        minimum = [each.of_sample(*sample) for each in self.minimum]
        if verdict := self._verdict(falls, minimum):
            self.position = position
            self._page(*verdict, version, second, context, is_ceiling=True)

    def _verdict(self, falls: Sequence[Cusum], minimum: Sequence[Cusum]) -> tuple[Rule, Cusum] | None:
        """The rule by which this evidence pages, and the test that has reached its bar."""
        if fall := self._under_minimum(minimum):
            return "min_recall", fall
        if fall := at_bar(falls):
            return "floor" if fall.null == rules.FLOOR else "baseline", fall
        return None

    def learn(self, context: Context, *, is_drifting: bool = False) -> None:
        """Renews the null and the bars: rules 2 to 7, and 18."""
        baseline, target = self.baseline, self.target
        fewest, most = rules.HELD_STEPS
        is_overdue = baseline.pending.steps > min(max(baseline.steps, fewest), most)
        is_held = self.falls[0].level if is_overdue or is_drifting else self.level
        if self.prevalence_ticket:
            baseline.drop_pending()
        elif not is_held and not (self.successor and self.successor.is_suspect):
            baseline.learn()
            self.retries.set_usual(baseline.recent)
            if baseline.trailing.examples >= rules.THIN_EXAMPLES:
                self.lowest_null = 0.0
            null = max(target.page_null(baseline.trailing), self.lowest_null)
            for each in self.falls:
                each.set_null(null)
        self.chance_bar = target.chance_bar(baseline.gap_s)

        # A rare class has too few examples to show runs, so runs in any class count for all. That takes more
        # sigmas the more classes there are, since one of many would reach a few by chance.
        sigmas = baseline.runs_sigmas
        if self.segment is None and sigmas > sqrt(2 * log(100 * len(context.labels))):
            context.has_runs = True
        has_runs = context.has_runs or sigmas > rules.RUNS_SIGMAS or self.has_relapsed
        young = min(sqrt(rules.SETTLED_DAYS / (self.lasting.days + 1)), sigmas / rules.RUNS_SIGMAS)
        self.record_weight = has_runs * min(max(young, 1), rules.MOST_YOUNG_FACTOR)
        self.lowest_bar = self.chance_bar * self.thin_history_factor(baseline.trailing)

    def thin_history_factor(self, learned: Proportion) -> float:
        """Rule 5. It spares a class that relearns, whose history is longer than its baseline."""
        if self.target.given or self.lowest_null:
            return 1
        return min(max(rules.THIN_EXAMPLES / (learned.examples + 1), 1), rules.MOST_THIN_FACTOR)

    def end_day(self, second: int, elapsed_s: int, context: Context) -> None:
        lasting = self.lasting
        self.early_s = NEVER
        if self.successor and not highest(self.successor.falls + self.successor.minimum).level:
            self.successor = None
        self.baseline.age(elapsed_s)
        for each in self.falls + lasting.falls:
            each.record *= 0.5 ** (elapsed_s / rules.RECORD_HALF_LIFE_S)
        self.learn(context)
        day, lasting.today = lasting.today, Proportion()
        self.idle_days = 0 if day.examples else self.idle_days + 1
        if not day.examples:
            return
        day_s = self.last_s - self.last_s % rules.DAY_S
        if ticket := self.ticket:
            ticket.seen += day
            level = add_step([ticket.recovery], second, day.hits, day.examples - day.hits, cap=inf)
            if level >= rules.RECOVERED_NATS:
                set_records(lasting.falls, ticket.peaks)
                context.changes.append(ticket.alert.resolved("recovered", 1000 * second, self.position))
                self.ticket = None
        elif not self.prevalence_ticket and (
            fall := lasting.add(day_s, day, self.target, self.record_weight > 0)
        ):
            alert = self._alert("lasting", ALL_VERSIONS, fall, second, context)
            peaks = [each.peak for each in lasting.falls]
            self.ticket = OpenAlert(alert, recovery_from(fall), peaks, _seen(fall))
            context.changes.append(alert)
            lasting.reset()

    def discount_baseline(self) -> None:
        """Rule 31: what was learned so far lacks the slowest labels."""
        if not self.target.given:
            trailing, kept = self.baseline.trailing, rules.UNSETTLED_MEMORY
            self.baseline.trailing = Proportion(kept * trailing.hits, kept * trailing.examples)
            self.lasting = LastingTest(today=self.lasting.today)

    def clear_records(self) -> None:
        """Rule 31: recall only seemed to drift while ever slower labels came, so that shows no runs."""
        self.healed, self.baseline.errors, self.baseline.steps = {}, ErrorSums(), 0
        for each in self.falls:
            each.record = 0

    def retire(self, version: str, second: int, position: int, context: Context, *, is_routine: bool) -> None:
        if not is_routine:
            self.healed.pop(version, None)
            self.peak_version = None if version == self.peak_version else self.peak_version
        self.past_misses.pop(version, None)
        self.successor = None
        self.control.retire(version)
        if len(context.serving) < 2:
            self.control = Control()
        if version in self.pages:
            self.position, context.rolled_back[version] = position, second
            self._resolve(version, "version_retired", second, context)
        if self.prevalence_ticket and self.prevalence_ticket.alert.key.version == version:
            self._end_prevalence_ticket("version_retired", second, context)

    def retarget(self, target: Target, context: Context) -> list[Alert] | None:
        """Gives the alerts that end as evidence starts afresh, or None if the settings are equivalent."""
        before, self.target = self.target, target
        if target.is_equivalent(before):
            return None
        ended = self.open_alerts
        self._start_afresh(target)
        self.learn(context)
        return ended

    def relearn(self, target: Target, second: int, context: Context, *, from_now: bool) -> None:
        """Rule 21. Without `from_now`, the time to relearn at has passed, so the latest steps are kept."""
        baseline = self.baseline
        old = (self.target.given or baseline.trailing).recall
        if self.pages:
            level = sum((page.seen for page in self.pages.values()), Proportion())
        elif ticket := self.ticket or self.prevalence_ticket:
            level = ticket.seen
        elif self.level >= self.chance_bar:
            level = _seen(highest(self.falls))
        else:
            level = Proportion() if from_now else baseline.recent + baseline.pending
        ended = self.open_alerts
        self._start_afresh(target)
        baseline.trailing, self.lasting, self.healed = level, LastingTest(), {}
        recall = level.recall if level.examples else old
        self.lowest_null = 0.0 if isnan(recall) else rules.RELEARNING_SHARE * recall
        self.learn(context)
        context.changes += [
            each.resolved("reconfigured", max(1000 * second, each.fired_ms), self.position) for each in ended
        ]

    def set_back(self, now_s: int) -> None:
        self.last_s, self.resolved_s = min(self.last_s, now_s), min(self.resolved_s, now_s)

    def _start_afresh(self, target: Target) -> None:
        self.target, self.minimum, self.control = target, target.minimum_tests(), Control()
        self.pages, self.ticket, self.prevalence_ticket, self.dip = {}, None, None, None
        self._forget_evidence()
        self.lasting.reset()

    def keep_misses(self, context: Context) -> None:
        """Copies those that an alert might quote, before the steps in hand are dropped."""
        began_s = min([self.early_s, *(each.began_s for each in self._cusums() if each.examples)])
        kept: dict[str, list[Miss]] = {}
        if began_s < NEVER:
            for miss in self._misses(began_s, NEVER, context):
                kept.setdefault(miss.version, []).append(miss)
        self.misses = tuple(sorted(miss for own in kept.values() for miss in own[-rules.KEPT_MISSES :]))

    @property
    def open_alerts(self) -> list[Alert]:
        firing = [*self.pages.values(), *filter(None, [self.ticket, self.prevalence_ticket])]
        return [each.alert for each in firing if not each.is_inhibited] + [*filter(None, [self.dip])]

    def _feed_pages(self, step: Step, context: Context) -> ByVersion:
        """Feeds the recovery of each page, and gives the examples that no page accounts for."""
        assert context.steps
        counts, second = context.steps.by_version(step), step.second
        for version in context.rolled_back:  # Rule 36.
            counts.pop(version, None)
        for version, page in sorted(self.pages.items(), key=lambda item: item[0] == ALL_VERSIONS):
            if page.is_inhibited and step.misses and not self._is_inhibited(second, context):
                del self.pages[version]  # The page that inhibited it is over, so it is judged afresh.
                continue
            own = [counts.pop(name) for name in list(counts) if version in (name, ALL_VERSIONS)]
            if own and page.recovers_with(second, own):
                self._heal_page(page, second)
                self._resolve(version, "recovered", second, context)
        return counts

    def _set_records(self, version: str | None, context: Context) -> bool:
        """Rule 8: from the healed falls of this version, and of those whose retirement was routine."""
        due = [each for each in self.healed if each == version or each not in context.serving]
        for each in due:
            set_records(self.falls, self.healed.pop(each))
        return bool(due)

    def _judge_successor(self, second: int, counts: ByVersion, odds: float | None, context: Context) -> None:
        """Rule 37."""
        (version,) = context.serving
        if not self.successor and counts.keys() != {version}:
            self.successor = SuccessorTest(cusums(rules.FALLS), self.target.minimum_tests())
        if not (alone := self.successor) or version not in counts:
            return
        hits, misses = counts[version]
        if misses:
            set_bars(self.falls, self.lowest_bar, self.record_weight)
            alone.follow(self.falls)
        self._note_healed(version, alone.add(second, hits, misses, odds, self.chance_bar / 2))
        if misses and not context.is_waiting and (verdict := self._verdict(alone.falls, alone.minimum)):
            if odds is not None and self._is_explained_by_prevalence(*verdict, second, context):
                self._await_confirmation(verdict[1], second, context)
                return
            for pooled, own in zip(self.falls, alone.falls, strict=True):
                pooled.peak = own.peak  # For rule 9.
            self._page(*verdict, version, second, context)

    def _compare_versions(self, second: int, counts: ByVersion, context: Context) -> None:
        control, serving = self.control, list(context.serving)
        if self.segment is None and len(control.started) < len(serving):  # Rule 26.
            head_start = self.chance_bar - log(len(context.labels) * (len(serving) - 1) / rules.ROLLOUT_RISK)
            for version in (each for each in serving if each not in control.started):
                is_rollout = version != serving[0] and self.baseline.steps >= rules.ROLLOUT_STEPS
                control.start(version, self.target, head_start if is_rollout else 0.0, self.chance_bar)
        for version in control.add(second, counts, serving, self.falls[0].null, self.target):
            if (test := control.versions.get(version)) is None:
                continue
            if fall := test.worse(self.chance_bar):
                self._page("control", fall, version, second, context)
            elif not context.is_waiting and (fall := self._under_minimum(test.minimum)):
                self._page("min_recall", fall, version, second, context)

    def _surplus_of_others_s(self, context: Context) -> float:
        """Rule 24. A class needs several examples a second for a surge to show in it this soon."""
        others = (context.tests.get((self.segment, label)) for label in range(len(context.labels)))
        busiest = max((each for each in others if each and each is not self), key=_rate, default=None)
        return busiest.retries.surplus_s(busiest.baseline.recent) if busiest and _rate(busiest) >= 3 else 0

    def _under_minimum(self, tests: Sequence[Cusum]) -> Cusum | None:
        is_under = tests and highest(tests).level >= self.chance_bar + log(len(tests))
        return highest(tests) if is_under else None

    def _heal(self, second: int, context: Context) -> None:
        """The evidence has fallen back to zero by itself."""
        self._note_healed(self.peak_version, [each.peak for each in self.falls])
        for each in self.falls:
            each.peak = 0.0
        self.peak = 0.0
        if self.dip:
            self._end_dip("recovered", second, context)

    def _note_healed(self, version: str | None, peaks: list[float]) -> None:
        for each, peak in zip(self.falls, peaks, strict=False):
            if peak > each.record and version is not None:
                self.healed[version] = peaks

    def _heal_page(self, page: OpenAlert, second: int) -> None:
        """Rule 9."""
        if page.alert.rule == "baseline":
            is_again = second - self.healed_page_s < rules.RECORD_HALF_LIFE_S
            self.has_relapsed |= is_again
            share = 1 if is_again else rules.FIRST_PAGE_RECORD
            version = self.peak_version if page.alert.key.version == ALL_VERSIONS else page.alert.key.version
            peaks = [share * peak for peak in page.peaks]
            if not is_again and page.alert.observed < 0.1:  # One collapse says nothing of milder spells.
                peaks[1:] = [0] * len(peaks[1:])
            self.healed_page_s = second
            self._note_healed(version, peaks)

    def _page(
        self,
        rule: Rule,
        fall: Cusum,
        version: str | None,
        second: int,
        context: Context,
        *,
        is_ceiling: bool = False,
    ) -> None:
        alert = replace(self._alert(rule, version, fall, second, context), is_ceiling=is_ceiling)
        peaks = [min(each.peak, each.bar) for each in self.falls]
        is_inhibited = self._is_inhibited(second, context)
        # A partial recovery ends a page, since a ticket follows if need be. None would for `min_recall`.
        recovery = recovery_from(fall, deepest=0.8 if rule == "min_recall" else 0)
        self.pages[alert.key.version] = OpenAlert(alert, recovery, peaks, _seen(fall), is_inhibited)
        self._end_dip("escalated", second, context)
        self._end_prevalence_ticket("escalated", second, context)
        if not is_inhibited:
            context.changes.append(alert)
        self._forget_evidence()

    def _is_inhibited(self, second: int, context: Context) -> bool:
        """Rule 15."""
        whole = context.tests.get((None, self.label)) if self.segment else None
        return whole is not None and (bool(whole.pages) or second < whole.resolved_s)

    def _resolve(self, version: str, resolution: Resolution, second: int, context: Context) -> None:
        page, self.resolved_s = self.pages.pop(version), second
        if not page.is_inhibited:
            context.changes.append(page.alert.resolved(resolution, 1000 * second, self.position))

    def _begin_dip(self, rule: Rule, fall: Cusum, second: int, context: Context) -> None:
        alert = self._alert(rule, None, fall, second, context)
        self.dip = replace(alert, key=replace(alert.key, name=RECALL_DIP, severity="info"))
        context.changes.append(self.dip)

    def _end_dip(self, resolution: Resolution, second: int, context: Context) -> None:
        if self.dip:
            context.changes.append(self.dip.resolved(resolution, 1000 * second, self.position))
            self.dip = None

    def _forget_evidence(self) -> None:
        self.control.versions, self.past_misses, self.successor = {}, {}, None
        self._reset_cusums()

    def _reset_cusums(self) -> None:
        """Those of all versions together."""
        self.level = self.peak = 0.0
        self.baseline.drop_pending()
        for each in self.falls + self.minimum:
            each.reset()

    def _cusums(self) -> list[Cusum]:
        alone = self.successor.falls + self.successor.minimum if self.successor else ()
        return [*self.falls, *self.minimum, *alone, *self.control.cusums()]

    def _misses(self, from_s: int, until_s: int, context: Context) -> list[Miss]:
        new = context.steps.misses((self.segment, self.label), from_s, until_s) if context.steps else []
        accounted = {*self.pages, *context.rolled_back}
        misses = (*self.misses, *new)
        return [miss for miss in misses if miss.second >= from_s and miss.version not in accounted]

    def _alert(self, rule: Rule, version: str | None, fall: Cusum, second: int, context: Context) -> Alert:
        """Without a `version`, rule 14 names one."""
        misses = [] if rule == "lasting" else self._misses(fall.began_s, second, context)
        misses = [miss for miss in misses if (miss.version == version if version else miss.weight)]
        misses = misses[-rules.KEPT_MISSES :]
        missed_as: Counter[str] = Counter()
        missed_by: defaultdict[str, float] = defaultdict(float)
        for miss in misses:
            missed_as[context.labels.name(miss.prediction)] += miss.examples
            missed_by[miss.version] += miss.weight
        for suspect, weight in missed_by.items():
            if suspect in context.serving and weight >= rules.SHARE_TO_BLAME * sum(missed_by.values()):
                version = suspect

        if rule == "control":
            reference = self.control.versions[version or ""].others.recall
        elif rule in ("min_recall", "floor"):
            reference = fall.null
        else:
            learned = self.lasting.fixed if rule == "lasting" else self.baseline.trailing
            reference = (self.target.given or learned).recall
        severity = "warning" if rule in ("lasting", "floor", "prevalence") else self.target.severity
        subject = context.model, version or ALL_VERSIONS, context.labels.name(self.label)
        return Alert(
            AlertKey(RECALL_DROP, *subject, severity, *self.segment or ()),
            rule,
            baseline=reference,
            observed=fall.hits / fall.examples,
            examples=round(fall.examples),
            began_ms=1000 * fall.began_s,
            fired_ms=1000 * second,
            position=self.position,
            missed_as=tuple(missed_as.most_common()),
            miss_positions=tuple(miss.position for miss in misses),
        )


def _rate(test: RecallTest) -> float:
    """Examples a second, lately."""
    recent = test.baseline.recent
    return recent.examples / recent.seconds if recent.seconds else 0


def _seen(fall: Cusum) -> Proportion:
    return Proportion(fall.hits, fall.examples)
