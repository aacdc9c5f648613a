"""Truths in a file of their own, joined to predictions by id, in any order and with no horizon.

This is for `report PREDICTIONS TRUTHS`. The join of `run` pairs by time and takes a second truth as a
correction, and two finished files have no such order. So the truths are simply held in memory, by a 64-bit
hash of their ids, at about 40 bytes a row. A config's `join` over one file uses `joining` instead.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from monitor.config.schema import Config, JoinSettings
from monitor.core.batch import NO_SEGMENT, Batch, LabelValue
from monitor.core.columns import Coded, run_starts
from monitor.core.errors import InputError
from monitor.core.labels import loose_form
from monitor.core.matching import has_truth
from monitor.core.model_settings import ANY_MODEL, ModelSettings
from monitor.core.text import counted, listed, quoted
from monitor.sources.guessing import column_form, is_usual_name, usual_side
from monitor.sources.tables.events import EventFile
from monitor.sources.tables.files import ReadOptions


class TruthFile:
    def __init__(self, file: EventFile) -> None:
        self.file = file
        self._keys = np.zeros(0, np.uint64)  # Ascending.
        self._first_id = ""

    @staticmethod
    def open_both(
        predictions: Path, truths: Path, options: ReadOptions, config: Config | None, stack: ExitStack
    ) -> tuple[EventFile, "TruthFile"]:
        """`--only` applies wherever its column is, and `--count` and `--each` to the predictions."""
        plain = replace(options, only={})
        first = EventFile(predictions, plain, stack, config, ["prediction"])
        second = EventFile(truths, replace(plain, count=None, each=None, scores=()), stack, config, ["truth"])
        if second.fields.truth is None:
            raise second.mapping.no_column("truth")
        if not options.truth and usual_side(str(second.fields.truth)) == "prediction":
            raise InputError(
                f"{second.name} holds predictions; name the predictions first, and the truths second"
            )
        for name, values in options.only.items():
            for file in [each for each in (first, second) if each.mapping.has(name)] or [first]:
                file.fields.only[file.mapping.present(name, "only")] = list(values)
        if not options.id:
            _choose_id(first, second)
        first.join = second.join = JoinSettings()
        return first, TruthFile(second)

    def pairing(self, reading: ModelSettings, predictions: EventFile) -> Callable[[Batch], Batch]:
        """Gives a batch of predictions its truths, and the segments that only this file has."""
        own = [name for name in reading.segments if not predictions.mapping.has(name)]
        self._load(reading.model_copy(update={"segments": own}))
        self._predictions_name, self._unmatched, self._example = predictions.name, 0, ""
        default = reading.default_truth
        self._default = tuple(default) if isinstance(default, list) else default
        self._uses = np.zeros(len(self._keys), np.int32)
        return self._pair

    def notes(self) -> Iterator[str]:
        yield from self.file.notes
        first, second, unused = self._predictions_name, self.file.name, int((self._uses == 0).sum())
        matched = counted(int(self._uses.sum()), "row")
        yield f"Joined by {quoted(str(self.file.fields.id))}: {matched} matched."
        if self._unmatched:
            fate = "not scored" if self._default is None else "given the `default_truth`"
            predictions = counted(self._unmatched, "prediction")
            yield f"Unmatched, and so {fate}: {predictions} with no truth in {second}."
        if unused:
            yield f"Unmatched, and so not scored: {counted(unused, 'truth')} with no prediction in {first}."
        if repeated := int((self._uses > 1).sum()):
            yield f"In {first}, several rows share an id ({counted(repeated, 'id')}); each row is scored."

    def no_match(self) -> InputError:
        return InputError(
            f"no id of {self._predictions_name}, such as {quoted(self._example)}, has a truth in "
            f"{self.file.name}, whose first id is {quoted(self._first_id)}; is --id the right column?"
        )

    def _load(self, reading: ModelSettings) -> None:
        keys: list[NDArray[np.uint64]] = []
        batches = []
        for batch in self._batches(reading):
            assert batch.id is not None
            self._first_id = self._first_id if keys else batch.id[0]
            keys.append(_hashed(batch))
            batches.append([column.compact() for column in (batch.truth, *batch.segments.values())])
        if not keys:
            raise InputError(f"{self.file.name} has no row with a truth")
        order = np.argsort(all_keys := np.concatenate(keys))
        truth, *segments = (Coded.concatenate(parts)[order] for parts in zip(*batches, strict=True))
        all_keys = all_keys[order]
        meaning = truth.map(
            lambda value: loose_form(value) if isinstance(value, str) else frozenset(value or ())
        )
        clashes = (np.diff(all_keys) == 0) & (np.diff(meaning.compact().codes) != 0)
        if clashes.any():
            raise self._two_truths(reading, all_keys[clashes.argmax()])
        firsts = run_starts(all_keys)
        self._keys, self._truth = all_keys[firsts], truth[firsts]
        self._segments = {
            name: column[firsts] for name, column in zip(reading.segments, segments, strict=True)
        }

    def _batches(self, reading: ModelSettings) -> Iterator[Batch]:
        fields = self.file.fields.model_copy(update={"time": None})
        with closing(self.file.in_order(fields, {ANY_MODEL: reading})) as parts:
            for decoded in parts:
                if decoded.rejects:
                    parts.close()
                    raise self.file.explain(decoded.rejects[0])
                if len(batch := decoded.batch[decoded.batch.truth.lookup(has_truth, np.bool_)]):
                    yield batch

    def _two_truths(self, reading: ModelSettings, key: int) -> InputError:
        rows = Batch.concatenate([batch[_hashed(batch) == key] for batch in self._batches(reading)])
        assert rows.id is not None
        truths = listed(list(dict.fromkeys(map(str, rows.truth.to_list()))), quoted)
        return InputError(
            f"{self.file.name}: the id {quoted(rows.id[0])} has the truths {truths}; keep one of its rows"
        )

    def _pair(self, batch: Batch) -> Batch:
        keys = _hashed(batch)
        order, rows = np.argsort(keys), np.empty(len(keys), np.int64)
        # Searching in ascending order keeps the processor's cache warm.
        rows[order] = np.minimum(self._keys.searchsorted(keys[order]), len(self._keys) - 1)
        is_matched = self._keys[rows] == keys
        np.add.at(self._uses, rows[is_matched], np.int32(1))
        self._unmatched += int((~is_matched).sum())
        assert batch.id is not None
        self._example = self._example or next(iter(batch.id), "")

        def joined(column: Coded[Any], unmatched: LabelValue) -> Coded[Any]:
            codes = Coded.of_integers(np.where(is_matched, column.codes[rows], -1))
            return codes.map(lambda code: column.values[code] if code >= 0 else unmatched)

        segments = {name: joined(column, NO_SEGMENT) for name, column in self._segments.items()}
        return replace(
            batch, truth=joined(self._truth, self._default), segments={**batch.segments, **segments}
        )


def _choose_id(first: EventFile, second: EventFile) -> None:
    """The configured id, or else the one column of both files that is named like an id."""
    files = first, second
    if all(
        any(usual_side(name) == side for name in file.table.columns)
        for file, side in zip(files, ("truth", "prediction"), strict=True)
    ):
        raise InputError(
            f"{first.name} and {second.name} each hold both sides; to read them as one, name their folder "
            "or a pattern in quotes; to compare them, use `compare`; to join them, give --id"
        )
    if all(file.fields.id and file.mapping.has(file.fields.id) for file in files):
        return
    forms = set(map(column_form, second.mapping.columns))
    shared = [
        name for name in first.mapping.columns if column_form(name) in forms and is_usual_name("id", name)
    ]
    if len(shared) != 1:
        raise InputError(f"give --id the column by which {first.name} and {second.name} are to be joined")
    for file in files:
        file.fields = file.fields.model_copy(update={"id": file.mapping.required(shared[0], "id")})


def _hashed(batch: Batch) -> NDArray[np.uint64]:
    assert batch.id is not None
    ids = map(str.strip, batch.id)  # As the cells of a CSV file are.
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(batch))
