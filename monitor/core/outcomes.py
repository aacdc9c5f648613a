"""A model's events once their labels are indices: what the windows and the detector count."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from monitor.core.batch import Batch
from monitor.core.columns import Bools, Coded, Columnar, Floats, Ints


@dataclass(frozen=True)
class Outcomes(Columnar):
    """One row an event, in source order. A multi-label event has one row for each label that it involves.

    `truth` and `prediction` are label indices or reserved ones, which are all larger. So a row is an example
    of class c when `truth == c`, and a hit when `prediction == c` as well.
    """

    BLANKS: ClassVar = Batch.BLANKS

    time_ms: Ints
    version: Coded[str]
    segments: dict[str, Coded[str]]
    truth: Ints
    prediction: Ints
    weight: Ints
    position: Ints
    is_new_label: Bools  # It has a truth, and is no retraction of one. Only these rows feed the detector.
    is_arrival: Bools  # Its kind is `EVENT`, so its prediction counts towards the shares.
    is_event: Bools  # True on exactly one row of each event, for counting events rather than labels.
    label_delay_ms: Ints | None = None  # As in `Batch`.
    observations: Ints | None = None
    confidence: Floats | None = None
    id: NDArray[np.object_] | None = None

    @property
    def is_scored(self) -> Bools:
        """The rows that the windows score: those with a truth, and corrections."""
        return self.is_new_label | ~self.is_arrival
