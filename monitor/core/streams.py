"""The register of a model's streams: each version, and each segment value of a version.

Names are capped, so that series and memory stay bounded. Events past a cap are pooled as `__other__`, never
dropped. A segment value holds its place until it has left every window. A version holds its place for 15
minutes after its last event, so that retired ones cannot keep a canary from having its own name.

All of this goes by event time, so history that is read in one go takes the places that it took when live.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, filterfalse
from typing import Any, NamedTuple, TypeVar

import numpy as np

from monitor.core.batch import Batch, Kind
from monitor.core.columns import Bools, Coded, Ints, maxima
from monitor.core.model_settings import ModelSettings
from monitor.core.outcomes import Outcomes

OVERFLOW = "__other__"
UNUSED_STREAM = 2**23 - 2  # The number of a stream that has no counts.
VERSION_IDLE_MS = 15 * 60_000

Key = TypeVar("Key")


class Stream(NamedTuple):
    version: str
    segment_by: str | None = None
    segment: str | None = None


class Streams:
    """Gives each stream the small number that its cells carry. A forgotten one's number is used again.

    Versions have even numbers and segments odd ones.
    """

    def __init__(self, settings: ModelSettings, longest_window_ms: int) -> None:
        self.numbers: dict[Stream, int] = {}
        self._last_seen_ms: dict[Stream, int] = {}
        self._versions = Cap(settings.max_versions, VERSION_IDLE_MS)
        self._segments = {
            name: Cap(settings.max_segment_values, longest_window_ms) for name in settings.segments
        }
        self._numbered_versions: set[str] = set()

    @property
    def pooled_events(self) -> dict[str, int]:
        """Predictions that found no place, for `version` and for each segment field."""
        return {
            name: cap.pooled_events for name, cap in {**self._segments, "version": self._versions}.items()
        }

    def admit(self, batch: Batch) -> Batch:
        """The batch, with the names that found no place pooled."""
        return replace(
            batch,
            version=self._versions.admit(batch.version, batch),
            segments={name: cap.admit(batch.segments[name], batch) for name, cap in self._segments.items()},
        )

    def number_rows(self, outcomes: Outcomes, segment_by: str | None) -> Ints:
        """The number of each row's stream: that of its version, or of its value of this segment field."""
        if segment_by is None:
            streams = outcomes.version.map(Stream)
            self._numbered_versions.update(outcomes.version.values)
        else:
            pairs = outcomes.version.paired(outcomes.segments[segment_by])
            streams = pairs.map(lambda pair: Stream(pair[0], segment_by, pair[1]))
        self._register(streams, outcomes.time_ms)
        return streams.lookup(self.numbers.__getitem__)

    def pool_displaced(self) -> dict[int, int]:
        """Forgets the streams of versions that have lost their places. Maps their numbers to the pool's."""
        displaced = self._numbered_versions - self._versions.last_seen_ms.keys() - {OVERFLOW}
        if not displaced:
            return {}
        self._numbered_versions -= displaced
        streams = [stream for stream in self.numbers if stream.version in displaced]
        pools = [stream._replace(version=OVERFLOW) for stream in streams]
        self._register(Coded.of(pools), np.array([self._last_seen_ms[each] for each in streams], np.int64))
        return dict(zip(self.forget(streams), map(self.numbers.__getitem__, pools), strict=True))

    @staticmethod
    def are_versions(numbers: Ints) -> Bools:
        return numbers & 1 == 0  # type: ignore[no-any-return]

    def seen_since(self, time_ms: int) -> dict[Stream, int]:
        return {each: number for each, number in self.numbers.items() if self._last_seen_ms[each] >= time_ms}

    def unseen_since(self, time_ms: int) -> list[Stream]:
        return [stream for stream, seen_ms in self._last_seen_ms.items() if seen_ms < time_ms]

    def forget(self, streams: Sequence[Stream]) -> list[int]:
        for stream in streams:
            del self._last_seen_ms[stream]
        return [self.numbers.pop(stream) for stream in streams]

    def dump(self) -> dict[str, Any]:
        return {
            "numbers": [[number, self._last_seen_ms[each], *each] for each, number in self.numbers.items()],
            "versions": self._versions.dump(),
            "segments": {name: cap.dump() for name, cap in self._segments.items()},
        }

    def restore(self, saved: Mapping[str, Any]) -> list[Stream]:
        """Gives the streams of segment fields that are no longer configured."""
        for number, last_seen_ms, *names in saved["numbers"]:
            self.numbers[Stream(*names)], self._last_seen_ms[Stream(*names)] = number, last_seen_ms
        self._numbered_versions = {stream.version for stream in self.numbers}
        self._versions.restore(saved["versions"])
        for name in self._segments.keys() & saved["segments"].keys():
            self._segments[name].restore(saved["segments"][name])
        return [stream for stream in self.numbers if stream.segment_by not in (None, *self._segments)]

    def _register(self, streams: Coded[Stream], time_ms: Ints) -> None:
        """Numbers the streams that are new, and notes when each was last seen."""
        if new := [stream for stream in streams.values if stream not in self.numbers]:
            taken = set(self.numbers.values())
            even, odd = (filterfalse(taken.__contains__, count(first, 2)) for first in (0, 1))
            self.numbers |= {stream: next(even if stream.segment_by is None else odd) for stream in new}
        _update_last_seen(self._last_seen_ms, streams, time_ms)


@dataclass(slots=True)
class Cap:
    """Admits up to `places` names of one field, in order of arrival, however that is cut into batches.

    When it is full, the name that has been unseen for longest gives way, if that is over `idle_ms`.
    """

    places: int
    idle_ms: int
    last_seen_ms: dict[str, int] = field(default_factory=dict)
    pooled_events: int = 0

    def admit(self, names: Coded[str], batch: Batch) -> Coded[str]:
        """This column of the batch, compact, with the names that found no place pooled."""
        names, time_ms = names.compact(), batch.time_ms
        newcomers = sum(name not in self.last_seen_ms for name in names.values)
        if not newcomers or len(self.last_seen_ms) + newcomers <= self.places:
            _update_last_seen(self.last_seen_ms, names, time_ms)
            return names
        earliest_ms = min([int(time_ms.min()), *self.last_seen_ms.values()])
        may_free_a_place = earliest_ms < int(time_ms.max()) - self.idle_ms
        refuse = self._refuse_in_turn if may_free_a_place else self._refuse_past_cap
        refused = refuse(names, time_ms)
        self.pooled_events += int(batch.weight @ (refused & (batch.kind == Kind.EVENT.value)))
        return Coded(np.where(refused, len(names.values), names.codes), [*names.values, OVERFLOW]).compact()

    def dump(self) -> dict[str, Any]:
        return {"last_seen_ms": dict(self.last_seen_ms), "pooled_events": self.pooled_events}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """If the cap has been lowered, the names seen last keep their places."""
        by_age = sorted(saved["last_seen_ms"].items(), key=lambda item: item[1])
        self.last_seen_ms, self.pooled_events = dict(by_age[-self.places :]), saved["pooled_events"]

    def _refuse_past_cap(self, names: Coded[str], time_ms: Ints) -> Bools:
        """The rows without a place, when no name can lose one during this batch."""
        admitted = set(self.last_seen_ms)
        if room := self.places - len(admitted):
            admitted.update([name for name in dict.fromkeys(names.to_list()) if name not in admitted][:room])
        has_place: Bools = names.lookup(admitted.__contains__, np.bool_)
        if has_place.any():
            _update_last_seen(self.last_seen_ms, names[has_place].compact(), time_ms[has_place])
        return ~has_place

    def _refuse_in_turn(self, names: Coded[str], time_ms: Ints) -> Bools:
        """The rows without a place, one by one, since an idle name may give way at any of them."""
        seen, refused = self.last_seen_ms, np.zeros(len(names), np.bool_)
        full_until_ms = -np.inf  # No place is free before this, so that most refusals need no search.
        for row, (name, now_ms) in enumerate(zip(names.to_list(), time_ms.tolist(), strict=True)):
            if name in seen:
                seen[name] = max(seen[name], now_ms)
                continue
            if len(seen) == self.places and now_ms > full_until_ms:
                stalest_ms, stalest = min(zip(seen.values(), seen, strict=True))
                full_until_ms = stalest_ms + self.idle_ms
                if now_ms > full_until_ms:
                    del seen[stalest]
            if len(seen) < self.places:
                seen[name] = now_ms
            else:
                refused[row] = True
        return refused


def _update_last_seen(last_seen_ms: dict[Key, int], column: Coded[Key], time_ms: Ints) -> None:
    """The column is compact."""
    for key, last_ms in zip(column.values, maxima(column.codes, time_ms, len(column.values)), strict=True):
        last_seen_ms[key] = max(last_ms, last_seen_ms.get(key, last_ms))
