"""Events as columns: what every source produces and the engine consumes. Labels are still text here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from monitor.core.columns import Coded, Columnar, Floats, Ints
from monitor.core.grouping import sum_by

DEFAULT_MODEL = "default"
DEFAULT_VERSION = "unversioned"
NO_SEGMENT = "__none__"
MAX_EVENT_COUNT = 10**12
MAX_ID_LENGTH = 200  # An id that is kept to be shown is cut to this.
OFFSET_BITS = 48  # A position has the offset in its low bits, and the partition's number above them.
CONFIDENCE_BINS = 20
_BIN_MIDDLES = np.append(np.arange(0.5, CONFIDENCE_BINS) / CONFIDENCE_BINS, np.nan)
MAX_CLOCK_SKEW_MS = 5 * 60_000

# In place of a truth, from feedback that only says whether the prediction was right.
CORRECT, INCORRECT = "\0correct", "\0incorrect"

# One label, a set of labels (multi-label models), or nothing.
LabelValue = str | tuple[str, ...] | None


class Kind(IntEnum):
    """What a row counts towards. Only the join makes rows that are not `EVENT`."""

    EVENT = 0  # A prediction as it arrives: it feeds the shares and, if it has a truth, the scores.
    PAIR = 1  # Truth has met a prediction that was counted earlier: it feeds the scores only.
    CORRECTION = 2  # Takes back, by a negative weight, a pair whose truth a later pair has corrected.


class UnreadId(Struct, gc=False):
    """In place of an id's text, until somebody asks for it."""

    message: bytes
    read: Callable[[bytes], str]

    def __str__(self) -> str:
        return self.read(self.message)

    def __bool__(self) -> bool:
        return bool(str(self))


@dataclass(frozen=True)
class Batch(Columnar):
    BLANKS: ClassVar = {"id": None, "confidence": np.nan}

    time_ms: Ints
    model: Coded[str]
    version: Coded[str]
    truth: Coded[LabelValue]
    prediction: Coded[LabelValue]  # Before a join, None on either side is a half that is yet to come.
    weight: Ints  # The event's `event_count`.
    kind: Ints
    position: Ints  # Where the event is in its source: a file's row, or see `sources.places`.
    segments: dict[str, Coded[str]] = field(default_factory=dict)
    id: NDArray[np.object_] | None = None  # Each is text, an `UnreadId` or None.
    confidence: Floats | None = None  # The model's own, in its prediction. NaN where it gave none.
    label_delay_ms: Ints | None = None  # From a prediction to its truth. The join fills it in.
    observations: Ints | None = None  # How many independent labels a row stands for, if not `weight`.

    @staticmethod
    def of(
        truth: Coded[LabelValue],
        prediction: Coded[LabelValue],
        time_ms: Ints | int,
        *,
        model: str = DEFAULT_MODEL,
        version: str = DEFAULT_VERSION,
        first_position: int = 1,
    ) -> "Batch":
        """Plain events of one model and version."""
        rows = len(truth)
        return Batch(
            time_ms=np.broadcast_to(np.asarray(time_ms, np.int64), rows),
            model=Coded.constant(model, rows),
            version=Coded.constant(version, rows),
            truth=truth,
            prediction=prediction,
            weight=np.ones(rows, np.int64),
            kind=np.zeros(rows, np.int64),
            position=np.arange(first_position, first_position + rows),
        )

    def folded(self) -> "Batch":
        """One weighted row for each distinct event, in order of time.

        A confidence becomes the middle of its bin. Positions and ids describe single events, so they go.
        """
        coded: list[Coded[Any]] = [self.model, self.version, self.truth, self.prediction]
        coded = [column.compact() for column in (*coded, *self.segments.values())]
        bins = np.zeros_like(self.kind) if self.confidence is None else confidence_bins(self.confidence)
        keys = [self.time_ms, self.kind, *(column.codes for column in coded), bins]
        (time_ms, kind, *codes, bins), weight = sum_by(keys, self.weight)
        model, version, truth, prediction, *values = map(Coded, codes, (column.values for column in coded))
        segments = dict(zip(self.segments, values, strict=True))
        confidence = None if self.confidence is None else _BIN_MIDDLES[bins]
        position = np.zeros_like(kind)
        return Batch(
            time_ms, model, version, truth, prediction, weight, kind, position, segments, None, confidence
        )


def confidence_bins(confidence: Floats) -> Ints:
    """Events without one have a last bin of their own."""
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1)
    return np.nan_to_num(bins, nan=CONFIDENCE_BINS).astype(np.int64)
