"""What a source is, and what it hands over before anything is decoded."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from monitor.core.columns import Coded, Ints, run_starts
from monitor.sources.bodies import take

if TYPE_CHECKING:
    from monitor.config.schema import Config
    from monitor.sources.decoded import Decoded

NO_TIME = -1
MAX_MESSAGE_BYTES = 4 * 2**20

# A topic and a partition number. A file is a topic, named by its path, with one partition.
Partition = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Messages:
    """Messages of one topic, as columns. Each partition's messages are together and in order."""

    topic: str
    values: Sequence[bytes | None]  # None is a tombstone. `Bodies` are the cheapest to parse.
    partitions: Ints
    offsets: Ints
    times_ms: Ints  # Record times, or `NO_TIME`.
    # Keys and headers cost time, so a source fills in only those that it was asked for.
    keys: list[bytes | None] | None = None
    headers: Mapping[str, list[bytes | None]] = field(default_factory=dict)
    unit: str = "offset"  # What `offsets` count: `offset`, `line` or `row`.
    # The partitions that were behind when these were read, with the records still unread (0 if not known).
    backlog: Mapping[int, int] = field(default_factory=dict)

    # A table's rows have no bodies to parse. Their `values` are empty, and their cells are here, by path.
    columns: Mapping[str, Coded[Any]] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | slice) -> "Messages":
        def chosen(column: Sequence[bytes | None]) -> Any:
            return column[rows] if isinstance(rows, slice) else take(column, rows)

        return replace(
            self,
            values=chosen(self.values),
            partitions=self.partitions[rows],
            offsets=self.offsets[rows],
            times_ms=self.times_ms[rows],
            keys=self.keys and chosen(self.keys),
            headers={name: chosen(column) for name, column in self.headers.items()},
            columns=self.columns and {path: column[rows] for path, column in self.columns.items()},
        )

    @staticmethod
    def of_lines(topic: str, values: Sequence[bytes | None], numbers: Ints, unit: str = "line") -> "Messages":
        zeros = np.zeros(len(values), np.int64)
        return Messages(topic, values, zeros, numbers, zeros + NO_TIME, unit=unit)

    @property
    def has_record_times(self) -> bool:
        return self.unit == "offset"

    @property
    def origins(self) -> list[Partition]:
        return [(self.topic, number) for number in self.partitions[run_starts(self.partitions)].tolist()]


@dataclass(frozen=True, slots=True)
class PartitionStatus:
    caught_up: bool  # All that could be read at the last look has been handed over.
    lag_records: int | None = None  # None when it is not known, as while the broker is down.
    held_up: str | None = None  # Why there may be records that cannot be read yet, like an open transaction.

    @property
    def is_complete(self) -> bool:
        return self.caught_up and not self.held_up


@dataclass(frozen=True, slots=True)
class SourceStatus:
    problem: str | None = None  # Why the source cannot be read, in a sentence. None while it is up.
    partitions: Mapping[Partition, PartitionStatus] = field(default_factory=dict)
    lost_records: Mapping[str, int] = field(default_factory=dict)  # Never handed over, by reason.
    finished: bool = False  # Nothing more will ever come.
    # A limit on the watermark, from input that is not among `partitions`: workers' topics, or unopened files.
    upstream_ms: int | None = None
    awaits_commit: bool = False  # A client waits for messages since the last `dump` to be saved.

    @property
    def up(self) -> bool:
        return self.problem is None

    @property
    def caught_up(self) -> bool:
        return self.up and all(partition.caught_up for partition in self.partitions.values())

    def blocked(self, problem: str | None) -> "SourceStatus":
        """As seen by a reader that cannot use what it was handed."""
        behind = {partition: replace(each, caught_up=False) for partition, each in self.partitions.items()}
        return replace(self, problem=problem, partitions=behind, finished=False, awaits_commit=False)


class Source(Protocol):
    """Used from one thread. A source mends itself: trouble shows in `status`, and is not raised."""

    live: bool = True  # False for finished files, which are played on their own clock instead of the wall's.

    def poll(self, timeout_s: float) -> list[Messages]:
        """The next messages, a bounded amount in all. Waits up to `timeout_s` if there are none."""

    def on_decoded(self, topic: str, decoded: "Decoded") -> None:
        """Called with what became of the messages of the last poll."""
        return

    def status(self) -> SourceStatus:
        """As of the messages handed over so far. Does no I/O."""

    def hold(self, partitions: Collection[Partition]) -> None:
        """Pauses these partitions, which are far ahead of the others, and resumes all the rest."""
        return

    def reconfigure(self, config: "Config") -> None:
        """Takes new settings, in which `source` is the same."""
        return

    def dump(self) -> dict[str, Any]:
        """The positions after the last poll, as plain values. A new source given them continues exactly."""
        return {}

    def commit(self, positions: Mapping[str, Any]) -> None:
        """Called once every message before these positions, which `dump` gave, has been saved."""
        return

    def close(self) -> None:
        return
