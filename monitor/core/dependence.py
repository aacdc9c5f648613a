"""The test of whether the delay of a label depends on its outcome.

Only labels of one cohort are compared, as in the Mantel-Haenszel test. So no change in recall, in traffic or
in the delay of all labels is mistaken for a dependence.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from monitor.core.columns import Bools, Floats, Ints
from monitor.core.completeness import FALSE_POSITIVE, HIT, MISS
from monitor.core.grouping import Groups, totals

_SHOWN_RISK = 1e-4  # That one test shows a dependence where there is none.
_SUSPECTED_RISK = 0.3  # That it suspects one.
_TESTED_CLASSES = 200  # Those with the most errors.
_ENOUGH_COMPARED = 4  # Labels of the rarer outcome. With fewer, even delays far apart may raise no suspicion.


class Dependence(NamedTuple):
    p_value: float  # Over all classes, for misses and for false positives.
    is_alike: Bools  # By class: its hits and misses take equally long, as when both come as chargebacks.

    @property
    def is_shown(self) -> bool:
        return self.p_value < _SHOWN_RISK

    @property
    def is_suspected(self) -> bool:
        return self.p_value < _SUSPECTED_RISK

    @staticmethod
    def of(
        classes: int, cohort_s: Ints, outcome: Ints, label: Ints, bucket: Ints, counts: Ints
    ) -> "Dependence":
        """From counts of labels by cohort, outcome, class and bucket of delay."""
        nats, compared = np.zeros((2, 2, classes + 1))  # By miss or false positive, and class.
        if len(counts) and bucket.min() < bucket.max():
            errors = totals(label, counts * (outcome != HIT), classes + 1)[:-1]
            tested = np.sort(np.argsort(-errors)[:_TESTED_CLASSES])
            place = np.full(classes + 1, len(tested))
            place[tested] = np.arange(len(tested))
            cohort = Groups(cohort_s).of_rows()
            labels = np.zeros((3, len(tested) + 1, cohort.max() + 1, np.ptp(bucket) + 1))
            np.add.at(labels, (outcome, place[label], cohort, bucket - bucket.min()), counts)
            labels[:, -1] = labels.sum(axis=1)
            found = _compare(labels[HIT].clip(0), labels[[MISS, FALSE_POSITIVE]].clip(0))
            nats[:, [*tested, -1]], compared[:, [*tested, -1]] = found
        is_alike = (compared[0] >= _ENOUGH_COMPARED) & (np.exp(-nats[0]) > _SUSPECTED_RISK)
        return Dependence((min(classes, _TESTED_CLASSES) + 1) * exp(-nats.max()), is_alike)


def _compare(hits: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The evidence that errors are labelled sooner or later than hits, and about the number of the rarer.

    The last axes are cohort and bucket. At each edge of a bucket, it counts how many more errors lie beyond
    than chance would put there. Bennett's inequality bounds the chance of that, and holds for few errors too.
    """
    n_hits, n_errors = hits.sum(axis=-1, keepdims=True), errors.sum(axis=-1, keepdims=True)
    n = (n_hits + n_errors).clip(2)
    early = (hits + errors).cumsum(axis=-1) / n
    excess = (errors.cumsum(axis=-1) - n_errors * early) * (n_hits > 0)
    variance = (n_hits * n_errors / (n - 1) * early * (1 - early)).sum(axis=-2).clip(1e-9)
    # The cohort that differs most is left out. If labels come in batches, a fall of recall within one
    # cohort gives its errors shorter delays than its hits.
    total = excess.sum(axis=-2)
    robust = np.maximum(total - excess.max(axis=-2), excess.min(axis=-2) - total).clip(0)
    nats = (robust + variance) * np.log1p(robust / variance) - robust
    return nats.max(axis=-1), (n_hits * n_errors / n).sum(axis=(-2, -1))
