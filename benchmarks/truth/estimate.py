"""The weekly error of recall without labels: `python -m benchmarks.truth.estimate STREAM.csv.gz ...`.

A stream has the columns `timestamp`, `truth`, `prediction` and `score`, in order of time. Its labels come 30
days late. Errors are mean absolute ones: over the weeks and classes that have an estimate and at least 30
examples, and in brackets over all such weeks of the rarest class. `chance` is what even the right probability
would be off by, on so few examples. `bias` is the mean signed error, over all classes and weeks.
"""

import argparse
import csv
import gzip
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_header, print_row
from benchmarks.truth.cases import DAY
from monitor.core.batch import DEFAULT_MODEL, Batch
from monitor.core.columns import Coded
from monitor.core.counts import count_outcomes
from monitor.core.model_settings import ModelSettings
from monitor.core.scores import Scores
from monitor.engine.engine import Engine
from monitor.runtime.accounting import MessageCounts
from monitor.runtime.files.joining import TemporaryJoin
from monitor.runtime.scorer import Scorer

WEEK = 7 * DAY


def read(path):
    with gzip.open(path, "rt") as file:
        rows = list(csv.DictReader(file))
    times = [datetime.fromisoformat(row["timestamp"]).replace(tzinfo=UTC).timestamp() for row in rows]
    truth, prediction = (Coded.of([row[side] for row in rows]) for side in ("truth", "prediction"))
    return replace(
        Batch.of(truth, prediction, (1000 * np.array(times)).astype(np.int64)),
        id=np.arange(len(rows)).astype(str).astype(object),
        confidence=np.array([float(row["score"]) for row in rows]),
    )


def weeks(events, delay_ms):
    """For each week: its start, true recall, examples, estimate, bounds, and the latest labels' recall."""
    settings = ModelSettings(labels=sorted(events.truth.values), alerts={"enabled": False})
    nothing, horizon_s = Coded.constant(None, len(events)), 2 * delay_ms // 1000
    halves = (
        replace(events, truth=nothing),
        replace(events, prediction=nothing, time_ms=events.time_ms + delay_ms),
    )
    engine = Engine({DEFAULT_MODEL: settings}, {"7d": WEEK // 1000}, horizon_s=horizon_s)
    with ExitStack() as stack:
        scorer = Scorer(engine, MessageCounts(), TemporaryJoin(horizon_s, stack))
        for start_ms in range(events.time_ms[0] // WEEK * WEEK, events.time_ms[-1], WEEK):
            now_ms = start_ms + WEEK - 1
            week, *messages = (
                each[slice(*each.time_ms.searchsorted([start_ms, now_ms + 1]))] for each in (events, *halves)
            )
            for batch in filter(len, messages):
                scorer.add(batch, now_ms)
            scorer.advance(now_ms, now_ms)
            (stream,) = scorer.snapshot(now_ms).models[0].streams
            true = Scores(count_outcomes(settings.matcher().outcomes(week), settings.labels))
            if stream.estimates:
                yield (
                    start_ms,
                    true.recall,
                    true.counts.support,
                    *stream.estimates["7d"],
                    stream.windows["7d"].recall,
                )


def nannyml_errors(events, starts_ms, true, delay_ms):
    """CBPE, fitted each week on the labels that have come. It needs a score a class, so two classes."""
    import nannyml
    import pandas

    positive = sorted(events.truth.values)[0]
    truth, prediction = (side.lookup(positive.__eq__) for side in (events.truth, events.prediction))
    score = np.where(prediction, events.confidence, 1 - events.confidence)
    table = pandas.DataFrame({"truth": truth, "prediction": prediction, "score": score})
    for start_ms, recall in zip(starts_ms, true, strict=True):
        estimator = nannyml.CBPE(
            ["recall", "specificity"],
            y_pred="prediction",
            y_pred_proba="score",
            y_true="truth",
            problem_type="classification_binary",
            chunk_number=1,
        ).fit(table[events.time_ms + delay_ms < start_ms + WEEK].reset_index(drop=True))
        week = table[(start_ms <= events.time_ms) & (events.time_ms < start_ms + WEEK)].reset_index(drop=True)
        result = estimator.estimate(week.drop(columns="truth")).to_df()
        yield np.abs([result[name, "value"].iloc[0] for name in ("recall", "specificity")] - recall)


def errors_on(events, delay_ms, with_nannyml):
    estimated = [week for week in weeks(events, delay_ms) if not np.isnan(week[3]).all()]
    starts_ms, true, examples, estimate, lower, upper, latest = map(np.array, zip(*estimated, strict=True))
    is_estimated = ~np.isnan(estimate + true)
    is_scored, rarest = is_estimated & (examples >= 30), examples.sum(axis=0).argmin()

    def mean(errors):
        return (
            f"{np.nanmean(errors[is_scored]):.3f} ({np.nanmean(errors[is_estimated[:, rarest], rarest]):.3f})"
        )

    theirs = ""
    if with_nannyml and true.shape[1] == 2:
        theirs = mean(np.array(list(nannyml_errors(events, starts_ms, true, delay_ms))))
    chance = np.sqrt(2 / np.pi * estimate * (1 - estimate) / examples.clip(1))
    held = ((lower <= true) & (true <= upper))[is_estimated].mean()
    errors = estimate - true
    bias = f"{np.nanmean(errors):+.3f} ({np.nanmean(errors[:, rarest]):+.3f})"
    return mean(np.abs(errors)), theirs, mean(np.abs(latest - true)), mean(chance), bias, f"{held:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="+", type=Path)
    parser.add_argument("--delay-days", type=int, default=30)
    parser.add_argument("--nannyml", action="store_true", help="also run NannyML, which must be installed")
    given = parser.parse_args()
    print_header("stream", "estimate", "NannyML", "latest labels", "chance", "bias", "intervals that hold")
    for path in given.streams:
        print_row(
            f"`{path.name.partition('.')[0]}`", *errors_on(read(path), given.delay_days * DAY, given.nannyml)
        )


if __name__ == "__main__":
    main()
