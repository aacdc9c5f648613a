"""Reads the files that patterns and folders hold, in order of name, and each line or row of them once.

A position has a checksum of the bytes before it, its `seal`. So a file that has grown, or been renamed, moved
or copied over itself, goes on from where it was, and one with other content is read from its start.
"""

import glob
import gzip
import logging
import os
import re
import sys
import time
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from stat import S_ISREG
from typing import Any

from xxhash import xxh3_64

from monitor.config.schema import Config
from monitor.core.columns import Coded
from monitor.core.errors import InputError
from monitor.sources.lines import FinishedFile, open_bytes
from monitor.sources.messages import Messages
from monitor.sources.tables.files import DATA_NAME, matching_files

log = logging.getLogger(__name__)

MAX_FILES = 100_000
_MAX_MISSING_FILES = 10_000  # A file that is away for a while, as on a lost mount, must not count again.
_SCAN_EVERY_S = 1.0
_SCAN_SHARE = 0.05  # The largest share of the time that scanning may take.
# A file may be half written. It is taken as complete once it has not changed for this long.
_SETTLED_S = 1.0
_SETTLED_WITHOUT_NEWLINE_S = 10.0
_LONGEST_WRITING_S = 600.0

_TABLE_NAME = re.compile(r"\.(csv|tsv|parquet|pq)(\.gz)?$", re.IGNORECASE)
_BINARY_NAME = re.compile(r"\.(gz|parquet|pq)$", re.IGNORECASE)

Positions = dict[str, Mapping[str, Any]]  # By absolute path.


def identity(path: Path) -> str:
    """The same however the path is spelled, so that a restart from another folder counts nothing twice."""
    absolute = os.path.abspath(path)  # noqa: PTH100  A followed link may point elsewhere after each rotation.
    return os.fsencode(absolute).decode(errors="backslashreplace")


def is_pattern(path: Path) -> bool:
    return path.is_dir() or (glob.has_magic(str(path)) and not path.exists())


def is_table(path: Path) -> bool:
    """CSV, Parquet, or one JSON array."""
    if path.suffix.lower() == ".json":
        with suppress(OSError), path.open("rb") as file:
            return file.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    return bool(_TABLE_NAME.search(path.name))


class Folders:
    def __init__(
        self,
        config: Config,
        paths: Sequence[Path],
        saved: Positions,
        *,
        follow: bool,
        excluded: Collection[str],
    ) -> None:
        """Without `follow`, only the files that are there now are read, and errors are raised.

        `excluded` has the identities of the files that `FileSource` reads itself.
        """
        self._config, self._paths, self._follow, self._excluded = config, paths, follow, excluded
        self.closed = saved  # The positions of all files but the open one.
        self.changes = 0  # How often `closed` has changed.
        self._file: _OpenFile | None = None
        self._queue: deque[Path] = deque()
        self._present: dict[str, tuple[Path, os.stat_result]] = {}  # By identity.
        self._writing_since_s: dict[str, float] = {}
        self._failures: dict[str, tuple[int, str]] = {}  # With the file's time of change.
        self._scan_problem: str | None = None
        self._started_s = self._scan_due_s = time.monotonic()
        self._scan(is_first=True)
        self._open_next()

    @property
    def reading(self) -> str | None:
        return self._file.topic if self._file else None

    @property
    def topics(self) -> list[str]:
        return [*map(str, self._paths), *([self._file.topic] if self._file else ())]

    @property
    def has_unopened(self) -> bool:
        """Just after a start, files that may be incomplete count too, since they may hold a backlog."""
        is_starting = time.monotonic() - self._started_s < 2 * _SETTLED_WITHOUT_NEWLINE_S
        return bool(self._queue or (is_starting and self._writing_since_s))

    @property
    def finished(self) -> bool:
        return not (self._file or (self._follow and self._paths))

    @property
    def problem(self) -> str | None:
        return self._scan_problem or next((problem for _, problem in self._failures.values()), None)

    def read(self) -> Messages | None:
        if self._follow and not self._file and time.monotonic() >= self._scan_due_s:
            self._scan()
            self._open_next()
        if not (file := self._file):
            return None
        messages = None
        try:
            messages = file.read()
        except InputError as error:
            self._fail(file.path, error)
        if messages is None:
            self._next_file()
        return messages

    def reconfigure(self, config: Config) -> None:
        """A table is read by the mapping, so the open one and those that failed are opened again."""
        self._config, self._failures = config, {}
        if self._file:
            self._queue.appendleft(self._file.path)
            self._next_file()

    def dump(self) -> Positions:
        """Of the open file."""
        return {identity(self._file.path): self._file.dump()} if self._file else {}

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _next_file(self) -> None:
        self.closed.update(self.dump())
        self.changes += 1
        self.close()
        self._open_next()

    def _scan(self, *, is_first: bool = False) -> None:
        began_s, self._scan_problem = time.monotonic(), None
        self._present = {}
        for path in self._paths:
            try:
                self._present |= self._list(path)
            except InputError as error:
                if not self._follow:
                    raise
                self._scan_problem = str(error)
        self._follow_moves(is_first=is_first)
        for name in [name for name in self.closed if name not in self._present][:-_MAX_MISSING_FILES]:
            del self.closed[name]
        self._failures = {
            name: failure
            for name, failure in self._failures.items()
            if name in self._present and self._present[name][1].st_ctime_ns == failure[0]
        }
        writing_since_s, self._writing_since_s = self._writing_since_s, {}
        for name, (path, stat) in self._present.items():
            position = self.closed.get(name, {})
            if name in self._failures or (position.get("is_done") and position["version"] == _version(stat)):
                continue
            if self._is_ready(path, stat):
                self._queue.append(path)
                continue
            since_s = self._writing_since_s[name] = writing_since_s.get(name, began_s)
            if began_s - since_s > _LONGEST_WRITING_S:
                self._scan_problem = f"{path} keeps changing, and only plain JSON Lines are read as they grow"
        self._scan_due_s = began_s + max(_SCAN_EVERY_S, (time.monotonic() - began_s) / _SCAN_SHARE)

    def _follow_moves(self, *, is_first: bool) -> None:
        """Gives a moved file the position of its old path. The checksum is verified when it is opened."""
        inodes = {name: stat.st_ino for name, (_, stat) in self._present.items()}
        vacated = {
            name: position
            for name, position in self.closed.items()
            if position and inodes.get(name) != position["inode"] and name not in self._excluded
        }
        by_inode = {position["inode"]: name for name, position in vacated.items()}
        missing = {
            (Path(name).name, each["offset"]): each for name, each in vacated.items() if name not in inodes
        }
        moved = {}
        for name, (path, stat) in self._present.items():
            if name in self.closed and name not in vacated:
                continue
            if old := by_inode.get(stat.st_ino):
                moved[name] = self.closed.pop(old, vacated[old])
            elif name not in self.closed and (plain := self.closed.get(name.removesuffix(".gz"))):
                moved[name] = {**plain, "inode": stat.st_ino}  # It has been compressed.
            elif is_first and name not in self.closed and (path.name, stat.st_size) in missing:
                moved[name] = missing[path.name, stat.st_size]  # As when the folder is mounted elsewhere.
        self.closed.update(moved)
        self.changes += len(moved)

    def _list(self, path: Path) -> dict[str, tuple[Path, os.stat_result]]:
        found = {}
        try:
            for file in sorted(_matches(path)):
                with suppress(FileNotFoundError):  # It has just been moved.
                    if S_ISREG((stat := file.stat()).st_mode) and stat.st_size:
                        found[identity(file)] = file, stat
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        except ValueError as error:
            raise InputError(f"{path} is not a pattern: {error}") from None
        if len(found) > MAX_FILES:
            raise InputError(f"{path} holds over {MAX_FILES:,} files; move the old ones away")
        if not found and not self._follow:
            raise InputError(f"there is no file with data in {path}; --follow waits for one")
        return {name: each for name, each in found.items() if name not in self._excluded}

    def _is_ready(self, path: Path, stat: os.stat_result) -> bool:
        return _can_grow(path) or self._is_whole(path, stat)

    def _is_whole(self, path: Path, stat: os.stat_result) -> bool:
        still_s = time.time() - stat.st_ctime
        if not self._follow or still_s >= _SETTLED_WITHOUT_NEWLINE_S:
            return True
        with suppress(OSError), path.open("rb") as file:
            is_ended = os.pread(file.fileno(), 1, stat.st_size - 1) in (b"\n", b"\r")
            return still_s >= _SETTLED_S and (is_ended or bool(_BINARY_NAME.search(path.name)))
        return False

    def _open_next(self) -> None:
        while self._queue and not self._file:
            path = self._queue.popleft()
            try:
                if self._is_ready(path, stat := path.stat()):
                    self._file = self._open(path, stat)
            except FileNotFoundError:
                log.info("%s was moved or removed before it could be read", path)
            except OSError as error:
                self._fail(path, InputError(f"cannot read {path}: {error.strerror}"))
            except InputError as error:
                self._fail(path, error)

    def _open(self, path: Path, stat: os.stat_result) -> "_OpenFile":
        saved = self.closed.get(identity(path))
        if is_table(path):
            file: _OpenFile = _OpenTable(path, stat, saved, self._config)
        else:
            file = _OpenLines(path, stat, saved, is_whole=self._is_whole(path, stat))
        if saved and not file.is_resumed:
            log.info("%s has new content, so all of it is counted", path)
        return file

    def _fail(self, path: Path, error: InputError) -> None:
        if not self._follow:
            raise error
        self._failures[identity(path)] = self._present[identity(path)][1].st_ctime_ns, str(error)


def _matches(path: Path) -> list[Path]:
    """Of a folder, only the files that are named as data."""
    if (found := matching_files(path)) is None:
        path.stat()  # Raises if it is missing.
        return [path]
    return [file for file in found if DATA_NAME.search(file.name)] if path.is_dir() else found


def _can_grow(path: Path) -> bool:
    return not (is_table(path) or _BINARY_NAME.search(path.name))


def _version(stat: os.stat_result) -> list[int]:
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns]


class _OpenFile(ABC):
    is_resumed: bool

    def __init__(self, path: Path, stat: os.stat_result) -> None:
        self.path, self._stat = path, stat
        self.topic = os.fsencode(path).decode(errors="backslashreplace")
        self._is_done = False

    @abstractmethod
    def read(self) -> Messages | None:
        """None at its end."""

    def dump(self) -> dict[str, Any]:
        """A file that is done is not opened again until its version changes."""
        return {"version": _version(self._stat), "is_done": self._is_done}

    @abstractmethod
    def close(self) -> None: ...


class _OpenLines(_OpenFile):
    def __init__(
        self, path: Path, stat: os.stat_result, saved: Mapping[str, Any] | None, *, is_whole: bool
    ) -> None:
        """Unless it `is_whole`, a last line without a newline is left for later."""
        super().__init__(path, stat)
        self._file, self._is_whole = FinishedFile(path, saved), is_whole
        self.is_resumed = self._file.is_resumed

    def read(self) -> Messages | None:
        lines = self._file.read_whole_lines()
        if lines is None and self._is_whole and not self._is_done:
            self._is_done = True
            if _version(os.fstat(self._file.descriptor)) == _version(self._stat):
                lines = self._file.read()
        return Messages.of_lines(self.topic, *lines) if lines else None

    def dump(self) -> dict[str, Any]:
        return self._file.dump() | super().dump()

    def close(self) -> None:
        self._file.close()


class _OpenTable(_OpenFile):
    def __init__(
        self, path: Path, stat: os.stat_result, saved: Mapping[str, Any] | None, config: Config
    ) -> None:
        from monitor.sources.tables.events import table_messages  # Slow to import.
        from monitor.sources.tables.formats import partition_values

        super().__init__(path, stat)
        self._size, self._seal = _checksum(path)
        self.is_resumed = bool(saved and saved["seal"] == _checksum(path, saved["offset"])[1])
        self._last_row: int = saved["lines"] if saved and self.is_resumed else 0
        self._from_folders = partition_values(path)  # As in `version=2/part-0.parquet`.
        self._chunks = table_messages(path, self.topic, config)

    def read(self) -> Messages | None:
        for messages in self._chunks:
            if len(messages) and (last_row := int(messages.offsets[-1])) > self._last_row:
                first = int(messages.offsets.searchsorted(self._last_row, side="right"))
                self._last_row = last_row
                return self._with_folder_values(messages[first:])
        self._is_done = True
        return None

    def dump(self) -> dict[str, Any]:
        position = {"offset": self._size, "lines": self._last_row, "seal": self._seal}
        return {**position, "inode": self._stat.st_ino, **super().dump()}

    def close(self) -> None:
        self._chunks.close()

    def _with_folder_values(self, rows: Messages) -> Messages:
        more = {key: Coded.constant(value, len(rows)) for key, value in self._from_folders.items()}
        return rows if rows.columns is None else replace(rows, columns={**more, **rows.columns})


def _checksum(path: Path, limit: int = sys.maxsize) -> tuple[int, int]:
    """Of the content up to `limit`, once it is decompressed. Also gives how long that is."""
    digest = xxh3_64()
    try:
        with open_bytes(path) as file:
            while chunk := file.read(min(2**20, limit - file.tell())):
                digest.update(chunk)
            return file.tell(), digest.intdigest()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged or incomplete gzip file: {error}") from None
