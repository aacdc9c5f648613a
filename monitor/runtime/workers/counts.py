"""Folds events into per-second counts, written as ordinary events under the default field mapping.

Events are merged only if they differ in nothing that a window or the detector can see.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, repeat
from typing import Any

import numpy as np
from msgspec.json import encode

from monitor.config.fields import HEADER, KEY, Steps, is_in_body, parse_path
from monitor.config.schema import Config
from monitor.core.batch import DEFAULT_MODEL, DEFAULT_VERSION, MAX_EVENT_COUNT, Batch, LabelValue
from monitor.core.columns import Coded, Ints
from monitor.core.errors import ConfigError
from monitor.core.labels import fingerprint, loose_form
from monitor.core.matching import Matcher
from monitor.core.model_settings import ANY_MODEL
from monitor.core.window import SLOTS, Window
from monitor.sources.decoder import LABEL_DELAY
from monitor.sources.messages import Messages

_FIELDS = ("truth", "prediction", "model", "version", "event_count", "confidence", LABEL_DELAY)
_LONG_BYTES = 2**16  # A message that the broker refused for its size would stop its partition for good.


def fold(events: Batch, windows_s: Iterable[int]) -> Batch:
    """One row for each second and each combination of values, in order of time."""
    rows = replace(events, time_ms=_rounded(events.time_ms, windows_s)).folded()
    # A count that is too large for one message is spread over several, and a count of 0 gets none.
    messages = -(-rows.weight // MAX_EVENT_COUNT)
    row = np.repeat(np.arange(len(rows)), messages)
    earlier = np.arange(len(row)) - (np.cumsum(messages) - messages)[row]
    weight = np.minimum(rows.weight[row] - earlier * MAX_EVENT_COUNT, MAX_EVENT_COUNT)
    return replace(rows[row], weight=weight)


def _rounded(time_ms: Ints, windows_s: Iterable[int]) -> Ints:
    """Down to the second, but never into an earlier slot: those of a `90s` window begin within seconds."""
    rounded_ms = time_ms // 1000 * 1000
    for window in (Window(length_s) for length_s in windows_s if length_s % SLOTS):
        rounded_ms = np.maximum(rounded_ms, window.start_ms(window.slot_of(time_ms)))
    return rounded_ms


class CountsWriter:
    def __init__(self, config: Config, topic: str) -> None:
        self._topic = topic
        self._steps = {path: parse_path(path) for path in config.segment_fields if is_in_body(path)}
        self._matcher = cache(lambda model: config.models[model].matcher())
        self._models = config.models
        self._windows_s = list(config.windows_s.values())
        _check_disjoint([*((name, (name,)) for name in _FIELDS), *self._steps.items()])

    def messages(self, events: Batch) -> Messages:
        rows = fold(events, self._windows_s)
        values = self._bodies(rows)
        for row in np.flatnonzero(np.fromiter(map(len, values), np.int64) > _LONG_BYTES).tolist():
            (values[row],) = self._bodies(self._shortened(rows[row : row + 1]))
        outside: dict[str, list[bytes | None]] = {
            path: list(column.map(str.encode).to_list())
            for path, column in rows.segments.items()
            if path not in self._steps
        }
        keys = outside.pop(KEY, None)
        headers = {path.removeprefix(HEADER): column for path, column in outside.items()}
        partitions, offsets = np.zeros(len(rows), np.int64), np.arange(len(rows))
        return Messages(self._topic, list(values), partitions, offsets, rows.time_ms, keys, headers)

    def _bodies(self, rows: Batch) -> list[bytes]:
        """Each distinct value is encoded once, and a body is those pieces joined."""
        pieces = [
            rows.truth.map(lambda truth: b'{"truth":%b' % encode(truth)),
            rows.prediction.map(partial(_json_member, "prediction", ...)),
            rows.model.map(partial(_json_member, "model", DEFAULT_MODEL)),
            rows.version.map(partial(_json_member, "version", DEFAULT_VERSION)),
            Coded.of(rows.weight.tolist()).map(partial(_json_member, "event_count", ...)),
        ]
        if rows.confidence is not None:
            confidences = Coded.of(np.nan_to_num(rows.confidence, nan=-1).round(6).tolist())
            pieces.append(confidences.map(partial(_json_member, "confidence", -1)))
        if self._steps:
            names = zip(*(rows.segments[path].to_list() for path in self._steps), strict=True)
            pieces.append(Coded.of(list(names)).map(self._segments))
        return list(map(b"".join, zip(*(piece.to_list() for piece in pieces), repeat(b"}"), strict=False)))

    def _segments(self, names: Sequence[str]) -> bytes:
        tree = None
        for steps, name in zip(self._steps.values(), names, strict=True):
            tree = _with_leaf(tree, steps, name)
        return b"," + encode(tree)[1:-1]

    def _shortened(self, row: Batch) -> Batch:
        (model,) = row.model.to_list()
        shorten = partial(_equivalent_set, self._matcher(model if model in self._models else ANY_MODEL))
        truth, prediction = (side.compact().map(shorten) for side in (row.truth, row.prediction))
        return replace(row, truth=truth, prediction=prediction)


def _json_member(name: str, default: object, value: object) -> bytes:
    return b"" if value == default else b',"%b":%b' % (name.encode(), encode(value))


def _with_leaf(tree: Any, steps: Steps, name: str) -> Any:
    """The tree, with a name at the end of these steps.

    >>> _with_leaf({"a": 1}, ("tags", 1, "lang"), "fr")
    {'a': 1, 'tags': [None, {'lang': 'fr'}]}
    """
    if not steps:
        return name
    step = steps[0]
    if isinstance(step, str):
        tree = dict(tree or {})
        tree.setdefault(step)
    else:
        tree = (tree or []) + [None] * (step + 1 - len(tree or ()))
    tree[step] = _with_leaf(tree[step], steps[1:], name)
    return tree


def _equivalent_set(matcher: Matcher, value: LabelValue) -> LabelValue:
    """A set that scores the same: its declared labels, and one stand-in for all that is undeclared."""
    if not isinstance(value, tuple):  # The decoder has shortened a single label already.
        return value
    side, names = matcher.side(Coded.constant(value, 1)), matcher.labels.names
    labels = [names[index] for index in np.unique(side.labels).tolist() if index < len(names)]
    if undeclared := sorted(set(map(loose_form, matcher.undeclared(value)))):
        labels.append(f"{undeclared[0][:50]}... {fingerprint(undeclared)}")
    return None if side.is_blank[0] else tuple(labels)


def _check_disjoint(paths: Iterable[tuple[str, Steps]]) -> None:
    for (first, ours), (second, theirs) in combinations(paths, 2):
        fork = next(((a, b) for a, b in zip(ours, theirs, strict=False) if a != b), None)
        if fork is None or type(fork[0]) is not type(fork[1]):
            raise ConfigError(
                f'a count cannot hold the segment "{second}" beside "{first}", as they overlap; '
                "workers need segments with paths of their own"
            )
