"""Numbered lines from a pipe, a finished file or a followed one. `read` gives None rather than wait."""

import gzip
import logging
import os
import zlib
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from select import select
from typing import Any, Protocol

import numpy as np

from monitor.core.columns import Ints
from monitor.core.errors import InputError
from monitor.sources.bodies import Bodies, take
from monitor.sources.messages import MAX_MESSAGE_BYTES
from monitor.sources.tables.files import is_gzipped

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2 * 2**20
_LONGEST_LINE = MAX_MESSAGE_BYTES + 1  # Enough for the decoder to see that it is too large.
_SEAL_BYTES = 2**20  # Where one class is common, different files share long runs of identical lines.

Lines = tuple[Sequence[Any], Ints]  # The lines that are not blank, and their numbers from 1.


@dataclass(slots=True)
class Splitter:
    """Cuts a stream of bytes into lines, in bounded memory however long a line is."""

    lines: int = 0  # Whole lines so far.
    offset: int = 0  # Where they end. A restart reads on from here, so a line half written is not lost.
    _partial: bytes = b""
    _partial_length: int = 0

    def split(self, chunk: bytes) -> Lines:
        whole = chunk.rfind(b"\n") + 1
        if not whole:
            self._partial_length += len(chunk)
            self._partial = (self._partial + chunk)[:_LONGEST_LINE]
            return self._numbered(b"")
        text = self._partial + memoryview(chunk)[:whole]
        self.offset += self._partial_length + whole
        self._partial, self._partial_length = chunk[whole:][:_LONGEST_LINE], len(chunk) - whole
        return self._numbered(text)

    def flush(self) -> Lines:
        """The last line of a stream that ends without a newline."""
        text = self._partial and self._partial + b"\n"
        self.offset += self._partial_length
        self._partial, self._partial_length = b"", 0
        return self._numbered(text)

    def _numbered(self, text: bytes) -> Lines:
        """Every line of the text ends in a newline."""
        octets = np.frombuffer(text if self.lines else text.removeprefix(BOM_UTF8), np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        starts = np.append(0, ends + 1)[:-1]
        lines = Bodies(octets, starts, ends - starts)
        numbers = np.arange(self.lines + 1, self.lines + 1 + len(lines))
        self.lines += len(lines)
        has_text = octets[starts] > ord(" ")
        if has_text.all():
            return lines, numbers
        doubtful = np.flatnonzero(~has_text)
        has_text[doubtful] = [bool(line and line.strip()) for line in take(lines, doubtful)]
        return Bodies(octets, starts[has_text], lines.sizes[has_text]), numbers[has_text]


class LineReader(Protocol):
    problem: str | None
    finished: bool
    has_more: bool  # The last read did not get to the end of what was there.

    def read(self) -> Lines | None: ...
    def dump(self) -> dict[str, int]: ...
    def close(self) -> None: ...


class Pipe:
    """Standard input or a named pipe. It cannot be read twice, so it has no position."""

    problem: str | None = None

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.finished = self.has_more = False
        self._splitter = Splitter()

    def read(self) -> Lines | None:
        chunks = bytearray()
        while not self.finished and len(chunks) < _CHUNK_BYTES and select([self.descriptor], [], [], 0)[0]:
            chunk = os.read(self.descriptor, _CHUNK_BYTES)
            self.finished = not chunk
            chunks += chunk
        self.has_more = len(chunks) >= _CHUNK_BYTES
        if self.finished:
            return self._splitter.split(bytes(chunks) + b"\n")
        return self._splitter.split(bytes(chunks)) if chunks else None

    def dump(self) -> dict[str, int]:
        return {}

    def close(self) -> None:
        os.close(self.descriptor)


class FinishedFile:
    """A position is sealed by a checksum of the bytes before it, so it is never applied to other content."""

    problem: str | None = None

    def __init__(self, path: Path, saved: Mapping[str, Any] | None = None) -> None:
        self.finished = self.has_more = False
        self._path = path
        self._file = open_bytes(path)
        self._splitter = Splitter()
        self._before = b""  # The last bytes of whole lines.
        self._after = b""  # The last bytes of the line that is not whole yet.
        self.is_resumed = bool(saved and self._resume(saved))

    def read(self) -> Lines | None:
        lines = self.read_whole_lines()
        self.has_more = lines is not None
        if lines is not None:
            return lines
        self.finished = True
        self._before, self._after = _tail(self._before, self._after), b""
        return self._splitter.flush()

    def read_whole_lines(self) -> Lines | None:
        chunk = self._read(_CHUNK_BYTES)
        self.has_more = len(chunk) == _CHUNK_BYTES
        if not chunk:
            return None
        if whole := chunk.rfind(b"\n") + 1:
            self._before, self._after = _tail(self._before, self._after, memoryview(chunk)[:whole]), b""
        self._after = _tail(self._after, chunk[whole:])
        return self._splitter.split(chunk)

    @property
    def descriptor(self) -> int:
        return self._file.fileno()

    @property
    def inode(self) -> int:
        return os.fstat(self.descriptor).st_ino

    def is_rewritten(self) -> bool:
        """Whether the bytes that were read last have changed, as they do when a file is truncated."""
        if isinstance(self._file, gzip.GzipFile):
            return False
        last = self._after or self._before
        return os.pread(self._file.fileno(), len(last), self._file.tell() - len(last)) != last

    def dump(self) -> dict[str, int]:
        position = {"offset": self._splitter.offset, "lines": self._splitter.lines}
        return {**position, "seal": zlib.crc32(self._before), "inode": self.inode}

    def close(self) -> None:
        self._file.close()

    def _resume(self, saved: Mapping[str, Any]) -> bool:
        before = self._read(min(saved["offset"], _SEAL_BYTES), start=max(0, saved["offset"] - _SEAL_BYTES))
        if zlib.crc32(before) != saved["seal"]:
            self._file.seek(0)
            return False
        self._before, self._splitter = before, Splitter(saved["lines"], saved["offset"])
        return True

    def _read(self, size: int, start: int | None = None) -> bytes:
        try:
            if start is not None:
                self._file.seek(start)
            return self._file.read(size)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {self._path} after line {self._splitter.lines}: {error}") from None


class FollowedFile:
    """Follows a path as `tail -F` does, from its first line. A rotated file is read to its end."""

    finished = has_more = False

    def __init__(self, path: Path, saved: Mapping[str, Any] | None = None) -> None:
        self.problem: str | None = None
        self._path = path
        self._file = _reopened(path, saved) if saved else None
        self._is_leaving = False

    def read(self) -> Lines | None:
        try:
            return self._read()
        except OSError as error:
            self.problem = f"cannot read {self._path}: {error.strerror}"
            self.has_more = False
            return None

    def dump(self) -> dict[str, int]:
        return self._file.dump() if self._file else {}

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._is_leaving = None, False

    def _read(self) -> Lines | None:
        if self._file and self._file.is_rewritten():
            # With copy-and-truncate rotation, the lines that were not read yet are in the copy.
            position = self._file.dump()
            self.close()
            self._file = _reopened(self._path, position)
        self._file = self._file or FinishedFile(self._path)
        self.problem, self.has_more = None, True
        if self._is_leaving:
            lines = self._file.read()
            if self._file.finished:
                log.info("%s was rotated; reading the new file", self._path)
                self.close()
            return lines
        lines = self._file.read_whole_lines()
        if not self._file.has_more:
            # Until the writer has moved to the new file, it may still add to the old one.
            try:
                newest = self._path.stat()
            except OSError:
                if lines is None:
                    raise
            else:
                self.has_more = self._is_leaving = newest.st_ino != self._file.inode and newest.st_size > 0
        return lines


def _tail(*parts: bytes | memoryview) -> bytes:
    """As many of their last bytes as a seal covers."""
    return b"".join(parts if len(parts[-1]) < _SEAL_BYTES else [parts[-1][-_SEAL_BYTES:]])[-_SEAL_BYTES:]


def open_bytes(path: Path) -> BufferedIOBase:
    """Decompressed, if it is gzipped."""
    with path.open("rb") as file:
        return gzip.GzipFile(path) if is_gzipped(file) else path.open("rb")


def _reopened(path: Path, position: Mapping[str, Any]) -> FinishedFile | None:
    """The file that a position is in, which rotation may have renamed or copied."""
    with suppress(OSError):
        rotated = [
            other
            for other in path.parent.iterdir()
            if other.name.startswith(path.stem) and other.suffix != ".gz" and other.is_file()
        ]
        same_file = [other for other in rotated if other.stat().st_ino == position["inode"]]
        for candidate in same_file + (sorted(rotated) if position["offset"] else []):
            file = FinishedFile(candidate, position)
            if file.is_resumed:
                return file
            file.close()
    log.warning("%s was replaced or truncated, so it is read from its first line", path)
    return None
