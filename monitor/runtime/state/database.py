"""The SQLite file: its format, who may open it, and what its failures mean to the user."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import zip_longest
from pathlib import Path
from zlib import crc32

from monitor.core.errors import StateError

FILE_NAME = "state.db"
# Raise it whenever an older release would misread what is saved, and keep reading the older formats.
FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"rcll")

_BLOB_COLUMNS = "number INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL"
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE document ({_BLOB_COLUMNS});
CREATE TABLE arrays ({_BLOB_COLUMNS});
CREATE TABLE join_summary ({_BLOB_COLUMNS});
CREATE TABLE join_blocks ({_BLOB_COLUMNS});
CREATE TABLE join_liveness ({_BLOB_COLUMNS});
CREATE TABLE rejects (
    number INTEGER PRIMARY KEY, read_ms INTEGER, reason TEXT, detail TEXT,
    topic TEXT, "partition" INTEGER, "offset" INTEGER, size_bytes INTEGER, start BLOB
);
"""
# If a table on the left has rows and the one on its right has none, rows were lost.
_NEEDS = {
    "arrays": "document",
    "join_summary": "document",
    "join_blocks": "join_summary",
    "join_liveness": "join_summary",
}
# A power cut may lose the last commits under NORMAL. Their positions go with them, so they are read again.
_SETTINGS = f"""
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = OFF;
PRAGMA cache_size = -{16 * 2**10};
PRAGMA journal_size_limit = {32 * 2**20};
"""
_AMONG = "WHERE number IN (SELECT value FROM json_each(?))"  # As one parameter, since SQLite limits them.


class Damage(Exception):
    """SQLite reads the file, but its content is not what was written."""


@contextmanager
def explained(action: str, folder: Path | None) -> Iterator[None]:
    """Turns a failure of the disk or the file into a `StateError`."""
    place = f"the state in {folder}" if folder else "the temporary state"
    try:
        yield
    except OSError as error:
        raise StateError(f"cannot {action} {place}: {error.strerror}; choose a folder with --state") from None
    except (Damage, sqlite3.DatabaseError) as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise StateError(
                f"{place} is damaged ({error}) and was left untouched; "
                "restore a backup, or move the folder away to start afresh"
            ) from None
        raise StateError(f"cannot {action} {place}: {error}") from None


@contextmanager
def open_for_writing(folder: Path | None) -> Iterator[sqlite3.Connection]:
    """Without a folder it is a temporary database, which the system deletes however the process ends."""
    with ExitStack() as stack:
        if folder is None:
            connection = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))
            connection.executescript(_SCHEMA)
        else:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(_locked(folder))
            if not (folder / FILE_NAME).exists():
                _create(folder / FILE_NAME)
            # SQLite checkpoints when the last connection closes, unless that one is read-only. So this one
            # closes last, and damaged state stays exactly as it was found.
            _check_whole(stack.enter_context(_open_read_only(folder)))
            connection = sqlite3.connect(folder / FILE_NAME, check_same_thread=False)
            stack.callback(connection.close)
        connection.executescript(_SETTINGS)
        yield connection


@contextmanager
def open_for_reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Sees one save, the last, and does not hinder a running monitor."""
    with explained("read", folder):
        if not (folder / FILE_NAME).exists():
            raise StateError(f"there is no state in {folder}; give the same source or --state as to `run`")
        with _open_read_only(folder) as connection:
            connection.execute("BEGIN")
            yield connection


def format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


@contextmanager
def _open_read_only(folder: Path) -> Iterator[sqlite3.Connection]:
    address = f"{(folder / FILE_NAME).absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise Damage(f"{FILE_NAME} is empty or belongs to another program")
        if (found := format_of(connection)) > FORMAT:
            raise StateError(
                f"the state in {folder} is from a newer release (format {found}; this one reads up to "
                f"{FORMAT}) and was left untouched; upgrade, or choose another folder with --state"
            )
        yield connection


def _check_whole(connection: sqlite3.Connection) -> None:
    (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise Damage(verdict.splitlines()[-1])
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_schema")}
    if missing := {"document", "rejects", *_NEEDS} - tables:
        raise Damage(f"the table {min(missing)} is missing")
    filled = {
        name for name in ("document", *_NEEDS) if connection.execute(f"SELECT 1 FROM {name}").fetchone()
    }
    if empty := {_NEEDS[name] for name in filled & _NEEDS.keys()} - filled:
        raise Damage(f"the table {min(empty)} is empty")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when the process ends, so none is ever stale."""
    with open(folder / "lock", "ab", opener=_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(
                f"another recall-monitor is using the state in {folder}; "
                "stop it, or give this one a folder of its own with --state DIR"
            ) from None
        yield


def _create(path: Path) -> None:
    """Made under another name, so that a crash leaves no half-made file to be taken for a damaged one."""
    draft = path.with_suffix(".new")
    os.close(_private(str(draft), os.O_CREAT | os.O_WRONLY | os.O_TRUNC))
    with closing(sqlite3.connect(draft)) as connection:
        connection.executescript(f"PRAGMA journal_mode = OFF; {_SCHEMA} PRAGMA journal_mode = WAL;")
    draft.rename(path)


def _private(path: str, flags: int) -> int:
    """Rejected messages may hold personal data. SQLite gives its side files the same mode."""
    return os.open(path, flags, 0o600)


class Blobs:
    """A table of numbered byte strings. Each has a checksum, since SQLite checks only its own structure.

    Changes join the connection's open transaction.
    """

    def __init__(self, connection: sqlite3.Connection, table: str) -> None:
        self._connection = connection
        self._table = table

    def put(self, blobs: Iterable[tuple[int, bytes]]) -> None:
        rows = ((number, crc32(data), data) for number, data in blobs)
        self._connection.executemany(f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?, ?)", rows)

    def get(self, numbers: Sequence[int]) -> Iterator[bytes]:
        """`numbers` ascend, and must all be there. Rows are read one at a time, since each may be large."""
        rows = self._select(f"{_AMONG} ORDER BY number", json.dumps(list(numbers)))
        for wanted, row in zip_longest(numbers, rows):
            if row is None or row[0] != wanted:
                raise Damage(f"a row of {self._table} is missing")
            yield row[1]

    def delete(self, numbers: Collection[int]) -> None:
        self._connection.execute(f"DELETE FROM {self._table} {_AMONG}", [json.dumps(list(numbers))])

    def numbers(self) -> list[int]:
        return [
            number
            for (number,) in self._connection.execute(f"SELECT number FROM {self._table} ORDER BY number")
        ]

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return self._select("ORDER BY number")

    def _select(self, clause: str, *parameters: str) -> Iterator[tuple[int, bytes]]:
        query = f"SELECT number, checksum, CAST(data AS BLOB) FROM {self._table} {clause}"
        for number, checksum, data in self._connection.execute(query, parameters):
            if crc32(data) != checksum:
                raise Damage(f"row {number} of {self._table} fails its checksum")
            yield number, data
