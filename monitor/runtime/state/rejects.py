"""The latest rejected messages, kept by reason so that a flood of one kind cannot push out a rare one."""

import sqlite3
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monitor.core.text import printable
from monitor.runtime.state.database import open_for_reading
from monitor.sources.decoded import Reject
from monitor.sources.places import describe_place

KEPT_PER_REASON = 100
KEPT_BYTES = 4096
_DETAIL_CHARACTERS = 500


class KeptReject(NamedTuple):
    read_ms: int
    reason: str
    detail: str
    topic: str
    partition: int | None  # None in a file, where the offset is the number of a line or a row.
    offset: int
    size_bytes: int | None  # Of the whole message. None, like `start`, if it had no value.
    start: bytes | None

    @property
    def place(self) -> str:
        in_file = "row" if self.topic.lower().endswith(".parquet") else "line"
        unit = in_file if self.partition is None else "offset"
        return describe_place(self.topic, self.partition or 0, self.offset, unit)


class UnsavedRejects:
    def __init__(self) -> None:
        self._by_reason: defaultdict[str, deque[KeptReject]] = defaultdict(
            lambda: deque(maxlen=KEPT_PER_REASON)
        )

    def add(self, rejects: Sequence[Reject], now_ms: int) -> None:
        by_reason = defaultdict(list)
        for reject in rejects:
            by_reason[reject.reason].append(reject)
        for reason, alike in by_reason.items():
            latest = alike[-KEPT_PER_REASON:]
            self._by_reason[reason].extend(_shortened(reject, now_ms) for reject in latest)

    def write(self, connection: sqlite3.Connection) -> None:
        for reason, kept in self._by_reason.items():
            connection.executemany("INSERT INTO rejects VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", kept)
            connection.execute(
                "DELETE FROM rejects WHERE number IN "
                "(SELECT number FROM rejects WHERE reason = ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
                [reason, KEPT_PER_REASON],
            )


def read_rejects(folder: Path) -> list[KeptReject]:
    """Oldest first. Works while a monitor is running on the folder."""
    with open_for_reading(folder) as connection:
        rows = connection.execute('SELECT * FROM rejects ORDER BY read_ms, topic, "partition", "offset"')
        return [KeptReject(*row[1:]) for row in rows]


def _shortened(reject: Reject, now_ms: int) -> KeptReject:
    reason, detail, topic, partition, offset, value, unit = reject
    size_bytes, start = (None, None) if value is None else (len(value), value[:KEPT_BYTES])
    place = topic, int(partition) if unit == "offset" else None, int(offset)
    return KeptReject(now_ms, reason, printable(detail[:_DETAIL_CHARACTERS]), *place, size_bytes, start)
