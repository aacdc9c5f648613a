"""Real streams in order of time, as they were and with a fall put in."""

import csv
import gzip
from dataclasses import replace
from datetime import datetime
from operator import itemgetter

import numpy as np

from benchmarks.detection.player import Player, pages, tickets
from benchmarks.detection.streams import DAY_S, examples_of, is_of, merged, misses_of, unlabelled
from monitor.core.batch import Batch, Kind
from monitor.core.columns import Coded

# Each healthy stream, with the class that falls are put into.
HEALTHY = {
    "flight_delay": "very_late",
    "flight_carrier": "other",
    "hotel": "cancelled",
    "bike": "peak",
    "commits": "test",
}
DRIFTING = ("hotel_drift", "electricity_drift")

_DAY_MS = 1000 * DAY_S
_LONGEST_FALL = 400  # Examples of the class.
_INCIDENT = 60
_CANARY_DAYS = 7


class Stream:
    def __init__(self, path):
        with gzip.open(path, "rt") as file:
            rows = map(itemgetter("timestamp", "truth", "prediction", "score"), csv.DictReader(file))
            times, truth, prediction, scores = zip(*rows, strict=True)
        time_ms = np.array([1000 * int(datetime.fromisoformat(time).timestamp()) for time in times])
        events = Batch.of(Coded.of(truth), Coded.of(prediction), time_ms, version="v1")
        self.events = merged(replace(events, confidence=np.array(scores, float)))
        self.labels = sorted({*truth, *prediction})
        self.days = (time_ms.max() - time_ms.min()) / _DAY_MS

    def shuffled(self, rng):
        """Its days in another order."""
        day = self.events.time_ms // _DAY_MS
        moved = rng.permutation(np.ptp(day) + 1)[day - day.min()]
        return merged(replace(self.events, time_ms=self.events.time_ms + _DAY_MS * (moved - day + day.min())))

    def reviewed(self, minutes):
        """Each day's labels in one session, the least confident first."""
        day = self.events.time_ms // _DAY_MS
        events = self.events[np.lexsort([self.events.confidence, day])]
        first, stop = day.searchsorted(day), day.searchsorted(day, "right")
        into_s = 60 * minutes * (np.arange(len(day)) - first) // (stop - first)
        return merged(replace(events, time_ms=day * _DAY_MS + 1000 * (9 * 3_600 + into_s)))

    def retrained(self, rng, days, delay_days=0):
        """A new version every so many days. Labels come after exponential delays with this mean."""
        events = self.events
        events = replace(events, version=Coded.of_integers(events.time_ms // (days * _DAY_MS)).map(str))
        delay_ms = rng.exponential(delay_days * _DAY_MS, len(events)).astype(np.int64)
        pairs = replace(events, time_ms=events.time_ms + delay_ms, kind=np.full(len(events), Kind.PAIR))
        return merged(unlabelled(events), pairs)

    def per_90_days(self, events):
        """Pages and tickets."""
        changes = Player(self.labels).play(events)
        return [len(level(changes)) * 90 / self.days for level in (pages, tickets)]

    def moments(self, rng, name, count, events=None):
        """Random times after the first fifth: the player that has come so far, and the events that follow."""
        events = events or self.events
        player, played = Player(self.labels), 0
        for row in self._starts(rng, name, count, events).tolist():
            player.feed(events[played:row])
            played = row
            yield player.copy(), events[row:]

    def delays(self, rng, name, fall, *, canary=None, events=None, runs=30):
        """Examples until the page, when a version keeps `fall` of the class's hits."""
        for player, rest in self.moments(rng, name, runs, events):
            rows = np.flatnonzero(is_of(name, rest.truth))[:_LONGEST_FALL]
            rest = rest[: rows[-1] + 1]
            is_broken = rng.random(len(rest)) < (canary or 1)
            if canary:
                rest = _served_by("v2", is_broken, rest)
            rest = self._broken(rng, name, fall, is_broken, rest)
            times_ms = examples_of(name, rest[is_broken]).time_ms
            yield next(((times_ms <= page.fired_ms).sum() for page in player.pages(rest, name)), np.inf)

    def peer_per_90_days(self, peer):
        alarms = sum(len(list(peer(*_of_class(name, self.events)))) for name in self.labels)
        return alarms * 90 / self.days

    def peer_delays(self, rng, name, fall, peer, runs=30):
        rows = np.flatnonzero(is_of(name, self.events.truth))
        times_ms, is_miss = _of_class(name, self.events)
        for first in rows.searchsorted(self._starts(rng, name, runs, self.events)).tolist():
            stop = first + _LONGEST_FALL
            missed = is_miss[:stop].copy()
            missed[first:] |= rng.random(len(missed) - first) >= fall
            alarms_ms = (time_ms for time_ms in peer(times_ms[:stop], missed) if time_ms >= times_ms[first])
            yield next(((times_ms[first:stop] <= time_ms).sum() for time_ms in alarms_ms), np.inf)

    def rolled_back(self, rng, name, version):
        """With an early collapse, by a version of this name."""
        rows = np.flatnonzero(is_of(name, self.events.truth))
        first = rows.searchsorted(len(self.events) // 10)
        is_broken = np.zeros(len(self.events), np.bool_)
        is_broken[rows[first] : rows[first + min(_INCIDENT, len(rows) // 15)]] = True
        return _served_by(version, is_broken, self._broken(rng, name, 0, is_broken, self.events))

    def healthy_canaries(self, rng, name, share=0.1, runs=100):
        """How many page within a week."""
        paged = 0
        for player, rest in self.moments(rng, name, runs):
            rest = rest[: rest.time_ms.searchsorted(rest.time_ms[0] + _CANARY_DAYS * _DAY_MS)]
            changes = player.play(_served_by("v2", rng.random(len(rest)) < share, rest))
            paged += any(page.rule == "control" or page.key.version == "v2" for page in pages(changes))
        return paged

    def retries_that_page(self, rng, name, runs=40):
        """One user sends two misses a second, for up to ten minutes. How many page within a day."""
        paged, wrong = 0, next(label for label in self.labels if label != name)
        for player, rest in self.moments(rng, name, runs):
            seconds = 1 + np.arange(rng.integers(2, 601)).repeat(2)
            sides = Coded.constant(name, len(seconds)), Coded.constant(wrong, len(seconds))
            retries = Batch.of(*sides, rest.time_ms[0] + 1000 * seconds, version="v1")
            rest = rest[: rest.time_ms.searchsorted(rest.time_ms[0] + _DAY_MS)]
            paged += any(player.pages(merged(replace(rest, confidence=None), retries), name))
        return paged

    def _starts(self, rng, name, count, events):
        rows = np.flatnonzero(is_of(name, events.truth))
        return np.sort(rng.integers(len(events) // 5, rows[-min(_LONGEST_FALL, len(rows) // 3)], count))

    def _broken(self, rng, name, fall, is_broken, events):
        wrong = Coded.constant(next(label for label in self.labels if label != name), len(events))
        is_lost = is_broken & is_of(name, events.prediction) & (rng.random(len(events)) >= fall)
        both = Coded.concatenate([events.prediction, wrong])
        return replace(events, prediction=both[np.arange(len(events)) + len(events) * is_lost])


def _of_class(name, events):
    return examples_of(name, events).time_ms, misses_of(name, events)


def _served_by(version, is_served, events):
    return replace(events, version=Coded(is_served.astype(np.int64), ["v1", version]))
