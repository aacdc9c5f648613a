"""The ids of missed events, for an incident to show where there is no join.

Only a few misses are ever shown. So each keeps its message, and its id is parsed when it is asked for.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from monitor.config.fields import is_in_body, parse_path
from monitor.core.batch import MAX_ID_LENGTH, Batch, UnreadId
from monitor.core.columns import Bools, Coded, Ints, last_of_each
from monitor.sources.bodies import take
from monitor.sources.messages import Messages
from monitor.sources.parsing import BodyParser, escaped_text, key_or_header
from monitor.sources.values import read_id

_IDS_A_SECOND = 20  # Of one class's misses.
# Past either of these, a poll's ids are parsed at once, so that its messages take no memory.
_KEPT_BYTES_AN_EVENT = 256
_LARGEST_KEPT_BYTES = 16_384


class MissIds:
    def __init__(self, path: str) -> None:
        self._path = path

    def read(self, messages: Messages, batch: Batch, accepted: Bools) -> NDArray[np.object_] | None:
        """The batch has a row for each message. The id of any event but a chosen miss is None."""
        raw = messages.values if is_in_body(self._path) else key_or_header(messages, self._path)
        if not raw or not len(rows := _latest_misses(batch, accepted)):
            return None
        kept = [each or b"" for each in take(raw, rows)]
        found: Iterator[object] = map(UnreadId, kept, repeat(self._read))
        sizes = list(map(len, kept))
        if sum(sizes) > _KEPT_BYTES_AN_EVENT * len(batch) or max(sizes) > _LARGEST_KEPT_BYTES:
            found = map(self._read, kept)
        ids = np.empty(len(batch), np.object_)
        ids[rows] = np.fromiter(found, np.object_, len(rows))
        return ids

    @cached_property
    def _read(self) -> Callable[[bytes], str]:
        """Not made before it is needed, since the name of a table's column need not be a valid path."""
        if not is_in_body(self._path):
            return lambda raw: escaped_text(raw)[:MAX_ID_LENGTH]
        steps = parse_path(self._path)
        parse = BodyParser([steps]).parse_one
        return lambda body: read_id(parse(body, steps))[:MAX_ID_LENGTH]


def _latest_misses(batch: Batch, accepted: Bools) -> Ints:
    """The rows of each class's last few misses in each second."""
    labels = Coded.of([None, *batch.truth.values, *batch.prediction.values])  # So code 0 is no truth.
    truth = labels.codes[1:].take(batch.truth.codes)
    prediction = labels.codes[1 + len(batch.truth.values) :].take(batch.prediction.codes)
    rows: Ints = ((truth != prediction) & (truth != 0) & accepted).nonzero()[0]
    if not len(rows):
        return rows
    seconds = batch.time_ms.take(rows) // 1000
    groups = Coded.of_integers((seconds - seconds.min()) * len(labels.values) + truth.take(rows)).codes
    return rows[last_of_each(groups, _IDS_A_SECOND)] if np.bincount(groups).max() > _IDS_A_SECOND else rows
