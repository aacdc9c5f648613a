"""Alerts on real streams whose labels come late: `python -m benchmarks.truth.real STREAM.csv.gz ...`.

The streams are the healthy ones of `benchmarks.detection`. Their traffic has daily cycles and their errors
come in runs. Each is played with one version, and with a new one every week.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.detection.player import pages, tickets
from benchmarks.detection.real import HEALTHY, Stream
from benchmarks.detection.streams import is_of, merged, unlabelled
from benchmarks.measuring import print_header, print_row
from benchmarks.truth.cases import DAY, HOUR
from monitor.core.batch import DEFAULT_MODEL, Kind
from monitor.core.columns import Coded
from monitor.core.durations import describe_duration
from monitor.core.model_settings import ModelSettings
from monitor.engine.engine import Engine

WEEK = 7 * DAY
HORIZON = 30 * DAY
# The means of the exponential delays of hits and of errors.
DELAYS = {"alike": (2 * DAY, 2 * DAY), "errors first": (2 * DAY, HOUR), "hits first": (HOUR, 3 * DAY)}
_LONGEST_COLLAPSE = 3 * WEEK


@dataclass(frozen=True)
class LateLabels:
    stream: Stream
    name: str  # Of the class that collapses.
    delays_ms: tuple[int, int]
    is_weekly: bool

    def messages(self, collapse_ms=np.inf):
        """Predictions and pairs, as a join gives them. From the collapse on, the class is always missed."""
        events = replace(self.stream.events, confidence=None)
        if self.is_weekly:
            events = replace(events, version=Coded.of_integers(events.time_ms // WEEK).map(str))
        labels = self.stream.labels
        truth, prediction = (side.lookup(labels.index) for side in (events.truth, events.prediction))
        is_lost = (events.time_ms >= collapse_ms) & is_of(self.name, events.truth) & (truth == prediction)
        prediction = (prediction + is_lost) % len(labels)
        events = replace(events, prediction=Coded(prediction, labels))
        mean_ms = np.where(truth == prediction, *self.delays_ms)
        delay_ms = np.random.default_rng(0).exponential(mean_ms).astype(np.int64)
        pairs = replace(
            events,
            time_ms=events.time_ms + delay_ms,
            kind=np.full(len(events), Kind.PAIR),
            label_delay_ms=delay_ms,
        )
        return merged(replace(unlabelled(events), label_delay_ms=0 * delay_ms), pairs[delay_ms <= HORIZON])

    def engine(self):
        models = {DEFAULT_MODEL: ModelSettings(labels=self.stream.labels)}
        return Engine(models, {"7d": WEEK // 1000}, horizon_s=HORIZON // 1000)

    def play(self, collapses):
        """The healthy stream's alerts, the error of the class's baseline each week, and the delays to page.

        Collapses start at even intervals after the first fifth, each at the start of a week.
        """
        events, messages, engine = self.stream.events, self.messages(), self.engine()
        starts_ms = np.arange(events.time_ms[0] // WEEK * WEEK, events.time_ms[-1] - WEEK, WEEK).tolist()
        places = np.linspace(len(starts_ms) // 5, len(starts_ms) - 4, collapses).astype(int)
        is_hit = is_of(self.name, events.prediction)[is_of(self.name, events.truth)]
        changes, errors, delays_ms = [], [], []
        for place, start_ms in enumerate(starts_ms):
            if place in places:
                delays_ms.append(self._delay_to_page_ms(engine.dump(), start_ms))
            changes += _feed(engine, messages, start_ms, start_ms + WEEK)
            if start_ms > events.time_ms[0] + HORIZON:
                baselines = engine.snapshot(start_ms + WEEK).models[0].detector.classes.baseline
                errors.append(baselines[self.stream.labels.index(self.name)] - is_hit.mean())
        return changes, errors, delays_ms

    def _delay_to_page_ms(self, saved, collapse_ms):
        engine, messages = self.engine(), self.messages(collapse_ms)
        engine.restore(saved)
        for start_ms in range(collapse_ms, collapse_ms + _LONGEST_COLLAPSE, DAY):
            for page in pages(_feed(engine, messages, start_ms, start_ms + DAY)):
                if page.key.class_name == self.name:
                    return page.fired_ms - collapse_ms
        return np.inf


def _feed(engine, messages, start_ms, end_ms):
    if len(batch := messages[slice(*messages.time_ms.searchsorted([start_ms, end_ms]))]):
        engine.add(batch, end_ms)
    return engine.advance(end_ms - 1, end_ms)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collapses", type=int, default=9)
    parser.add_argument("streams", nargs="+", type=Path)
    given = parser.parse_args()
    print_header("stream", "labels", "pages", "tickets", "error of the baseline", "median time to page")
    for path in given.streams:
        title, stream = path.name.split(".")[0], Stream(path)
        for labels, delays_ms in DELAYS.items():
            cells = []
            for is_weekly in False, True:
                changes, errors, to_page_ms = LateLabels(stream, HEALTHY[title], delays_ms, is_weekly).play(
                    given.collapses
                )
                rates = (f"{len(level(changes)) * 90 / stream.days:.1f}" for level in (pages, tickets))
                median_s = median(to_page_ms) / 1000
                to_page = describe_duration(median_s) if np.isfinite(median_s) else "never"
                cells.append((*rates, f"{np.nanmean(errors):+.2f}", to_page))
            print_row(
                f"`{title}`", labels, *(f"{one} ({weekly})" for one, weekly in zip(*cells, strict=True))
            )


if __name__ == "__main__":
    main()
