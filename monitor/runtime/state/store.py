"""Durable state. A transaction is always open, and only `save` commits it.

So the positions, the counts, the join and the rejects on disk are always those of one moment, and whatever
a crash loses is read again from that moment's positions.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from monitor.core.errors import StateError
from monitor.core.health import StateHealth
from monitor.runtime.state import migration
from monitor.runtime.state.database import FILE_NAME, FORMAT, Blobs, explained, format_of, open_for_writing
from monitor.runtime.state.document import Document
from monitor.runtime.state.rejects import UnsavedRejects
from monitor.sources.decoded import Reject


class Store:
    def __init__(self, folder: Path | None, *, durable: bool = False) -> None:
        """Without a folder the store is temporary, for a join that keeps no state.

        A `durable` save waits for the disk. That is for messages that cannot be read again after a power cut.
        """
        self.folder = folder
        with explained("open", folder), ExitStack() as stack:
            self._connection = stack.enter_context(open_for_writing(folder))
            if durable:
                self._connection.execute("PRAGMA synchronous = FULL")
            self._document = Document(self._connection)
            self._resources = stack.pop_all()
        self._rejects = UnsavedRejects()
        self._saved_ms: int | None = None
        self._problem: str | None = None
        self._has_saved = False
        self.rollbacks = 0  # By this a join sees that its writes were undone.
        self.before_save: Callable[[], None] | None = None  # Where the join writes what it holds in memory.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """What was not saved is lost, as in a crash."""
        # On a full disk the checkpoint fails, and the next start reads the write-ahead log instead.
        with self._resources, suppress(sqlite3.Error):
            self._connection.rollback()
            if self._has_saved and not self._problem:
                self._connection.execute("PRAGMA busy_timeout = 0")
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def load(self) -> dict[str, Any] | None:
        """Goes back to the last save, and gives its state. A `Join` is made after this, not before."""
        self._roll_back()
        self._rejects = UnsavedRejects()
        self.before_save = None
        with self.access("read"):
            saved, saved_format = self._document.read(), format_of(self._connection)
            if saved_format == 1:
                migration.join_from_format_1(self.blobs("join_summary"), self.blobs("join_blocks"))
        if saved is None:
            return None
        self._saved_ms = saved["saved_ms"]
        return migration.from_format_1(saved["state"]) if saved_format == 1 else dict(saved["state"])

    def save(self, state: Mapping[str, Any], now_ms: int) -> None:
        """Commits the state, with the join's changes and the rejects since the last save, or nothing."""
        with self.access("save"):
            if self.before_save:
                self.before_save()
            self._rejects.write(self._connection)
            if format_of(self._connection) != FORMAT:
                if not self._connection.in_transaction:  # Python begins one for rows, but not for a pragma.
                    self._connection.execute("BEGIN")
                self._connection.execute(f"PRAGMA user_version = {FORMAT}")
            self._document.commit({"saved_ms": now_ms, "state": dict(state)})
        self._rejects = UnsavedRejects()
        self._saved_ms, self._problem, self._has_saved = now_ms, None, True

    def keep_rejects(self, rejects: Sequence[Reject], now_ms: int) -> None:
        self._rejects.add(rejects, now_ms)

    def health(self) -> StateHealth:
        files = self.folder.glob(f"{FILE_NAME}*") if self.folder else ()
        return StateHealth(sum(file.stat().st_size for file in files), self._saved_ms, self._problem)

    def blobs(self, table: str) -> Blobs:
        """To be used within `access`."""
        return Blobs(self._connection, table)

    @contextmanager
    def access(self, action: str) -> Iterator[None]:
        """A failure within undoes everything since the last save, and raises `StateError`."""
        try:
            with explained(action, self.folder):
                yield
        except StateError as error:
            self._problem = str(error)
            self._roll_back()
            raise

    def _roll_back(self) -> None:
        self.rollbacks += 1
        with explained("restore", self.folder):
            self._connection.rollback()
