"""Random streams, cut and shuffled at random, against a plain list of the same events."""

import tracemalloc
from collections import Counter
from dataclasses import replace
from itertools import groupby, pairwise
from random import Random

import numpy as np
import pytest

from monitor.core import model_counts, window
from monitor.core.batch import Kind
from monitor.core.labels import LabelSet
from monitor.core.matching import Matcher
from monitor.core.model_settings import ModelSettings
from monitor.core.streams import Stream
from tests.core.events import (
    DAY,
    HOUR,
    LABELS,
    MINUTE,
    SECOND,
    START,
    Event,
    batch_of,
    corrected,
    feed,
    new_engine,
    scores_of,
    streams_of,
)
from tests.core.oracle import assert_same_as_sklearn

WINDOWS_MS = {"7s": 7 * SECOND, "90s": 90 * SECOND, "1h": HOUR}
END = START + 20 * MINUTE + 345


def random_history(random, multi_label):
    """The rows that the engine gets, the events as finally corrected, and the events as first seen."""

    def label():
        names = random.choices([*LABELS, "junk"], [12, 5, 1, 1], k=random.randrange(3) if multi_label else 1)
        return tuple(names) if multi_label else names[0]

    rows, final, first = [], [], []
    for _ in range(random.choice([30, 1500])):
        truth = label()
        event = Event(
            truth=None if random.random() < 0.1 else truth,
            prediction=random.choice([truth, truth, label(), label(), None]),
            time_ms=END - random.randint(-2 * SECOND, random.choice([10 * SECOND, 2 * MINUTE, 20 * MINUTE])),
            version=random.choice(["v1", "v1", "v2"]),
            region=random.choice(["north", "north", "south"]),
            weight=random.choice([1, 1, 1, 3]),
        )
        is_joined = event.truth is not None and random.random() < 0.2
        rows += [event._replace(truth=None), event._replace(kind=Kind.PAIR)] if is_joined else [event]
        first.append(event)
        if is_joined and random.random() < 0.1:
            rows += corrected(event, truth := label())
            event = event._replace(truth=truth)
        final.append(event)
    return rows, final, first


def played(random, rows, **settings):
    """In any order and batches, while time passes, figures are read and the process restarts."""
    settings |= {"windows": WINDOWS_MS, "segments": ["region"], "alerts": {"enabled": False}}
    engine = new_engine(**settings)
    rows = (
        random.sample(rows, len(rows)) if random.random() < 0.7 else sorted(rows, key=lambda row: row.time_ms)
    )
    cuts = sorted(random.choices(range(len(rows)), k=random.choice([0, 3, 40])))
    for start, end in pairwise([0, *cuts, len(rows)]):
        now_ms = END - 3 * MINUTE * (len(rows) - end) // len(rows)
        engine.add(batch_of(rows[start:end]), now_ms)
        if random.random() < 0.5:
            engine.advance(now_ms, now_ms)
        if random.random() < 0.5:
            streams_of(engine, now_ms)
        if random.random() < 0.1:
            saved, engine = engine.dump(), new_engine(**settings)
            assert engine.restore(saved) == []
    return engine


def in_stream(events, stream):
    return [e for e in events if e.version == stream.version and stream.segment in (None, e.region)]


def in_window(events, length_ms, now_ms):
    current = now_ms * 60 // length_ms
    return [event for event in events if current - 60 < event.time_ms * 60 // length_ms <= current]


def holds(side, label):
    return label in side if isinstance(side, tuple) else side == label


def last_100(events, label):
    hits = support = 0
    examples = sorted((event for event in events if holds(event.truth, label)), key=lambda e: -e.time_ms)
    for _, of_second in groupby(examples, lambda event: event.time_ms // SECOND):
        for event in of_second if support < 100 else ():
            hits, support = hits + event.weight * holds(event.prediction, label), support + event.weight
    return hits, support


@pytest.fixture(params=range(24))
def history(request, monkeypatch):
    random = Random(request.param)
    if random.random() < 0.5:  # Takes small streams down the paths of large ones.
        monkeypatch.setattr(model_counts, "_FLUSH_AT_ROWS", 20)
        monkeypatch.setattr(window, "_SMALL_PART", 2)
        monkeypatch.setattr(window, "_STREAMS_A_BLOCK", 3)
    multi_label = request.param % 3 == 0
    rows, final, first = random_history(random, multi_label)
    return random, played(random, rows, multi_label=multi_label), final, first


def test_every_window_of_every_stream_equals_scikit_learn(history):
    random, engine, events, _ = history
    for now_ms in (END, END + 3 * SECOND, END + MINUTE):
        streams = streams_of(engine, now_ms)
        assert {stream for stream in streams if not stream.segment} == {Stream(e.version) for e in events}
        assert {stream for stream in streams if stream.segment} == {
            Stream(event.version, "region", event.region) for event in events
        }
        checks = [
            (each.windows[name], in_window(in_stream(events, stream), length_ms, now_ms))
            for stream, each in streams.items()
            for name, length_ms in WINDOWS_MS.items()
        ]
        (model,) = engine.snapshot(now_ms).models
        checks.append((model.overall("90s"), in_window(events, 90 * SECOND, now_ms)))
        for scores, inside in checks:
            assert outcomes_of(scores.counts) == outcomes_in(inside)
            assert scores.counts.predictions == sum(event.weight for event in inside)
        for scores, inside in random.sample(checks, 2):  # scikit-learn is too slow to ask about them all.
            assert_same_as_sklearn(scores, inside)


def test_last_100_is_each_classs_newest_whole_seconds(history):
    _, engine, events, _ = history
    for stream, each in streams_of(engine, END).items():
        found = list(zip(each.recent.hits.tolist(), each.recent.support.tolist(), strict=True))
        assert found == [last_100(in_stream(events, stream), label) for label in LABELS]


def test_counters_hold_every_truth_and_apart_from_that_what_corrections_took_back(history):
    _, engine, final, first = history
    for stream, each in streams_of(engine, END).items():
        if stream.segment_by is None:
            counted, retracted = outcomes_of(each.lifetime), outcomes_of(each.retracted)
            assert counted >= outcomes_in(in_stream(first, stream))
            assert counted == outcomes_in(in_stream(final, stream)) + retracted


@pytest.mark.parametrize("batches", [1, 2])
def test_a_pair_that_is_taken_back_at_once_is_in_both_counters_however_it_is_batched(batches):
    pair, engine = Event("A", "B", kind=Kind.PAIR), new_engine()
    rows = [pair, pair._replace(weight=-1)]
    for part in [rows] if batches == 1 else [rows[:1], rows[1:]]:
        (stream,) = streams_of(feed(engine, part)).values()
    assert stream.lifetime.fn.tolist() == stream.retracted.fn.tolist() == [1, 0, 0]
    assert stream.windows["5m"].counts.events == 0


def test_events_far_apart_in_one_batch_each_count_when_the_window_is_over_them():
    times_ms = [START - 400 * DAY, START, START + 3 * SECOND, START + 400 * DAY]
    engine = new_engine(windows=["1s"])
    engine.add(batch_of([Event("A", "A", time_ms) for time_ms in times_ms]), START)
    assert [scores_of(engine, now_ms, "1s").counts.events for now_ms in times_ms] == [0, 1, 1, 1]


def outcomes_of(counts):
    columns = {(True, True): counts.tp, (False, True): counts.fp, (True, False): counts.fn}
    return +Counter({(LABELS[i], *key): n for key, column in columns.items() for i, n in enumerate(column)})


def outcomes_in(events):
    found = Counter()
    for event in events:
        for label in LABELS if event.truth is not None else ():
            is_true, is_predicted = holds(event.truth, label), holds(event.prediction, label)
            found[label, is_true, is_predicted] += event.weight * (is_true or is_predicted)
    return +found


def test_a_snapshot_stays_as_it_was_taken():
    engine = feed(new_engine(), [("A", "A")])
    (model,) = engine.snapshot(START).models
    feed(engine, [("A", "B")] * 5)
    assert scores_of(engine).counts.support.tolist() == [6, 0, 0]
    feed(engine, [Event("B", "B", START + 2 * HOUR)], START + 2 * HOUR)
    assert model.overall("5m").counts.support.tolist() == [1, 0, 0]
    assert model.streams[0].recent.support.tolist() == [1, 0, 0]


def test_a_window_shows_the_slots_that_hold_events():
    events = [Event("A", "A", START + 1), Event("A", "B", START + 2 * MINUTE, version="v2")]
    (model,) = feed(new_engine(), events, START + 3 * MINUTE).snapshot(START + 3 * MINUTE).models

    def recalls(pooled):
        return {
            span: each.recall[0] for span, each in model.slot_scores("1h", model.versions, pooled).items()
        }

    assert recalls(1) == {(START, START + MINUTE): 1, (START + 2 * MINUTE, START + 3 * MINUTE): 0}
    assert recalls(5) == {(START, START + 3 * MINUTE): 0.5}


def test_a_correction_reaches_only_the_windows_that_still_hold_the_pair():
    event, later = Event("A", "B"), START + 10 * MINUTE
    engine = feed(feed(new_engine(), [event]), corrected(event, "B"), later)
    assert scores_of(engine, later, "5m").counts.events == 0
    assert scores_of(engine, later, "1h").counts.tp.tolist() == [0, 1, 0]


@pytest.mark.parametrize("restart", [False, True])
def test_counts_follow_a_clock_that_was_ahead_and_is_put_right(restart):
    ahead = START + 2 * HOUR
    engine = feed(new_engine(), [Event("A", "B", ahead)] * 100, ahead)
    if restart:
        saved, engine = engine.dump(), new_engine()
        engine.restore(saved)
    engine.advance(START, START)
    assert scores_of(engine).counts.events == 100
    feed(engine, [Event("A", "A", START + SECOND)] * 100, START + SECOND)
    assert streams_of(engine, START + SECOND)[Stream("unversioned")].recent.hits[0] == 100
    assert not any(each.windows["1h"].counts.events for each in streams_of(engine, ahead).values())


def test_a_clock_that_is_not_yet_set_moves_nothing():
    engine = feed(new_engine(), [("A", "A")])
    engine.advance(0, 0)
    engine.advance(START, START)
    assert scores_of(engine).counts.events == 1


def test_memory_does_not_grow_with_rows_times_segment_fields():
    def peak(fields):
        batch = batch_of([("A", "A")])[np.zeros(50_000, np.int64)]
        batch = replace(batch, segments=dict.fromkeys(map(str, range(fields)), batch.segments["region"]))
        outcomes = Matcher(LabelSet(LABELS)).outcomes(batch)
        tracemalloc.start()
        try:
            model_counts.ModelCounts(ModelSettings(labels=LABELS), {"5m": 300}).add(outcomes, START)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(16) < 2 * peak(1)


def test_last_100_is_merged_and_saved_in_parts_that_do_not_grow_with_the_streams():
    def largest_part(versions):
        labels = [f"c{number}" for number in range(1_000)]
        events = [Event(label, label, version=f"v{n}") for n in range(versions) for label in labels]
        engine = feed(new_engine(labels), events)
        (saved,) = engine.dump().values()
        restarted = new_engine(labels)
        restarted.restore(engine.dump())
        for each in engine, restarted:
            assert [s.recent.hits.tolist() for s in streams_of(each).values()] == [[1] * 1_000] * versions
        return max(part.nbytes for part in saved["counts"]["recent"])

    assert largest_part(versions=20) == largest_part(versions=5)
