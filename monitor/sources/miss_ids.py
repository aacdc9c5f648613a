"""The ids of missed events, for an incident to show where there is no join.

Only a few misses are ever shown, so their messages are parsed again, and no other id is read.
"""

import numpy as np
from numpy.typing import NDArray

from monitor.core.batch import MAX_ID_LENGTH, Batch
from monitor.core.columns import Bools, Coded, Ints, last_of_each
from monitor.sources.messages import Messages
from monitor.sources.parsing import MessageParser
from monitor.sources.values import MISSING, read_ids

_IDS_A_SECOND = 20  # Of one class's misses.


class MissIds:
    def __init__(self, path: str) -> None:
        self._path, self._parser = path, MessageParser([path], unique=[path])

    def read(self, messages: Messages, batch: Batch, accepted: Bools) -> NDArray[np.object_] | None:
        """The batch has a row for each message. An id that is not read is None."""
        rows = _latest_misses(batch, accepted)
        if not len(rows):
            return None
        column = self._parser.parse(messages[rows], screened=True)[0][self._path]
        if all(value is MISSING for value in column.values):
            return None
        found = read_ids(column)
        if max(map(len, found)) > MAX_ID_LENGTH:
            found = [each[:MAX_ID_LENGTH] for each in found]
        ids = np.empty(len(batch), np.object_)
        ids[rows] = np.fromiter(found, np.object_, len(found))
        return ids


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
