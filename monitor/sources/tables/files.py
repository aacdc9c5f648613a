"""Opens a file, a pipe or the parts of a folder, gzipped or not, as bytes that can be read more than once."""

import codecs
import glob
import gzip
import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from monitor.core.errors import ConfigError, InputError

_CHUNK = 2**20
_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in with `zstdcat FILE |` and name - as the file",
    b"\xfd7zXZ": "compressed with xz; pipe it in with `xzcat FILE |` and name - as the file",
    b"BZh91AY": "compressed with bzip2; pipe it in with `bzcat FILE |` and name - as the file",
}
_UNFINISHED_NAME = re.compile(r"^[._]|(\.(tmp|part|partial|crdownload|_COPYING_)|~)$")
DATA_NAME = re.compile(r"\.(csv|tsv|jsonl?|ndjson|parquet|pq)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """What the user has said about how a file is to be read. All of it is optional."""

    # Columns, each by name, by path, or by position from 1.
    truth: str | None = None
    prediction: str | None = None
    scores: Sequence[str] = ()  # In place of `prediction`: one column for each label.
    count: str | None = None
    weight: str | None = None
    id: str | None = None
    each: str | None = None
    time: str | None = None
    time_format: str | None = None  # As for `strptime`.
    has_scores: bool = False  # The predictions are scores.
    by_row: bool = False  # Times are ignored.
    only: Mapping[str, Sequence[str]] = field(default_factory=dict)  # The values to keep, by column.

    encoding: str = "utf-8"
    delimiter: str | None = None
    header: bool | None = None
    quotes: bool = True
    missing: Sequence[str] = ()  # Spellings that stand for a blank.


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else os.fsencode(path).decode(errors="replace")


def matching_files(path: Path) -> list[Path] | None:
    """What is in a folder, or matches a pattern. None for a path that is neither.

    Hidden files and folders, markers such as `_SUCCESS`, and what writers name as unfinished are left out.
    """
    # A folder may have brackets in its name.
    base = next(each for each in (path, *path.parents) if each.exists() or not glob.has_magic(str(each)))
    if base == path and not path.is_dir():
        return None
    os.scandir(base).close()  # A pattern hides a folder that is missing or forbidden.
    check_plain_folder(base)
    found = base.glob("**/*" if base == path else str(path.relative_to(base)))
    return [file for file in found if not any(map(_UNFINISHED_NAME.search, file.relative_to(base).parts))]


def parts_of(path: Path) -> list[Path] | None:
    """The files with data among `matching_files`. Hive gives its parts no suffix."""
    try:
        found = None if str(path) == "-" else matching_files(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {name_of(path)}: {getattr(error, 'strerror', error)}") from None
    if found is None:
        return None
    parts = sorted(each for each in found if each.is_file() and each.stat().st_size)
    if not parts:
        raise InputError(f"there is no file with data in {name_of(path)}")
    return (path.is_dir() and [each for each in parts if DATA_NAME.search(each.name)]) or parts


def check_plain_folder(path: Path) -> None:
    if (path / "_delta_log").exists() or any(path.glob("metadata/*.metadata.json")):
        raise InputError(
            f"{name_of(path)} is a Delta or Iceberg table, whose files may hold deleted rows; export it first"
        )


def is_gzipped(file: IO[bytes]) -> bool:
    """By its content, whatever its name."""
    return os.pread(file.fileno(), len(_GZIP), 0) == _GZIP


class InputFile:
    """One reader at a time: they share a file position."""

    def __init__(self, path: Path, encoding: str, stack: ExitStack) -> None:
        self.name = name_of(path)
        self.encoding = _checked(encoding)
        self._stack = stack
        with self._explaining_errors():
            given = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            self._file = given if given.seekable() and not given.tell() else self._copy_of(given)
            self._is_gzipped = is_gzipped(self._file)
            magic = self._bytes().read(8)
            self.is_parquet = magic.startswith(_PARQUET)
            if self.is_parquet and self._is_gzipped:
                self._file, self._is_gzipped = self._copy_of(self._bytes()), False
        for start, kind in _UNREADABLE.items():
            if magic.startswith(start):
                raise InputError(f"{self.name} is {kind}")

    @property
    def descriptor_path(self) -> str:
        """A name for the open file, so that the user's own is never taken for a glob or a URL."""
        return f"/dev/fd/{self._file.fileno()}"

    @property
    def is_plain_utf8(self) -> bool:
        """Whether DuckDB can read it in place, and so on all cores."""
        return not self._is_gzipped and self.encoding == "utf-8-sig"

    def is_larger_than(self, size: int) -> bool:
        """In bytes, once unzipped."""
        with self._explaining_errors():
            content = self._bytes()
            content.seek(size)
            return bool(content.read(1))

    def has_carriage_returns(self) -> bool:
        return any(b"\r" in chunk for chunk in iter(partial(self._bytes().read, _CHUNK), b""))

    def text(self, skip_lines: int = 0) -> Iterator[bytes]:
        """Chunks of UTF-8 with Unix line ends."""
        with self.reader() as reader:
            for _ in range(skip_lines):
                reader.readline()
            while chunk := reader.read(_CHUNK):
                yield chunk.encode(errors="surrogateescape")

    @contextmanager
    def reader(self) -> Iterator[IO[str]]:
        """Undecodable bytes stay, as surrogates, for the parser to name their line."""
        reader = io.TextIOWrapper(self._bytes(), self.encoding, errors="surrogateescape")
        try:
            with self._explaining_errors():
                yield reader
        finally:
            if not reader.closed:
                reader.detach()

    @contextmanager
    def text_path(self, skip_lines: int = 0) -> Iterator[str]:
        """The name of a pipe that `text` is written to."""
        reading, writing = os.pipe()

        def convert() -> None:
            with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
                pipe.writelines(self.text(skip_lines))

        with ThreadPoolExecutor(1) as thread:
            converting = thread.submit(convert)
            try:
                yield f"/dev/fd/{reading}"
            finally:
                os.close(reading)
            converting.result()

    def wrong_encoding(self, place: str) -> InputError:
        return wrong_encoding(f"{self.name}: {place}", self.encoding)

    def _bytes(self) -> IO[bytes]:
        self._file.seek(0)
        return gzip.open(self._file) if self._is_gzipped else self._file  # type: ignore[return-value]

    def _copy_of(self, stream: IO[bytes]) -> IO[bytes]:
        copy = self._stack.enter_context(TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy, _CHUNK)
        copy.flush()
        return copy

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self.wrong_encoding("it") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is a damaged or incomplete gzip file: {error}") from None
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None


def wrong_encoding(place: str, encoding: str) -> InputError:
    return InputError(
        f"{place} is not {encoding.removesuffix('-sig').upper()} text; "
        "name the file's encoding with --encoding, such as cp1252, utf-16, gb18030 or shift_jis"
    )


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise ConfigError(f'--encoding "{encoding}" is not known; try cp1252, utf-16 or gb18030') from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name == "utf-8" else name
