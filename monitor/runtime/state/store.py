"""Durable state. A transaction is always open, and only `save` commits it.

So the positions, the counts, the join and the rejects on disk are always those of one moment, and whatever
a crash loses is read again from that moment's positions.
"""

import sqlite3
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import zstandard
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from monitor.core.errors import StateError
from monitor.core.health import StateHealth
from monitor.runtime.state import migration
from monitor.runtime.state.database import (
    FILE_NAME,
    FORMAT,
    Blobs,
    Damage,
    explained,
    format_of,
    open_for_writing,
)
from monitor.runtime.state.rejects import UnsavedRejects
from monitor.sources.decoded import Reject

_ARRAY = 1  # The MessagePack extension type of a reference to an array.
_WHOLE_DOCUMENT_BYTES = 2**13  # Up to here it is not cut, since it fits one page anyway.
_CHUNK_BYTES = 2**9  # On average.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing.
_COMPRESSED_BYTES = range(
    2**9, 2**18
)  # Larger arrays seldom change, except in a backlog, where time is short.
_SPARE_BYTES, _SPARE_SHARE = 2**17, 1 / 16  # Unused rows may take up the larger of these.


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
        self.rollbacks = 0
        self.before_save: Callable[[], None] | None = None  # Where the join writes what it holds in memory.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """What was not saved is lost, as in a crash."""
        with self._resources, suppress(sqlite3.Error):  # On a full disk the log stays, which is as good.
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


class Document:
    """Nested plain values as one MessagePack document, of which a save writes only what has changed.

    - Each array has a row of its own. Arrays never change once dumped, so one is known by its identity.
    - A long document is cut into chunks, which are known by their content. Row 0 then lists their numbers.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._root = Blobs(connection, "document")
        self._chunks = _ReusedRows(self._root)
        self._arrays = _ReusedRows(Blobs(connection, "arrays"))

    def read(self) -> Any:
        """None if nothing was ever committed."""
        arrays = self._arrays.read(_decode_array, key=id)
        chunks = self._chunks.read(bytes, key=bytes)
        if not self._root.numbers():
            return None
        data = next(self._root.get([0]))
        try:
            if isinstance(numbers := msgpack.decode(data), list):
                data = b"".join(map(chunks.__getitem__, numbers))
            return msgpack.decode(data, ext_hook=lambda _, reference: arrays[int.from_bytes(reference)])
        except KeyError:
            raise Damage("a row of the document or of its arrays is missing") from None

    def commit(self, value: Mapping[str, Any]) -> None:
        """Writes the value and commits the open transaction."""
        arrays: dict[Hashable, _Row] = {}
        chunks: dict[Hashable, _Row] = {}

        def refer(item: Any) -> Any:
            if isinstance(item, np.generic):
                return item.item()
            return msgpack.Ext(_ARRAY, self._arrays.number_for(id(item), item, arrays).to_bytes(8))

        data = msgpack.encode(value, enc_hook=refer)
        if len(data) > _WHOLE_DOCUMENT_BYTES:
            data = msgpack.encode([self._chunks.number_for(each, each, chunks) for each in _cut(data)])
        self._root.put([(0, data)])
        self._arrays.write(arrays, _encode_array)
        self._chunks.write(chunks, bytes)
        self._connection.commit()
        self._arrays.committed(arrays)
        self._chunks.committed(chunks)


class _Row(NamedTuple):
    number: int
    value: Any  # Held, so that no other array can take its identity.


class _ReusedRows:
    """Rows, numbered from 1, that stay as they are for as long as each save refers to them.

    Unused ones are deleted many at a time. SQLite writes whole pages, and each would otherwise cost one.
    """

    def __init__(self, table: Blobs) -> None:
        self._table = table
        self._unused = [number for number in table.numbers() if number]
        self._numbers = count(max(self._unused, default=0) + 1)
        self._saved: dict[Hashable, _Row] = {}
        self._spare_bytes = 0  # That may be written before the next deletion.
        self._next = self._unused, self._spare_bytes

    def read(self, decode: Callable[[bytes], Any], key: Callable[[Any], Hashable]) -> dict[int, Any]:
        values = {number: decode(data) for number, data in self._table if number}
        self._saved = {key(value): _Row(number, value) for number, value in values.items()}
        self._unused = list(values.keys() - {row.number for row in self._saved.values()})
        return values

    def number_for(self, key: Hashable, value: Any, wanted: dict[Hashable, _Row]) -> int:
        """Also adds the row to `wanted`."""
        row = wanted[key] = self._saved.get(key) or wanted.get(key) or _Row(next(self._numbers), value)
        return row.number

    def write(self, wanted: dict[Hashable, _Row], encode: Callable[[Any], bytes]) -> None:
        unused = self._unused + [self._saved[key].number for key in self._saved.keys() - wanted.keys()]
        spare_bytes = self._spare_bytes
        if spare_bytes <= 0:
            self._table.delete(unused)
            used_bytes = sum(getattr(row.value, "nbytes", _CHUNK_BYTES) for row in wanted.values())
            unused, spare_bytes = [], max(_SPARE_BYTES, int(_SPARE_SHARE * used_bytes))
        for number, value in sorted(map(wanted.__getitem__, wanted.keys() - self._saved.keys())):
            data = encode(value)
            self._table.put([(number, data)])
            spare_bytes -= len(data)
        self._next = unused, spare_bytes

    def committed(self, wanted: dict[Hashable, _Row]) -> None:
        self._saved, (self._unused, self._spare_bytes) = wanted, self._next


def _cut(data: bytes) -> Iterator[bytes]:
    """Content-defined chunking: a cut depends only on the 8 bytes after it, so an edit moves no other cut."""
    words = np.ndarray(len(data) - 7, np.uint64, data, strides=1)
    start = 0
    for end in np.flatnonzero(words * _MIXER < 2**64 // _CHUNK_BYTES).tolist():
        if end - start >= _CHUNK_BYTES // 4:
            yield data[start:end]
            start = end
    yield data[start:]


class _SavedArray(Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    content: bytes
    is_compressed: bool = False


def _encode_array(array: NDArray[Any]) -> bytes:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise TypeError(f"state holds plain values and arrays of numbers, not {array!r}")
    is_compressed = array.nbytes in _COMPRESSED_BYTES
    content = zstandard.compress(array.tobytes(), level=1) if is_compressed else array.tobytes()
    return msgpack.encode(_SavedArray(array.dtype.str, array.shape, content, is_compressed))


def _decode_array(data: bytes) -> NDArray[Any]:
    saved = msgpack.decode(data, type=_SavedArray)
    content = zstandard.decompress(saved.content) if saved.is_compressed else saved.content
    return np.frombuffer(bytearray(content), saved.dtype).reshape(saved.shape)
