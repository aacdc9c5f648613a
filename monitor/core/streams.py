"""The register of a model's streams: each version, and each segment value of a version.

Names are capped, so that series and memory stay bounded. Events past a cap are pooled as `__other__`, never
dropped. A segment value holds its place until it has left every window. A version holds its place for 15
minutes after its last event, so that retired ones cannot keep a canary from having its own name.

All of this goes by event time, so history that is read in one go takes the places that it took when live.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from monitor.core.batch import Batch, Kind
from monitor.core.columns import Bools, Coded, Ints, maxima
from monitor.core.model_settings import ModelSettings
from monitor.core.outcomes import Outcomes

OVERFLOW = "__other__"
UNUSED_STREAM = 2**23 - 2  # The number of a stream that has no counts.
VERSION_IDLE_MS = 15 * 60_000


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

    def see(self, outcomes: Outcomes) -> Iterator[Ints]:
        """Each row's stream number: that of its version, and then one for each segment field."""
        versions, time_ms = outcomes.version, outcomes.time_ms
        self._numbered_versions.update(versions.values)
        yield self._number(list(map(Stream, versions.values)), versions.codes, time_ms)
        for segment_by, segments in outcomes.segments.items():
            pairs = versions.paired(segments)
            streams = [Stream(version, segment_by, segment) for version, segment in pairs.values]
            yield self._number(streams, pairs.codes, time_ms)

    def pool_displaced(self) -> dict[int, int]:
        """Forgets the streams of versions that have lost their places. Maps their numbers to the pool's."""
        displaced = self._numbered_versions - self._versions.last_seen_ms.keys() - {OVERFLOW}
        self._numbered_versions -= displaced
        streams = [stream for stream in self.numbers if stream.version in displaced] if displaced else []
        pools = []
        for stream in streams:
            seen_ms = np.array([self._last_seen_ms[stream]])
            pools += self._number(
                [stream._replace(version=OVERFLOW)], np.zeros(1, np.int64), seen_ms
            ).tolist()
        return dict(zip(self.forget(streams), pools, strict=True))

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

    def _number(self, streams: Sequence[Stream], codes: Ints, time_ms: Ints) -> Ints:
        if new := [stream for stream in streams if stream not in self.numbers]:
            taken = set(self.numbers.values())
            free = (number for number in count(int(new[0].segment_by is not None), 2) if number not in taken)
            self.numbers.update(zip(new, free, strict=False))
        for stream, last_ms in zip(streams, maxima(codes, time_ms, len(streams)), strict=True):
            self._last_seen_ms[stream] = max(last_ms, self._last_seen_ms.get(stream, last_ms))
        return np.array([self.numbers[stream] for stream in streams], np.int64).take(codes)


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
            self._see(names, time_ms)
            return names
        earliest_ms = min([int(time_ms.min()), *self.last_seen_ms.values()])
        may_free_a_place = earliest_ms < int(time_ms.max()) - self.idle_ms
        refused = (self._refuse_in_turn if may_free_a_place else self._refuse_past_cap)(names, time_ms)
        self.pooled_events += int(batch.weight @ (refused & (batch.kind == Kind.EVENT.value)))
        return Coded(np.where(refused, len(names.values), names.codes), [*names.values, OVERFLOW]).compact()

    def dump(self) -> dict[str, Any]:
        return {"last_seen_ms": dict(self.last_seen_ms), "pooled_events": self.pooled_events}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """If the cap has been lowered, the names seen last keep their places."""
        by_age = sorted(saved["last_seen_ms"].items(), key=lambda item: item[1])
        self.last_seen_ms, self.pooled_events = dict(by_age[-self.places :]), saved["pooled_events"]

    def _see(self, names: Coded[str], time_ms: Ints) -> None:
        for name, last_ms in zip(names.values, maxima(names.codes, time_ms, len(names.values)), strict=True):
            self.last_seen_ms[name] = max(last_ms, self.last_seen_ms.get(name, last_ms))

    def _refuse_past_cap(self, names: Coded[str], time_ms: Ints) -> Bools:
        """The rows without a place, when no name can lose one during this batch."""
        admitted = set(self.last_seen_ms)
        for name in dict.fromkeys(names.to_list()) if len(admitted) < self.places else ():
            admitted.add(name)
            if len(admitted) == self.places:
                break
        has_place: Bools = names.lookup(admitted.__contains__, np.bool_)
        if has_place.any():
            self._see(names[has_place].compact(), time_ms[has_place])
        return ~has_place

    def _refuse_in_turn(self, names: Coded[str], time_ms: Ints) -> Bools:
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
