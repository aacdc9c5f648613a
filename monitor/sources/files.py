"""Files and pipes as a source. Each is a topic with one partition, and each line or row a message.

JSON Lines that are named one by one stay open, and are read side by side. Tables, and whatever a pattern or
a folder holds, are read one after another by `folders.py`.
"""

import logging
import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from select import select
from typing import Any

import numpy as np
from msgspec import msgpack

from monitor.config.schema import STANDARD_INPUT, Config
from monitor.core.errors import InputError
from monitor.sources.folders import Folders, Positions, identity, is_pattern, is_table
from monitor.sources.lines import FinishedFile, FollowedFile, LineReader, Pipe
from monitor.sources.messages import Messages, Partition, PartitionStatus, Source, SourceStatus

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.2
_PACKED = "packed"  # The other keys of a dump are absolute paths.


class FileSource(Source):
    def __init__(self, config: Config, saved: Mapping[str, Any] | None = None) -> None:
        assert config.source and config.source.file  # noqa: PT018
        paths, follow = config.source.file.path, config.source.file.follow
        self.live = follow or any(map(_is_pipe, paths))
        # A file that is not read now keeps its position for when it is again.
        saved = dict(saved or {})
        packed: Positions = msgpack.decode(saved.pop(_PACKED).tobytes()) if _PACKED in saved else {}
        positions = packed | saved
        of_lines = [path for path in paths if _is_pipe(path) or not (is_pattern(path) or is_table(path))]
        self._readers = {
            str(path): _open(path, follow, _position(path, paths, positions)) for path in of_lines
        }
        others = [path for path in paths if path not in of_lines]
        self._folders = Folders(
            config, others, positions, follow=follow, excluded=set(map(identity, of_lines))
        )
        self._packed: tuple[int, Any] = -1, None
        self._behind = set(self._readers)
        self._held: set[str] = set()

    def poll(self, timeout_s: float) -> list[Messages]:
        polled = []
        for topic, reader in self._readers.items():
            if reader.finished or topic in self._held:
                continue
            lines = reader.read()
            if reader.has_more:
                self._behind.add(topic)
            else:
                self._behind.discard(topic)
            if lines and lines[0]:
                polled.append(Messages.of_lines(topic, *lines))
        if self._folders.reading not in self._held and (messages := self._folders.read()):
            polled.append(messages)
        if not polled and not self._unread - self._held:
            self._wait(timeout_s)
        return polled

    def status(self) -> SourceStatus:
        problems = [reader.problem for reader in self._readers.values()] + [self._folders.problem]
        topics, unread = [*self._readers, *self._folders.topics], self._unread
        return SourceStatus(
            problem=next(filter(None, problems), None),
            partitions={(topic, 0): PartitionStatus(topic not in unread) for topic in topics},
            finished=self._folders.finished and all(reader.finished for reader in self._readers.values()),
            upstream_ms=0 if self._folders.has_unopened else None,  # They may hold any times.
        )

    def hold(self, partitions: Collection[Partition]) -> None:
        self._held = {topic for topic, _ in partitions}

    def reconfigure(self, config: Config) -> None:
        self._folders.reconfigure(config)

    def dump(self) -> dict[str, Any]:
        """Closed files may be many, so they are one array, which a store writes only when it changes."""
        if self._packed[0] != self._folders.changes:
            self._packed = (
                self._folders.changes,
                np.frombuffer(msgpack.encode(self._folders.closed), np.uint8),
            )
        positions = {identity(Path(topic)): reader.dump() for topic, reader in self._readers.items()}
        return {_PACKED: self._packed[1], **positions, **self._folders.dump()}

    def close(self) -> None:
        self._folders.close()
        for reader in self._readers.values():
            reader.close()

    @property
    def _unread(self) -> set[str]:
        return self._behind | ({self._folders.reading} if self._folders.reading else set())

    def _wait(self, timeout_s: float) -> None:
        unfinished = [reader for reader in self._readers.values() if not reader.finished]
        pipes = [reader.descriptor for reader in unfinished if isinstance(reader, Pipe)]
        is_only_pipes = len(pipes) == len(unfinished) and self._folders.finished
        select(pipes, [], [], timeout_s if is_only_pipes else min(timeout_s, _POLL_INTERVAL_S))


def _position(path: Path, paths: Collection[Path], saved: Positions) -> Mapping[str, Any] | None:
    """A moved file gets the position saved under its base name, and its reader verifies the checksum."""
    others = sorted(saved.keys() - set(map(identity, paths)), reverse=True)
    return saved.get(
        identity(path), next((saved[old] for old in others if Path(old).name == path.name), None)
    )


def _is_pipe(path: Path) -> bool:
    return path == STANDARD_INPUT or path.is_fifo() or path.is_char_device()


def _open(path: Path, follow: bool, saved: Mapping[str, Any] | None) -> LineReader:
    try:
        if _is_pipe(path):
            return Pipe(os.dup(sys.stdin.fileno()) if path == STANDARD_INPUT else os.open(path, os.O_RDONLY))
        if follow and path.suffix.lower() != ".gz":
            return FollowedFile(path, saved)
        file = FinishedFile(path, saved)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if saved and not file.is_resumed:
        log.warning("%s is not the file that was read before, so all of it is counted", path)
    return file
