"""Recall before any label has come, from the model's own confidence, as in NannyML's CBPE.

Predictions are counted by class and bin of confidence. A version's labels so far say what the truths of each
such bin were, and the two together give an estimated confusion matrix. That holds while the confidence means
what it did. It cannot see a model that has become confidently wrong, so each estimate comes with its track
record: each period's labels are compared with what the periods before it would have estimated for them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from monitor.core.batch import CONFIDENCE_BINS, confidence_bins
from monitor.core.cells import cell_keys
from monitor.core.columns import Bools, Floats, Ints
from monitor.core.grouping import Groups, sum_by, sum_rows
from monitor.core.labels import NOTHING
from monitor.core.outcomes import Outcomes
from monitor.core.scores import Z_95, ratio
from monitor.core.window import Window, Windows, WindowView, with_part

_PERIODS = 16  # A version's labels are kept in at most so many. Their length doubles as the version ages,
_PERIOD_S = 2**6, 2**19  # within these bounds; then the oldest go.
_PRIOR_LABELS = 2  # A bin with few labels is drawn towards all the labels of its predicted class.
_NO_TRUTH = -1  # Of feedback that only says "wrong".
_MOST_UNKNOWN = 0.05  # If more of the errors are such, the labels do not tell recall.
_FEWEST_EXAMPLES = 30  # Of a class: to estimate from, and then to have checked the estimate on.


class EstimatedRecall(NamedTuple):
    """By class."""

    recall: Floats
    lower: Floats
    upper: Floats


class _Labels(NamedTuple):
    """Sparse columns, sorted in this order."""

    version: Ints
    period_s: Ints  # When the period of the prediction begins.
    confidence: Ints  # Its bin.
    truth: Ints
    prediction: Ints
    counts: Ints

    def at(self, rows: Bools | slice) -> "_Labels":
        return _Labels._make(column[rows] for column in self)


class Confidences:
    """One model's counts by confidence, for each version."""

    def __init__(self, classes: int, windows_s: Mapping[str, int], horizon_s: int) -> None:
        self._classes = classes
        # A period must be long enough that some are kept until their slowest labels are in.
        self._longest_period_s = max(_PERIOD_S[1], 1 << (horizon_s // 8).bit_length())
        self._windows = Windows.of(windows_s)  # Their cells have a bin of confidence in place of the truth.
        self._labels: tuple[Ints, ...] = ()  # Rows of `_Labels`.
        self._spans: dict[int, tuple[int, int]] = {}  # By version: its first period, and its last.

    def add(self, outcomes: Outcomes, version: Ints, now_ms: int) -> None:
        """`version` has each row's stream number. Nothing is counted until some event has a confidence."""
        confidence = outcomes.confidence
        if confidence is None or (np.isnan(confidence).all() and not self._is_in_use):
            return
        bins, classes = confidence_bins(confidence), self._classes
        truth = np.where(outcomes.truth == NOTHING, _NO_TRUTH, np.minimum(outcomes.truth, classes))
        prediction = np.minimum(outcomes.prediction, classes)
        if len(rows := np.flatnonzero(outcomes.is_arrival)):
            span, times_ms = self._windows.spans(outcomes.time_ms[rows], now_ms)
            keys = [span, version[rows], bins[rows], prediction[rows]]
            (span, *cell), counts = sum_by(keys, outcomes.weight[rows])
            self._windows.add(times_ms, span, cell_keys(*cell), counts, now_ms)
        if (is_scored := outcomes.is_scored).any():
            delay_ms = 0 if outcomes.label_delay_ms is None else outcomes.label_delay_ms
            predicted_s = (outcomes.time_ms - delay_ms) // 1000
            self._add_labels(
                _Labels(version, predicted_s, bins, truth, prediction, outcomes.weight).at(is_scored)
            )

    def expire(self, now_ms: int) -> None:
        self._windows.expire(now_ms)

    def forget(self, streams: Sequence[int]) -> None:
        if self._is_in_use:
            self._spans = {version: span for version, span in self._spans.items() if version not in streams}
            self._labels = tuple(part[~np.isin(_Labels(*part.T).version, streams)] for part in self._labels)
            self._windows.change(lambda cells: cells.without_streams(streams))

    def view(self, now_ms: int) -> "ConfidencesView | None":
        if not self._is_in_use:
            return None
        periods_s = {version: self._period_s(*span) for version, span in self._spans.items()}
        return ConfidencesView(self._classes, self._windows.view(now_ms), self._labels, periods_s)

    def dump(self) -> dict[str, Any] | None:
        if not self._is_in_use:
            return None
        return {
            "windows": self._windows.dump(),
            "labels": list(self._labels),
            "spans": [[version, *span] for version, span in self._spans.items()],
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """The labels must be the same."""
        old = {each.length_s: each for each in map(Window.restored, saved["windows"])}
        self._windows = Windows({name: old.get(each.length_s, each) for name, each in self._windows.items()})
        self._labels = tuple(saved["labels"])
        self._spans = {version: (first_s, last_s) for version, first_s, last_s in saved["spans"]}

    @property
    def _is_in_use(self) -> bool:
        return bool(self._spans) or any(window.slots for window in self._windows.values())

    def _add_labels(self, new: _Labels) -> None:
        """Their `period_s` is still the second of the prediction."""
        versions, before = Groups(new.version), dict(self._spans)
        spans = new.version[versions.first_rows], -versions.max(-new.period_s), versions.max(new.period_s)
        for version, first_s, last_s in np.column_stack(spans).tolist():
            old_first_s, old_last_s = before.get(version, (first_s, last_s))
            first_s, last_s = min(first_s, old_first_s), max(last_s, old_last_s)
            period_s = self._period_s(first_s, last_s)
            self._spans[version] = first_s // period_s * period_s, last_s // period_s * period_s
        self._labels = with_part(self._labels, self._in_periods(new), sum_rows)
        if self._spans != before:
            self._labels = (self._in_periods(_Labels(*np.concatenate(self._labels).T)),)

    def _in_periods(self, labels: _Labels) -> Ints:
        length_s, last_s = np.zeros((2, max(self._spans) + 1), np.int64)
        for version, span in self._spans.items():
            length_s[version], last_s[version] = self._period_s(*span), span[1]
        length_s, last_s = length_s[labels.version], last_s[labels.version]
        labels = labels._replace(period_s=labels.period_s // length_s * length_s)
        return sum_rows([np.column_stack(labels.at(labels.period_s > last_s - _PERIODS * length_s))])

    def _period_s(self, first_s: int, last_s: int) -> int:
        period_s = _PERIOD_S[0]
        while last_s // period_s - first_s // period_s >= _PERIODS and period_s < self._longest_period_s:
            period_s *= 2
        return period_s


@dataclass(frozen=True, eq=False)
class ConfidencesView:
    classes: int
    windows: Mapping[str, WindowView]
    label_parts: tuple[Ints, ...]
    periods_s: Mapping[int, int]

    def estimates(
        self, version: int, labelled_until_s: float, column_weights: Floats
    ) -> tuple[dict[str, EstimatedRecall], Floats]:
        """For each window, and the mean absolute error so far. Both are NaN for a class that is unchecked.

        Only predictions up to `labelled_until_s` are learned from. `column_weights` say how many predictions
        of each class one label stands for.
        """
        labels = self._labels.at(slice(*self._labels.version.searchsorted([version, version + 1])))
        ends_s = labels.period_s + self.periods_s.get(version, 0)
        labels = labels.at((ends_s <= labelled_until_s) & (labels.counts > 0))
        is_unknown, is_error = labels.truth == _NO_TRUTH, labels.truth != labels.prediction
        tell_recall = labels.counts[is_unknown].sum() <= _MOST_UNKNOWN * labels.counts[is_error].sum()
        labels = labels.at(~is_unknown & tell_recall)
        error, excess_variance = self._track_record(labels, column_weights)
        estimates = {}
        for name, window in self.windows.items():
            own = window.of_stream(version)
            hits, support = self._expected(labels, self._by_bin(own.truth, own.prediction, own.counts))
            recall = np.where(np.isnan(error), np.nan, ratio(hits, support))
            reach = Z_95 * np.sqrt(excess_variance + _chance_variance(hits, support))
            estimates[name] = EstimatedRecall(
                recall, (recall - reach).clip(0), (recall + reach).clip(None, 1)
            )
        return estimates, error

    def _track_record(self, labels: _Labels, column_weights: Floats) -> tuple[Floats, Floats]:
        """The mean absolute error, and the variance to allow for beside that of chance.

        Real errors have heavy tails, which the mean of so few periods misses. So it goes by the worst period.
        """
        checked, absolute, worst = np.zeros((3, self.classes))
        for start, end in pairwise([*Groups(labels.period_s).starts[1:], len(labels.counts)]):
            earlier = labels.at(slice(start))
            _, _, bins, truth, prediction, counts = labels.at(slice(start, end))
            weights = counts * column_weights[prediction]
            expected = ratio(*self._expected(earlier, self._by_bin(bins, prediction, weights)))
            found = ratio(
                self._by_class(truth, weights * (truth == prediction)), self._by_class(truth, weights)
            )
            is_checked = self._by_class(earlier.truth, earlier.counts) >= _FEWEST_EXAMPLES
            examples = self._by_class(truth, counts) * (is_checked & ~np.isnan(expected))
            error, chance = np.nan_to_num([expected - found, ratio(expected * (1 - expected), examples)])
            checked += examples
            absolute += examples * np.abs(error)
            worst = np.maximum(worst, (error**2 - chance) * (examples > 0))
        checked[checked < _FEWEST_EXAMPLES] = 0
        return ratio(absolute, checked), worst / 2

    def _expected(self, labels: _Labels, predictions: Floats) -> tuple[Floats, Floats]:
        """The hits and the examples of each class among these predictions, going by these labels."""
        _, _, bins, truth, prediction, counts = labels
        in_bin = self._by_bin(bins, prediction, counts)
        for_bin = predictions / (in_bin + _PRIOR_LABELS)  # The predictions that each label stands for.
        for_class = _PRIOR_LABELS * for_bin.sum(axis=0) / in_bin.sum(axis=0).clip(1)
        expected = counts * (for_bin[bins, prediction] + for_class[prediction])
        return self._by_class(truth, expected * (truth == prediction)), self._by_class(truth, expected)

    def _by_bin(self, bins: Ints, prediction: Ints, counts: Ints | Floats) -> Floats:
        shape = CONFIDENCE_BINS + 1, self.classes + 1
        return (
            np.bincount(bins * shape[1] + prediction, counts, shape[0] * shape[1])
            .reshape(shape)
            .astype(np.float64)
        )

    def _by_class(self, label: Ints, counts: Ints | Floats) -> Floats:
        return np.bincount(label, counts, self.classes + 1)[:-1].astype(np.float64)

    @cached_property
    def _labels(self) -> _Labels:
        return _Labels(*sum_rows([np.zeros((0, len(_Labels._fields)), np.int64), *self.label_parts]).T)


def _chance_variance(hits: Floats, examples: Floats) -> Floats:
    """Of a recall on so many examples. It is not 0 at a recall of 0 or 1 (Agresti and Coull, 1998)."""
    recall = (hits + 2) / (examples + 4)
    return ratio(recall * (1 - recall), examples)
