"""Finds the partitions that hold an outsize share of some prediction, as they do when it is the record key.

Without such a partition, the rest hold the misses of a class and too few of its hits. It is judged on a
sample of recent events. A partition is skewed if, for some version's prediction,

1. leaving it out would lose a quarter more of that prediction than of the model's events as a whole, and
2. that is beyond chance, by the likelihood ratio of a binomial.
"""

from collections import Counter
from collections.abc import Sequence
from math import log

import numpy as np

from monitor.core.batch import Batch
from monitor.core.columns import Ints
from monitor.sources.messages import Partition

_ROWS_A_BATCH = 128
_FIRST_SAMPLE = 64
_FULL_SAMPLE = 2**14
_LEAST_KEPT = 0.75
# Of a full sample's thousands of counts, one passes this by chance about once in 1,000 times.
_LOG_RATIO = 14.0


class PartitionSkew:
    def __init__(self) -> None:
        self.skewed: set[Partition] = set()
        # By partition, model, and a hash of the version and the prediction.
        self._sample: Counter[tuple[Partition, str, int]] = Counter()
        self._size, self._judged_at = 0, _FIRST_SAMPLE

    def add(self, batch: Batch, partitions: Sequence[Partition], starts: Ints, idle: set[Partition]) -> None:
        """The events of each of these partitions begin at these rows.

        What is known of the `idle` partitions stays, as the sample lacks their latest events.
        """
        rows = np.arange(0, len(batch), -(-len(batch) // _ROWS_A_BATCH))
        origins = map(partitions.__getitem__, (starts.searchsorted(rows, side="right") - 1).tolist())
        columns = (column[rows].to_list() for column in (batch.model, batch.version, batch.prediction))
        sampled = [
            (partition, model, hash((version, prediction)))
            for partition, model, version, prediction in zip(origins, *columns, strict=True)
            if prediction is not None
        ]
        self._sample.update(sampled)
        self._size += len(sampled)
        if self._size >= _FULL_SAMPLE:
            self.skewed = self._judge() - idle | self.skewed & idle
            self._sample, self._size, self._judged_at = Counter(), 0, _FULL_SAMPLE
        elif self._size >= self._judged_at:  # A small sample can show a skew, but not that there is none.
            self.skewed |= self._judge() - idle
            self._judged_at = 3 * self._size // 2

    def _judge(self) -> set[Partition]:
        of_model: Counter[str] = Counter()
        of_partition: Counter[tuple[Partition, str]] = Counter()
        of_prediction: Counter[tuple[str, int]] = Counter()
        for (partition, model, prediction), events in self._sample.items():
            of_model[model] += events
            of_partition[partition, model] += events
            of_prediction[model, prediction] += events
        return {
            partition
            for (partition, model, prediction), events in self._sample.items()
            if _is_outsize(
                events, of_prediction[model, prediction], of_partition[partition, model] / of_model[model]
            )
        }


def _is_outsize(here: int, in_all: int, usual_share: float) -> bool:
    share, elsewhere = here / in_all, in_all - here
    if 1 - share >= _LEAST_KEPT * (1 - usual_share):
        return False
    of_the_rest = elsewhere * log((1 - share) / (1 - usual_share)) if elsewhere else 0.0
    return here * log(share / usual_share) + of_the_rest > _LOG_RATIO
