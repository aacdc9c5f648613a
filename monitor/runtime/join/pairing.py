"""The rules of the join, one message at a time, with no I/O.

1. A prediction's first truth is the earliest within the horizon of it, before or after.
2. It also takes each later truth, up to a horizon after that pair was made.
3. Its truths are in order of time, but within one partition in order of offset; see `_in_order`.
4. Each truth that changes the label makes a pair at its own time, and takes back the pair before it.

So what a prediction counts for is a function of the messages, and of nothing else. Each message gives the
difference that it makes to that function. The sum is then the same in whatever order topics are read, however
messages are batched, and however soon expired entries are removed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from monitor.core.batch import MAX_CLOCK_SKEW_MS, OFFSET_BITS, Kind, LabelValue
from monitor.core.columns import Ints
from monitor.core.health import Result
from monitor.runtime.join.entries import NO_ENTRIES, Entries, Entry, Truth, predictor_of

MAX_ENTRIES_PER_ID = 100
MAX_TRUTHS_PER_ENTRY = 16

# A message with both halves takes the later of their results in this list.
RESULTS = Result.UNLABELLED, Result.DUPLICATE, Result.PENDING, Result.CORRECTED, Result.SCORED
UNLABELLED, DUPLICATE, PENDING, CORRECTED, SCORED = range(len(RESULTS))
_EVENT, _PAIR, _CORRECTION = Kind.EVENT.value, Kind.PAIR.value, Kind.CORRECTION.value


@dataclass(frozen=True)
class Changes:
    """What some messages did. Rows are those of one table: the stored entries, and then the messages."""

    results: Ints  # Each message's place in `RESULTS`.
    events: Entries  # New predictions and pairs, to be counted or, with a negative weight, taken back.
    kinds: Ints  # Each event's `Kind`.
    causes: Ints  # The row of the message that caused each event.
    delays_ms: Ints  # Of each prediction that got its first truth.
    removed: Ints  # The rows of stored entries that are gone.
    added: Entries
    evicted: Entries = NO_ENTRIES  # By `MAX_ENTRIES_PER_ID`.
    corrections: int = 0

    def __add__(self, other: "Changes") -> "Changes":
        """Those of other ids in the same table."""
        return Changes(
            results=np.concatenate([self.results, other.results]),
            events=Entries.concatenate([self.events, other.events]),
            kinds=np.concatenate([self.kinds, other.kinds]),
            causes=np.concatenate([self.causes, other.causes]),
            delays_ms=np.concatenate([self.delays_ms, other.delays_ms]),
            removed=np.concatenate([self.removed, other.removed]),
            added=Entries.concatenate([self.added, other.added]),
            evicted=Entries.concatenate([self.evicted, other.evicted]),
            corrections=self.corrections + other.corrections,
        )


def pair_in_order(entries: Entries, rows: Ints, stored: int, horizon_ms: int) -> Changes:
    """Takes these rows of `entries`, whose first `stored` are from the log and whose rest are messages."""
    pairing, results, replaced = _Pairing(horizon_ms), [], {}
    for row, entry in zip(rows.tolist(), entries[rows].to_list(), strict=True):
        if row < stored:
            pairing.entries.setdefault(entry.key, []).append(entry)
            replaced[entry] = row
        else:
            results.append(pairing.add(row, entry))
    # Entries compare by identity, so those that are still there drop out of `replaced`.
    added = [each for each in chain(*pairing.entries.values()) if replaced.pop(each, None) is None]
    return Changes(
        results=np.array(results, np.int64),
        events=Entries.of(pairing.events),
        kinds=np.array(pairing.kinds, np.int64),
        causes=np.array(pairing.causes, np.int64),
        delays_ms=np.array(pairing.delays_ms, np.int64),
        removed=np.array(list(replaced.values()), np.int64),
        added=Entries.of(added),
        evicted=Entries.of(pairing.evicted),
        corrections=pairing.corrections,
    )


class _Pairing:
    def __init__(self, horizon_ms: int) -> None:
        self._horizon_ms = horizon_ms
        self.entries: dict[bytes, list[Entry]] = {}  # By key. The rest are as in `Changes`.
        self.events: list[Entry] = []
        self.kinds: list[int] = []
        self.causes: list[int] = []
        self.delays_ms: list[int] = []
        self.evicted: list[Entry] = []
        self.corrections = 0

    def add(self, row: int, message: Entry) -> int:
        """Gives the message's place in `RESULTS`."""
        entries = self.entries.setdefault(message.key, [])
        result = self._add_prediction(row, entries, message) if message.prediction else UNLABELLED
        if message.truths:
            of_truth = self._assign(row, message.key, _truths_of([*entries, message]))
            self.corrections += of_truth == CORRECTED
            result = max(result, of_truth)
        if len(entries) > MAX_ENTRIES_PER_ID:
            oldest = min(entries, key=attrgetter("time_ms", "prediction"))
            entries.remove(oldest)
            self.evicted.append(oldest)
        return result

    def _add_prediction(self, row: int, entries: list[Entry], message: Entry) -> int:
        for entry in entries:
            if entry.prediction and self._is_repeat(message, entry):
                return DUPLICATE
        truths, new = _truths_of(entries), replace(message, truths=())
        entries.append(new)
        self._count(row, _EVENT, new)
        return max(PENDING, self._assign(row, message.key, truths)) if truths else PENDING

    def _assign(self, row: int, key: bytes, truths: list[Truth]) -> int:
        """Gives each prediction of an id those of the id's truths that it claims. The rest wait."""
        entries = self.entries[key]
        result, predictions, waited, claimed = DUPLICATE, [], [], set()
        for entry in entries:
            if entry.prediction:
                own = self._claimed_by(entry, truths)
                claimed.update(own)
                revised, change = self._revise(row, entry, own)
                predictions.append(revised)
                result = max(result, change)
            else:
                waited.append(entry)
        waiting = self._waiting(key, [truth for truth in truths if truth not in claimed])
        if len(waiting) > len(waited):
            result = max(result, PENDING)
        elif result == DUPLICATE and waited and _labels_of(waiting) != _labels_of(waited):
            result = CORRECTED
        entries[:] = predictions + waiting
        return result

    def _claimed_by(self, entry: Entry, truths: Sequence[Truth]) -> list[Truth]:
        """Rules 1 and 2. The first truth that it holds stays in reach, even if the horizon was shortened."""
        predicted_ms, horizon_ms = entry.predicted_ms, self._horizon_ms
        held_ms = entry.truths[0].time_ms if entry.truths else predicted_ms
        from_ms = min(predicted_ms - horizon_ms, held_ms)
        later = [truth for truth in truths if truth.time_ms >= from_ms]
        if not later or later[0].time_ms > max(predicted_ms + horizon_ms, held_ms):
            return []
        until_ms = max(predicted_ms, later[0].time_ms) + horizon_ms
        return [truth for truth in later if truth.time_ms <= until_ms]

    def _revise(self, row: int, old: Entry, truths: list[Truth]) -> tuple[Entry, int]:
        """Makes the pairs by which a prediction with `truths` differs from `old`."""
        if {*truths} == {*old.truths}:
            return old, DUPLICATE
        before, after = _label_changes(old.truths), _label_changes(truths)
        undone = _pairs(old.predicted_ms, before)
        for pair in _pairs(old.predicted_ms, after):
            if pair in undone:
                undone.remove(pair)
            else:
                self._count_pair(row, old, *pair, times=1)
        for pair in undone:
            self._count_pair(row, old, *pair, times=-1)
        if before:
            result = DUPLICATE if _labels(before) == _labels(after) else CORRECTED
        else:
            result = SCORED
            self.delays_ms.append(max(truths[0].time_ms - old.predicted_ms, 0))
        return replace(old, time_ms=max(old.predicted_ms, truths[-1].time_ms), truths=_capped(truths)), result

    def _count_pair(
        self, row: int, entry: Entry, kind: int, time_ms: int, label: LabelValue, times: int
    ) -> None:
        weight = times * (-entry.weight if kind == _CORRECTION else entry.weight)
        truths = (Truth(label, time_ms, 0),)
        self._count(row, kind, replace(entry, time_ms=time_ms, truths=truths, weight=weight))

    def _count(self, row: int, kind: int, event: Entry) -> None:
        self.events.append(event)
        self.kinds.append(kind)
        self.causes.append(row)

    def _waiting(self, key: bytes, truths: Iterable[Truth]) -> list[Entry]:
        """One entry for each run of truths that follow each other within the horizon."""
        runs: list[list[Truth]] = []
        for truth in truths:
            if not runs or truth.time_ms - runs[-1][-1].time_ms > self._horizon_ms:
                runs.append([])
            runs[-1].append(truth)
        return [Entry(key, run[-1].time_ms, run[-1].time_ms, truths=_capped(run)) for run in runs]

    def _is_repeat(self, new: Entry, old: Entry) -> bool:
        """Each model and version predicts an id once."""
        if not old.predicted_ms - self._horizon_ms <= new.time_ms <= old.time_ms + self._horizon_ms:
            return False
        return new.prediction == old.prediction or predictor_of(new.prediction) == predictor_of(
            old.prediction
        )


def _truths_of(entries: Iterable[Entry]) -> list[Truth]:
    """Each of them once, in order of time."""
    return sorted({truth: None for entry in entries for truth in entry.truths}, key=attrgetter("time_ms"))


def _in_order(truths: Iterable[Truth]) -> list[tuple[int, Truth]]:
    """Rule 3: each truth that is no redelivery, with the time at which it takes effect.

    Clocks differ a little, so a truth that follows another in its partition comes after it, even if it is
    stamped a little earlier. Any further back, it is an old label that was sent late.
    """
    ordered: list[tuple[int, Truth]] = []
    seen: set[tuple[LabelValue, int, int]] = set()
    latest: dict[int, tuple[int, Truth]] = {}  # By partition.
    for truth in sorted(truths, key=attrgetter("position")):
        partition, time_ms = truth.position >> OFFSET_BITS, truth.time_ms
        last_ms, last = latest.get(partition, (time_ms - 1, truth))
        # The updates of a row may all bear its first time, so an equal time tells of no redelivery.
        if last.time_ms != time_ms and (truth.label, time_ms, partition) in seen:
            continue
        seen.add((truth.label, time_ms, partition))
        if time_ms >= last_ms - MAX_CLOCK_SKEW_MS:
            time_ms = max(time_ms, last_ms + (truth.label != last.label))
            latest[partition] = time_ms, truth
        ordered.append((time_ms, truth))
    # Partitions are numbered as they are first read, so their numbers must not break a tie.
    return sorted(ordered, key=lambda each: (each[0], repr(each[1].label)))


def _label_changes(truths: Sequence[Truth]) -> list[tuple[int, Truth]]:
    """Those of `_in_order` that change the label."""
    if len(truths) < 2:
        return [(truth.time_ms, truth) for truth in truths]
    return [next(run) for _, run in groupby(_in_order(truths), lambda each: each[1].label)]


def _pairs(predicted_ms: int, changes: list[tuple[int, Truth]]) -> list[tuple[int, int, LabelValue]]:
    """Rule 4: the kind, time and label of all that a prediction counts for."""
    made = [(_PAIR, max(time_ms, predicted_ms), truth.label) for time_ms, truth in changes]
    return made + [(_CORRECTION, time_ms, label) for _, time_ms, label in made[:-1]]


def _labels(changes: list[tuple[int, Truth]]) -> list[LabelValue]:
    return [truth.label for _, truth in changes]


def _labels_of(entries: Iterable[Entry]) -> list[LabelValue]:
    return _labels(_label_changes(_truths_of(entries)))


def _capped(truths: list[Truth]) -> tuple[Truth, ...]:
    """Past the cap, repeats are forgotten first, and then the oldest changes."""
    if len(truths) > MAX_TRUTHS_PER_ENTRY:
        changes = _label_changes(truths)[-MAX_TRUTHS_PER_ENTRY // 2 :]
        return tuple(Truth(truth.label, time_ms, truth.position) for time_ms, truth in changes)
    return tuple(truths)
