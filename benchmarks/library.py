"""The library against scikit-learn, pycm and River, by CPU time: `python -m benchmarks.library`."""

import time
from functools import partial
from math import isclose

import numpy as np
import pandas as pd
import pycm
from river.metrics import ConfusionMatrix
from river.utils import Rolling
from sklearn.metrics import classification_report, precision_recall_fscore_support

import monitor
from benchmarks.measuring import print_header, print_row

REPEATS = 3
LEAST_S = 0.2  # A quick call is repeated for this long.


def predictions(events, classes):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=events)
    return truth, np.where(random.random(events) < 0.8, truth, random.integers(classes, size=events))


def as_strings(column):
    """A new object for each event, as parsing gives."""
    return [f"class {number}" for number in column.tolist()]


def our_report(truth, prediction, weights=None):
    return monitor.report(
        truth, prediction, sample_weight=weights, multi_label=np.ndim(truth[0]) > 0
    ).macro.recall


def scikit_learn(truth, prediction, weights=None):
    """Its fastest call that gives the scores of each class."""
    return precision_recall_fscore_support(truth, prediction, sample_weight=weights, zero_division=0)[
        1
    ].mean()


def scikit_learn_report(truth, prediction):
    """The call that, like ours, gives each class by name, and the averages."""
    return classification_report(truth, prediction, output_dict=True, zero_division=0)["macro avg"]["recall"]


def pycm_matrix(truth, prediction):
    return pycm.ConfusionMatrix(truth, prediction).TPR_Macro


def our_monitor(labels, truth, prediction):
    """With its three windows and the detector."""
    live = monitor.Monitor(labels)
    for true, predicted in zip(truth, prediction, strict=True):
        live.observe(true, predicted)
    return live.report("1h").macro.recall


def river_rolling(labels, truth, prediction):
    """One window, long enough that it never has to take an event out."""
    rolling = Rolling(ConfusionMatrix(), window_size=len(truth))
    for true, predicted in zip(truth, prediction, strict=True):
        rolling.update(true, predicted)
    return np.mean([rolling.true_positives(label) / rolling.support(label) for label in labels])


def best_of(contender):
    times_s = []
    while len(times_s) < REPEATS or sum(times_s) < LEAST_S:
        began_s = time.process_time()
        recall = contender()
        times_s.append(time.process_time() - began_s)
    return min(times_s), recall


def race(job, events, classes, peer_name, ours, peer, *columns):
    (our_s, our_recall), (peer_s, peer_recall) = (best_of(partial(each, *columns)) for each in (ours, peer))
    if not isclose(our_recall, peer_recall):
        raise SystemExit(f"{job}: macro recall is {our_recall} here and {peer_recall} in {peer_name}")
    times = (f"{1000 * time_s:,.2f}" for time_s in (our_s, peer_s))
    print_row(job, f"{events:,}", f"{classes:,}", peer_name, *times, f"{peer_s / our_s:.1f}")


def main():
    print_header("job", "events", "classes", "peer", "recall-monitor, ms", "peer, ms", "times as fast")
    sizes = [(10**power, 20) for power in (1, 2, 3, 5, 6, 7)] + [(10**power, 1_000) for power in (3, 5, 6)]
    for size in [*sizes, (10_000, 10_000), (100_000, 10_000)]:
        race("integer arrays", *size, "scikit-learn", our_report, scikit_learn, *predictions(*size))
    for size in [(100, 20), (1_000, 1_000)]:
        race(
            "integer arrays",
            *size,
            "`classification_report`",
            our_report,
            scikit_learn_report,
            *predictions(*size),
        )
    random = np.random.default_rng(1)
    for size in [(100, 20), (100_000, 20), (1_000, 1_000)]:
        for job, columns in {
            "sample weights": (*predictions(*size), random.random(size[0])),
            "pandas series of strings": (pd.Series(as_strings(each)) for each in predictions(*size)),
            "multi-label indicators": random.random((2, *size)) < 0.12,
        }.items():
            race(job, *size, "scikit-learn", our_report, scikit_learn, *columns)
    for size in [(1_000, 20), (1_000_000, 20), (1_000_000, 1_000)]:
        race("lists of strings", *size, "pycm", our_report, pycm_matrix, *map(as_strings, predictions(*size)))
    for size in [(1_000_000, 20), (1_000_000, 1_000)]:
        columns = as_strings(np.arange(size[1])), *map(as_strings, predictions(*size))
        race("one event at a time", *size, "River", our_monitor, river_rolling, *columns)


if __name__ == "__main__":
    main()
