"""What the join remembers of each id, and the way there from a `Batch` and back.

An entry is a prediction with its truths so far, or truths that wait for a prediction. A message is one too,
until it has met the others of its id. `Entries` has them as columns, and `Entry` is one row of that.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import nan
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Raw, Struct, msgpack
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from monitor.core.batch import NO_SEGMENT, Batch, LabelValue
from monitor.core.columns import Bools, Coded, Floats, Ints, Rows
from monitor.core.grouping import Groups
from monitor.core.matching import has_truth

KEY = np.dtype("V16")  # A hash of the id.
Keys = NDArray[np.void]


class Prediction(Struct, array_like=True, frozen=True):
    label: LabelValue
    model: str
    version: str
    segments: dict[str, str]


class Truth(Struct, array_like=True, frozen=True, gc=False):
    label: LabelValue
    time_ms: int
    position: int


class Entry(Struct, eq=False, gc=False):
    """It is replaced, never changed. The fields are as in `Entries`."""

    key: bytes
    time_ms: int
    predicted_ms: int
    prediction: bytes = b""
    truths: tuple[Truth, ...] = ()  # In order of time.
    weight: int = 1
    confidence: float = nan
    position: int = 0


class _Predictor(Struct, array_like=True, gc=False):
    """A `Prediction` whose label, which may be long, is left encoded."""

    label: Raw
    model: str
    version: str


_decode_prediction = msgpack.Decoder(Prediction).decode
_decode_predictor = msgpack.Decoder(_Predictor).decode
_decode_label = msgpack.Decoder(LabelValue).decode
_decode_truths = msgpack.Decoder(tuple[Truth, ...]).decode


@dataclass(frozen=True)
class Entries:
    """Where an entry lacks one half, that half's value is empty and its time is the other's."""

    key: Keys
    time_ms: Ints  # The latest of its times. It expires a horizon after this.
    predicted_ms: Ints
    truth_ms: Ints  # Of the first truth.
    position: Ints  # Of the first truth or, until there is one, of the prediction.
    weight: Ints
    confidence: Floats  # NaN where the model gave none.
    truth_count: Ints
    # These two stay in MessagePack, since few differ and most are only passed on.
    prediction: Coded[bytes]  # A `Prediction`.
    truth: Coded[bytes]  # The label of a single truth, or else each `Truth`.

    @staticmethod
    def of_messages(batch: Batch, keys: Keys) -> "Entries":
        truth = batch.truth.compact().map(lambda label: msgpack.encode(label) if has_truth(label) else b"")
        return Entries(
            key=keys,
            time_ms=batch.time_ms,
            predicted_ms=batch.time_ms,
            truth_ms=batch.time_ms,
            position=batch.position,
            weight=batch.weight,
            confidence=np.full(len(batch), nan) if batch.confidence is None else batch.confidence,
            truth_count=truth.lookup(bool),
            prediction=_encode_predictions(batch),
            truth=truth,
        )

    @staticmethod
    def of(rows: Sequence[Entry]) -> "Entries":
        def column(name: str, of: Sequence[Any] = rows, dtype: Any = np.int64) -> NDArray[Any]:
            return np.fromiter(map(attrgetter(name), of), dtype, len(rows))

        # A first truth has a `time_ms` and a `position`, and the row's own stand in where it has none.
        firsts = [row.truths[0] if row.truths else row for row in rows]
        truths = [row.truths for row in rows]
        return Entries(
            key=column("key", dtype=KEY),
            time_ms=column("time_ms"),
            predicted_ms=column("predicted_ms"),
            truth_ms=column("time_ms", of=firsts),
            position=column("position", of=firsts),
            weight=column("weight"),
            confidence=column("confidence", dtype=np.float64),
            truth_count=np.fromiter(map(len, truths), np.int64, len(rows)),
            prediction=Coded.of([row.prediction for row in rows]),
            truth=Coded.of(list(map(_encode_truths, truths))),
        )

    @staticmethod
    def concatenate(parts: "Sequence[Entries]") -> "Entries":
        parts = [part for part in parts if len(part)] or [NO_ENTRIES]
        if len(parts) == 1:
            return parts[0]
        columns: list[Any] = [
            Coded.concatenate(each) if isinstance(each[0], Coded) else np.concatenate(each)
            for each in zip(*(vars(part).values() for part in parts), strict=True)
        ]
        return Entries(*columns)

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: Rows) -> "Entries":
        return Entries(*(column[rows] for column in vars(self).values()))

    @property
    def has_prediction(self) -> Bools:
        return self.prediction.lookup(bool, np.bool_)

    @property
    def has_truth(self) -> Bools:
        return self.truth_count > 0

    def to_list(self) -> list[Entry]:
        truths = zip(
            self.truth_count.tolist(),
            self.truth.to_list(),
            self.truth_ms.tolist(),
            self.position.tolist(),
            strict=True,
        )
        return list(
            map(
                Entry,
                self.key.tolist(),
                self.time_ms.tolist(),
                self.predicted_ms.tolist(),
                self.prediction.to_list(),
                [_decoded_truths(*each) for each in truths],
                self.weight.tolist(),
                self.confidence.tolist(),
                self.position.tolist(),
            )
        )

    def as_events(self, kind: Ints, position: Ints, segment_fields: Collection[str]) -> Batch:
        """For entries with a prediction and at most one truth."""
        predictions = self.prediction.compact().map(_decode_prediction)

        def column(part: Callable[[Prediction], Any]) -> Coded[Any]:
            return predictions.map(part).compact()

        def segment(name: str) -> Coded[str]:  # The field may be newer than the prediction.
            return column(lambda prediction: prediction.segments.get(name, NO_SEGMENT))

        return Batch(
            time_ms=self.time_ms,
            model=column(attrgetter("model")),
            version=column(attrgetter("version")),
            truth=self.truth.compact().map(lambda label: _decode_label(label) if label else None),
            prediction=column(attrgetter("label")),
            weight=self.weight,
            kind=kind,
            position=position,
            segments={name: segment(name) for name in segment_fields},
            label_delay_ms=self.time_ms - self.predicted_ms,
            observations=np.sign(self.weight),
            confidence=None if np.isnan(self.confidence).all() else self.confidence,
        )


def keys_of(ids: Sequence[str]) -> Keys:
    return np.fromiter(map(xxh3_128_digest, map(str.encode, ids)), KEY, len(ids))


def predictor_of(prediction: bytes) -> tuple[str, str]:
    """Its model and version."""
    predictor = _decode_predictor(prediction)
    return predictor.model, predictor.version


def _encode_predictions(batch: Batch) -> Coded[bytes]:
    """Each distinct one is encoded once."""
    columns = batch.prediction, batch.model, batch.version, *batch.segments.values()
    alike = Groups(*(column.codes for column in columns))
    encoded = [
        b""
        if label is None
        else msgpack.encode((label, model, version, dict(zip(batch.segments, segments, strict=True))))
        for label, model, version, *segments in zip(
            *(column[alike.first_rows].to_list() for column in columns), strict=True
        )
    ]
    return Coded(alike.of_rows(), encoded)


def _encode_truths(truths: tuple[Truth, ...]) -> bytes:
    return msgpack.encode(truths if len(truths) > 1 else truths[0].label) if truths else b""


def _decoded_truths(count: int, data: bytes, time_ms: int, position: int) -> tuple[Truth, ...]:
    if count == 1:
        return (Truth(_decode_label(data), time_ms, position),)
    return _decode_truths(data) if count else ()


NO_ENTRIES = Entries.of([])
