"""Nested plain values and arrays as one MessagePack document, of which a save writes only what has changed.

- Each array has a row of its own. Arrays never change once dumped, so one is known by its identity.
- A long document is cut into chunks, which are known by their content. Row 0 then lists their numbers.
"""

import sqlite3
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray
from zstandard import ZstdCompressor, ZstdDecompressor

from monitor.runtime.state.database import Blobs, Damage

_ARRAY = 1  # The MessagePack extension type of a reference to an array.
_WHOLE_DOCUMENT_BYTES = 2**13  # Up to here it is not cut, since it fits one page anyway.
_CHUNK_BYTES = 2**9  # On average.
_FIBONACCI_HASH = np.uint64(0x9E3779B97F4A7C15)
# Larger arrays seldom change, except in a backlog, where time is short.
_COMPRESSED_BYTES = range(2**9, 2**18)
_UNUSED_BYTES, _UNUSED_SHARE = 2**17, 1 / 16  # Unused rows may take up the larger of these.


class Document:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._root = Blobs(connection, "document")
        self._chunks = _Rows(self._root, key=bytes, encode=bytes, decode=bytes)
        self._arrays = _Rows(
            Blobs(connection, "arrays"),
            key=id,
            encode=partial(_encode_array, ZstdCompressor(level=1)),
            decode=partial(_decode_array, ZstdDecompressor()),
        )

    def read(self) -> Any:
        """None if nothing was ever committed."""
        arrays, chunks = self._arrays.read(), self._chunks.read()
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
        arrays, chunks = _Update(self._arrays), _Update(self._chunks)

        def refer(item: Any) -> Any:
            if isinstance(item, np.generic):
                return item.item()
            return msgpack.Ext(_ARRAY, arrays.number_of(item).to_bytes(8))

        data = msgpack.encode(value, enc_hook=refer)
        if len(data) > _WHOLE_DOCUMENT_BYTES:
            data = msgpack.encode(list(map(chunks.number_of, _cut(data))))
        self._root.put([(0, data)])
        arrays.write()
        chunks.write()
        self._connection.commit()
        arrays.confirm()
        chunks.confirm()


class _Rows:
    """A table as of the last commit. A row, numbered from 1, stays for as long as each save refers to it."""

    def __init__(
        self,
        table: Blobs,
        key: Callable[[Any], Hashable],
        encode: Callable[[Any], bytes],
        decode: Callable[[bytes], Any],
    ) -> None:
        self.table, self.key, self.encode, self._decode = table, key, encode, decode
        # Each row's number and value, by key. Holding an array keeps any other from taking its identity.
        self.used: dict[Hashable, tuple[int, Any]] = {}
        self.unused = [number for number in table.numbers() if number]
        self.new_numbers = count(max(self.unused, default=0) + 1)
        self.bytes_until_deletion = 0

    def read(self) -> dict[int, Any]:
        values = {number: self._decode(data) for number, data in self.table if number}
        self.used = {self.key(value): (number, value) for number, value in values.items()}
        self.unused = list(values.keys() - {number for number, _ in self.used.values()})
        return values


class _Update:
    """One save's changes to `_Rows`, which learns of them only once they are committed."""

    def __init__(self, rows: _Rows) -> None:
        self._rows = rows
        self._used: dict[Hashable, tuple[int, Any]] = {}
        self._new: list[tuple[int, Any]] = []
        self._unused, self._bytes_until_deletion = rows.unused, rows.bytes_until_deletion

    def number_of(self, value: Any) -> int:
        key = self._rows.key(value)
        row = self._rows.used.get(key) or self._used.get(key)
        if not row:
            self._new.append(row := (next(self._rows.new_numbers), value))
        self._used[key] = row
        return row[0]

    def write(self) -> None:
        """Unused rows are deleted many at a time. SQLite writes whole pages, so each would cost one."""
        before = self._rows.used
        self._unused = self._unused + [before[key][0] for key in before.keys() - self._used.keys()]
        if self._bytes_until_deletion <= 0:
            self._rows.table.delete(self._unused)
            used_bytes = sum(getattr(value, "nbytes", _CHUNK_BYTES) for _, value in self._used.values())
            self._unused, self._bytes_until_deletion = [], max(_UNUSED_BYTES, int(_UNUSED_SHARE * used_bytes))
        self._rows.table.put(self._encoded())

    def confirm(self) -> None:
        rows = self._rows
        rows.used, rows.unused, rows.bytes_until_deletion = (
            self._used,
            self._unused,
            self._bytes_until_deletion,
        )

    def _encoded(self) -> Iterator[tuple[int, bytes]]:
        for number, value in self._new:
            data = self._rows.encode(value)
            self._bytes_until_deletion -= len(data)
            yield number, data


def _cut(data: bytes) -> Iterator[bytes]:
    """Content-defined chunking: a cut depends only on the 8 bytes after it, so an edit moves no other cut."""
    words = np.ndarray(len(data) - 7, np.uint64, data, strides=1)
    start = 0
    for end in np.flatnonzero(words * _FIBONACCI_HASH < 2**64 // _CHUNK_BYTES).tolist():
        if end - start >= _CHUNK_BYTES // 4:
            yield data[start:end]
            start = end
    yield data[start:]


class _SavedArray(Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    content: bytes
    is_compressed: bool = False


def _encode_array(compressor: ZstdCompressor, array: NDArray[Any]) -> bytes:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise TypeError(f"state holds plain values and arrays of numbers, not {array!r}")
    is_compressed = array.nbytes in _COMPRESSED_BYTES
    content = compressor.compress(array.tobytes()) if is_compressed else array.tobytes()
    return msgpack.encode(_SavedArray(array.dtype.str, array.shape, content, is_compressed))


def _decode_array(decompressor: ZstdDecompressor, data: bytes) -> NDArray[Any]:
    saved = msgpack.decode(data, type=_SavedArray)
    content = decompressor.decompress(saved.content) if saved.is_compressed else saved.content
    return np.frombuffer(bytearray(content), saved.dtype).reshape(saved.shape)
