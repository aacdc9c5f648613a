"""One model's alerts: takes the seconds that are over in order of time, and saves and restores the tests.

    observe -> Buffer -> Steps and Timeline -> a RecallTest for each class and segment -> AlertStore -> view
                      -> AbsenceTest ----------------------------------------------------/

As long as events respect the watermark, no alert depends on their order, on their batches, or on a `dump` and
`restore` between any two calls.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from msgspec import convert, msgpack, structs, to_builtins

from monitor.core.alert_settings import AlertSettings
from monitor.core.batch import NO_SEGMENT
from monitor.core.columns import Bools, Coded, Ints
from monitor.core.labels import UNDECLARED, LabelSet
from monitor.core.outcomes import Outcomes
from monitor.detector import rules
from monitor.detector.absence import AbsenceTest
from monitor.detector.alerts import Alert, AlertStore, ClassWatch, DetectorView
from monitor.detector.baseline import Proportion, Target
from monitor.detector.ceiling import Ceilings
from monitor.detector.outlook import Outlook, class_watch, outlook
from monitor.detector.recall import Context, RecallTest
from monitor.detector.steps import (
    EXAMPLE,
    LONG_AGO,
    NEVER,
    NO_EARLY_MISSES,
    NO_EVENTS,
    Buffer,
    Clock,
    Events,
    Segment,
    Steps,
    Weigh,
)
from monitor.detector.timeline import Mark, MarkKind, Timeline

GivenBaseline = float | tuple[int, int]  # A recall, or the hits and examples that it was measured on.

# Taking steps costs a millisecond however few they are, so a model that is catching up gathers them first.
_GATHERED_ROWS = 100_000
_GATHERING_MS = 5_000
_TESTS_PER_CHUNK = 2  # A chunk is saved as one array, and written again when any of its tests changes.


class Detector:
    def __init__(
        self,
        model: str,
        labels: LabelSet,
        settings: AlertSettings,
        *,
        baselines: Mapping[str, GivenBaseline],
        min_recall: Mapping[str, float],
        segments: Collection[str] = (),
        max_segment_values: int = 50,
        weigh: Weigh | None = None,
        merge_steps: bool = True,
    ) -> None:
        """Without `merge_steps`, each second is taken by itself: the reference for the default."""
        self._labels, self._fields, self._merge_steps = labels, list(segments), merge_steps
        self._is_watched = np.array([settings.watches(name) for name in labels.names])
        self._relearn_s = {
            (segment, label): second
            for label, name in enumerate(labels.names)
            for segment, second in settings.relearn_s_of(name).items()
        }
        self._relearned: set[tuple[Segment, int]] = set()  # Those whose time has come.
        # Classes share the model's false alarms equally. Segments, if there are any, take half.
        budget_s = settings.false_alarm_interval * max(int(self._is_watched.sum()), 1)
        self._segments_budget = len(segments) * max_segment_values
        self._targets = [
            Target(
                _as_sample(baselines.get(name)),
                settings.tolerance_of(name),
                min(min_recall.get(name, 0.0), rules.HIGHEST_MINIMUM),
                settings.severity_of(name),
                budget_s * (2 if segments else 1),
            )
            for name in labels.names
        ]
        self._weigh = weigh
        self._unsettled_days: set[int] = set()  # Rule 31. A day is dropped once it has ended.
        self._was_unsettled = False
        self._buffer, self._timeline, self._store = Buffer(), Timeline(), AlertStore()
        self._context = Context(model, labels)
        self._absence = AbsenceTest(model, labels, self._is_watched, budget_s)
        self._ceilings = Ceilings(len(labels))
        self._day_s = NEVER  # When the latest day ended.
        self._now_ms = self._taken_ms = 1000 * LONG_AGO
        # Caches. Any step clears the first two, and in the others only the entry of its own test.
        self._watch: ClassWatch | None = None
        self._saved: dict[str, Any] | None = None
        self._outlooks: dict[int, Outlook] = {}
        self._chunks: dict[tuple[Segment, int], Ints] = {}

    @property
    def pending_rows(self) -> int:
        return len(self._buffer)

    @property
    def pending_from_ms(self) -> int:
        return min((int(part.time_ms[0]) for part in self._buffer.parts), default=1000 * NEVER)

    def observe(self, outcomes: Outcomes) -> None:
        self._buffer.add(Events.of(outcomes, len(self._labels)))

    def advance(self, watermark_ms: int, now_ms: int, *, catching_up: bool = False) -> list[Alert]:
        """Takes the seconds that are over, and gives the alerts and dips that changed, in order of time."""
        if now_ms < self._now_ms - 1000 * rules.LATE_S:  # Rule 43.
            self._set_back(now_ms // 1000)
        self._now_ms = now_ms
        over_s = self._buffer.tick(watermark_ms, now_ms)
        is_gathering = len(self._buffer) < _GATHERED_ROWS and 0 <= now_ms - self._taken_ms < _GATHERING_MS
        if not (catching_up and is_gathering):
            self._taken_ms = now_ms
            self._take(over_s)
        return self._report(catching_up)

    def finish(self) -> list[Alert]:
        """Takes all that waits, since no more events will come."""
        self._take(NEVER - 1)
        return self._report(catching_up=False)

    def view(self, now_ms: int) -> DetectorView:
        self._watch = self._watch or self._class_watch()
        served_ms = {version: 1000 * second for version, (second, _) in self._timeline.served.items()}
        store = self._store
        return DetectorView(store.alerts(now_ms), store.firings, self._watch, tuple(store.dips), served_ms)

    def _take(self, until_s: int) -> None:
        taken = self._buffer.take(until_s)
        if not taken and self._timeline.wait_ends_s > until_s:
            return
        examples, predictions = taken or (NO_EVENTS, NO_EVENTS)
        self._watch = self._saved = None
        marks = self._timeline.marks(examples, predictions, until_s)
        self._context.changes += self._absence.take(predictions, marks)
        due = {second for key, second in self._relearn_s.items() if key not in self._relearned}
        marks += [Mark(second, MarkKind.RELEARN) for second in due if second <= self._timeline.labelled_s]
        watched = examples if self._is_watched.all() else examples[self._is_watched[examples.truth]]
        steps = Steps(watched, self._weigh, self._has_given_target) if len(watched) else None
        if self._weigh:
            marks += self._ceilings.take(
                examples, predictions, steps.early_misses if steps else NO_EARLY_MISSES
            )
        if steps:
            self._take_steps(steps, sorted(marks))
        else:
            for mark in sorted(marks):
                self._apply(mark)

    def _take_steps(self, steps: Steps, marks: list[Mark]) -> None:
        context, series = self._context, list(steps.series)
        context.steps = steps
        self._unsettled_days |= steps.unsettled_days
        last_s = [context.tests[each].last_s if each in context.tests else LONG_AGO for each in series]
        stretches = steps.in_order(last_s, [mark.second for mark in marks], merge=self._merge_steps)
        for mark, stretch in zip([None, *marks], stretches, strict=True):
            if mark:
                self._apply(mark)
            for key, step in stretch:
                test = context.tests.get(key)
                if test is None:
                    test = context.tests[key] = self._new_test(*key)
                    # Its first step has no gap before it, even if the segment was known once and forgotten.
                    first, *rest = steps.each_second(step)
                    for each in first._replace(seconds=1, rates=first.hits + first.misses), *rest:
                        test.take(each, context)
                elif step.steps > 1 and _needs_each_second(test):
                    for each in steps.each_second(step):
                        test.take(each, context)
                else:
                    test.take(step, context)
        for test in filter(None, map(context.tests.get, series)):
            test.keep_misses(context)
            self._chunks.pop(_chunk_of(test), None)
            self._outlooks.pop(test.label, None)
        context.steps = None

    def _relearn(self, until_s: int, *, from_now: bool) -> None:
        """A segment's fall is part of the whole model's, so that relearns with it."""
        due = {key for key, second in self._relearn_s.items() if second <= until_s} - self._relearned
        for unknown in [key for key in due if key[0] and key not in self._context.tests]:
            due.remove(unknown)
            del self._relearn_s[unknown]
        self._relearned |= due
        vars(self).pop("_has_given_target", None)
        for _, label in due:
            self._targets[label] = structs.replace(self._targets[label], given=None)
        labels = {label for _, label in due}
        for test in self._all_tests():
            is_named = {(None, test.label), (test.segment, test.label)} & due
            if is_named or (test.segment is None and test.label in labels):
                target = self._target(test.segment, test.label)
                test.relearn(target, until_s, self._context, from_now=from_now and (None, test.label) in due)

    @cached_property
    def _has_given_target(self) -> Bools:
        return np.array([bool(each.given or each.min_recall) for each in self._targets])

    def _new_test(self, segment: Segment, label: int) -> RecallTest:
        return RecallTest.of(segment, label, self._target(segment, label), self._context)

    def _target(self, segment: Segment, label: int) -> Target:
        """A segment learns its own baseline, and has no `min_recall`."""
        target = self._targets[label]
        if segment is None:
            return target
        return structs.replace(
            target, given=None, min_recall=0.0, budget_s=target.budget_s * self._segments_budget
        )

    def _apply(self, mark: Mark) -> None:
        context, (second, kind, version, position, ceiling) = self._context, mark
        if ceiling:
            if test := context.tests.get((None, ceiling.label)):
                test.judge_ceiling(second, version, position, ceiling, context)
        elif kind == MarkKind.VERSION_SERVES:
            context.serving[version] = second
            context.rolled_back.pop(version, None)
        elif kind == MarkKind.WAIT_BEGINS:
            context.is_waiting = True
        elif kind == MarkKind.SESSION_BEGINS:
            for test in self._all_tests():
                test.learn(context)
            context.is_waiting |= context.has_runs  # A sorted session shows as runs, and an outage does not.
        elif kind == MarkKind.RELEARN:
            self._relearn(second, from_now=True)
        elif kind == MarkKind.WAIT_ENDS:
            context.is_waiting = False
            for test in self._all_tests():
                test.judge(second, context)
        elif kind == MarkKind.VERSION_RETIRES:
            is_routine = context.retire(version, second)
            for test in self._all_tests():
                test.retire(version, second, position, context, is_routine=is_routine)
        else:
            self._end_day(second)

    def _end_day(self, second: int) -> None:
        context = self._context
        elapsed_s = second - self._day_s if second > self._day_s else rules.DAY_S
        self._day_s = second
        past = {day for day in self._unsettled_days if day < second // rules.DAY_S}
        is_unsettled, has_settled = bool(past), self._was_unsettled and not past
        self._unsettled_days, self._was_unsettled = self._unsettled_days - past, is_unsettled
        if has_settled:
            context.has_runs = False
        for test in self._all_tests():
            if is_unsettled:  # Rule 31.
                test.discount_baseline()
            elif has_settled:
                test.clear_records()
            test.end_day(second, elapsed_s, context)
            if test.segment and test.idle_days >= rules.FORGOTTEN_DAYS and not test.open_alerts:  # Rule 40.
                del context.tests[test.segment, test.label]
        since_s = second - rules.ROLLED_BACK_S
        self._ceilings.forget(since_s)
        context.rolled_back = {name: at_s for name, at_s in context.rolled_back.items() if at_s > since_s}

    def _all_tests(self) -> list[RecallTest]:
        """Clears their caches, as the caller may change any. The whole model's come before the segments'."""
        self._chunks, self._outlooks = {}, {}
        return sorted(self._context.tests.values(), key=lambda test: test.segment is not None)

    def _set_back(self, now_s: int) -> None:
        for part in self._buffer, self._timeline, self._absence:
            part.set_back(now_s)
        for test in self._all_tests():
            test.set_back(now_s)
        self._saved = None

    def _report(self, catching_up: bool) -> list[Alert]:
        changes, self._context.changes = self._context.changes, []
        changes.sort(key=lambda alert: (alert.changed_ms, repr(alert.key)))
        self._store.post(changes, self._now_ms, catching_up=catching_up)
        return changes

    def _class_watch(self) -> ClassWatch:
        for label in set(range(len(self._labels))) - self._outlooks.keys():
            test = self._context.tests.get((None, label)) or self._new_test(None, label)
            self._outlooks[label] = outlook(test)
        wait_s = self._timeline.wait_ends_s - self._timeline.labelled_s if self._context.is_waiting else 0
        outlooks = [self._outlooks[label] for label in range(len(self._labels))]
        return class_watch(outlooks, self._is_watched, wait_s)

    def dump(self) -> dict[str, Any]:
        context = self._context
        self._saved = self._saved or {
            "labels": list(self._labels.names),
            "relearned": [[*key, self._relearn_s[key]] for key in self._relearned],
            "tests": self._dump_tests(),
            "timeline": to_builtins(self._timeline),
            "serving": list(map(list, context.serving.items())),
            "served_s": context.served_s,
            "rolled_back": dict(context.rolled_back),
            "is_waiting": context.is_waiting,
            "has_runs": context.has_runs,
            "day_s": self._day_s,
            "absence": self._absence.dump(),
            "ceilings": self._ceilings.dump(),
            "unsettled_days": sorted(self._unsettled_days),
            "was_unsettled": self._was_unsettled,
        }
        return self._saved | {
            "waiting": [part.dump() for part in self._buffer.parts],
            "clock": to_builtins(self._buffer.clock),
            "alerts": to_builtins(self._store),
            "unreported": to_builtins(context.changes),
            "now_ms": self._now_ms,
        }

    def _dump_tests(self) -> list[Ints]:
        chunks: dict[tuple[Segment, int], list[RecallTest]] = {}
        for test in self._context.tests.values():
            chunks.setdefault(_chunk_of(test), []).append(test)
        for chunk in chunks.keys() - self._chunks.keys():
            self._chunks[chunk] = np.frombuffer(msgpack.encode(chunks[chunk]), np.uint8)
        return list(self._chunks.values())

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        """Keeps all that still applies, by label name, and says what does not."""
        context, names = self._context, saved["labels"]
        self._now_ms, self._store = saved["now_ms"], convert(saved["alerts"], AlertStore)
        self._timeline = convert(saved["timeline"], Timeline)
        self._buffer.clock = convert(saved["clock"], Clock)
        context.serving, context.rolled_back = dict(saved["serving"]), dict(saved["rolled_back"])
        context.served_s = saved["served_s"]
        context.is_waiting, context.has_runs = saved["is_waiting"], saved["has_runs"]
        self._day_s = saved["day_s"]
        self._unsettled_days, self._was_unsettled = set(saved["unsettled_days"]), saved["was_unsettled"]
        context.changes = convert(saved["unreported"], list[Alert])

        present = {name: label for label, name in enumerate(self._labels.names)}
        moved = {old: present[name] for old, name in enumerate(names) if name in present}
        kept = {old: new for old, new in moved.items() if self._is_watched[new]}
        self._ceilings.restore(saved["ceilings"], moved)
        for segment, old, second in saved["relearned"]:
            if self._relearn_s.get(key := (segment and tuple(segment), moved.get(old, -1))) == second:
                self._relearned.add(key)
                self._targets[key[1]] = structs.replace(self._targets[key[1]], given=None)

        def relabel(label: int) -> int:
            return moved.get(label, UNDECLARED) if label < len(names) else label

        self._buffer.parts = [self._reconfigured(Events.restored(part), relabel) for part in saved["waiting"]]
        ended, changed = self._absence.restore(saved["absence"], kept), set()
        chunks = (msgpack.decode(chunk.tobytes(), type=list[RecallTest]) for chunk in saved["tests"])
        for test in chain.from_iterable(chunks):
            if test.label not in kept or (test.segment and test.segment[0] not in self._fields):
                ended += test.open_alerts
                continue
            test.label = kept[test.label]
            test.misses = tuple(
                structs.replace(miss, prediction=relabel(miss.prediction)) for miss in test.misses
            )
            if (stopped := test.retarget(self._target(test.segment, test.label), context)) is not None:
                ended += stopped
                changed.add(self._labels.name(test.label))
            context.tests[test.segment, test.label] = test
        context.changes += [
            each.resolved("reconfigured", max(self._now_ms, each.fired_ms), each.position) for each in ended
        ]
        before, named = set(self._relearned), set(self._relearn_s)
        self._relearn(self._timeline.labelled_s, from_now=False)
        accepted = {label for segment, label in self._relearned - before}
        self._watch = self._saved = None
        notes = {
            "the baselines and alerts of these removed labels are dropped": set(names) - set(present),
            "a new normal is accepted for": {self._labels.name(label) for label in accepted},
            "relearn is ignored, as the class has had no examples in": {
                " ".join(segment or ()) for segment, _ in named - self._relearn_s.keys()
            },
            "alerts start afresh under new settings for": changed,
        }
        return [f"{what}: {sorted(classes)[:20]}" for what, classes in notes.items() if classes]

    def _reconfigured(self, events: Events, relabel: Callable[[int], int]) -> Events:
        truth, prediction = (
            Coded.of_integers(side).lookup(relabel) for side in (events.truth, events.prediction)
        )
        unknown = Coded.constant(NO_SEGMENT, len(events))
        return replace(
            events,
            role=np.where(truth == UNDECLARED, events.role & ~EXAMPLE, events.role),
            truth=truth,
            prediction=prediction,
            segments={field: events.segments.get(field, unknown) for field in self._fields},
        )


def _needs_each_second(test: RecallTest) -> bool:
    """It matters in which second an alert ends, or a fall heals that may be retries (rule 37)."""
    return bool(
        test.pages or test.prevalence_ticket or test.dip or (test.successor and test.successor.is_suspect)
    )


def _chunk_of(test: RecallTest) -> tuple[Segment, int]:
    return test.segment, test.label // _TESTS_PER_CHUNK


def _as_sample(baseline: GivenBaseline | None) -> Proportion | None:
    if isinstance(baseline, tuple):
        return Proportion(*map(float, baseline))
    return None if baseline is None else Proportion.certain(baseline)
