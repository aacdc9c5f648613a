"""One worker: joins the group, reads its partitions, and commits their counts twice a second.

It keeps nothing that Kafka does not. After any failure it drops what it has not committed, and reads it again
from the group's offsets. Its health counts only the messages whose transaction has committed.
"""

import logging
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from itertools import starmap
from threading import Event

from monitor.config.schema import Config
from monitor.core.batch import Batch
from monitor.core.errors import ConfigError
from monitor.core.health import Health
from monitor.engine.snapshot import Snapshot
from monitor.runtime.accounting import MessageCounts
from monitor.runtime.logs import HealthLog
from monitor.runtime.reader import Reader
from monitor.runtime.scorer import MAX_BATCH_SIZE, size_of
from monitor.runtime.service import wall_ms
from monitor.runtime.workers.clients import (
    Cluster,
    GroupMember,
    RequestFailed,
    TransactionalProducer,
    TryAgain,
)
from monitor.runtime.workers.counts import CountsWriter
from monitor.sources.kafka.client import by_topic
from monitor.sources.kafka.partitions import SavedOffset
from monitor.sources.kafka.upstream import progress_report
from monitor.sources.messages import Messages, Partition
from monitor.sources.opening import kafka_source

log = logging.getLogger(__name__)

_COMMIT_INTERVAL_S = 0.5
_IDLE_COMMIT_INTERVAL_S = 1.0  # `run` needs a progress report even when there is nothing to count.
_MAX_COMMIT_ROWS = 250_000
_ONE_POLL = 1  # A limit of one row ends the transaction after the first poll that gives any.
_OUTAGE_MS = 3_000
_RETRY_S = 1.0
_REJOIN_S = 0.1
_MAX_SILENT_RETRYING_MS = 60_000


class Worker:
    def __init__(self, config: Config, counts_topic: str, group: str, stop: Event) -> None:
        source = config.required_source()
        if config.join:
            raise ConfigError(
                "a worker cannot `join`: it keeps no state, and a truth may reach another worker than its "
                "prediction; use `run`, or the Flink job in deploy/flink"
            )
        if source.kafka is None or source.topics != source.kafka.topics:
            raise ConfigError("a worker reads from Kafka, not from a file; give --brokers and --topic")
        if counts_topic in source.topics:
            raise ConfigError(
                f'"{counts_topic}" cannot be both read and written; give another --counts-topic'
            )
        self._config, self._topics, self._counts_topic = config, source.topics, counts_topic
        self._stop = stop
        self._writer = CountsWriter(config, counts_topic)
        self._cluster = Cluster(
            source.kafka.model_copy(update={"topics": [*self._topics, counts_topic]}), stop
        )
        self._member = GroupMember(self._cluster, group, self._topics)
        self._producer = TransactionalProducer(self._cluster, self._member)
        self._max_rows = _MAX_COMMIT_ROWS
        self._began_ms = wall_ms()  # When it began to read for the present transaction.
        self._log = HealthLog()

        # As of the last commit.
        self._committed: set[SavedOffset] = set()
        self._counts = MessageCounts()
        self._lost: dict[str, int] = {}
        self.snapshot = Snapshot(wall_ms(), (), self._health_when_down(self._cluster.problem))

    def run(self) -> None:
        with closing(self._cluster):
            while not self._stop.is_set():
                try:
                    with closing(self._join_group()) as reader:
                        self._count_until_rebalance(reader)
                except RequestFailed as failure:
                    self._back_off(failure)
            self._producer.abort()
            self._member.leave()

    def _join_group(self) -> Reader:
        """A reader of this worker's partitions, for one generation of the group."""
        self._cluster.wait_for_metadata()
        self._producer.init_transactions()
        partitions = self._member.join()
        log.info("reading %s", _describe(partitions))
        positions = self._member.committed(partitions)
        self._committed = set(positions)
        source = kafka_source(self._config, wall_ms(), {"positions": positions, "lost": self._lost})
        source.confine(partitions)
        return Reader(self._config, source, self._counts.copy())

    def _count_until_rebalance(self, reader: Reader) -> None:
        while self._member.heartbeat() and not self._stop.is_set():
            last_ms, self._began_ms = self._began_ms, wall_ms()
            # The reader was not polled meanwhile, so it has not seen that the broker was away.
            if self._began_ms - last_ms > _OUTAGE_MS:
                reader.watermark.note_outage(last_ms)
            if self._producer.is_throttled:  # It waits here, because an open transaction would time out.
                self._publish_reader_health(reader, self._producer.problem)
                self._stop.wait(0.1)
                continue
            self._commit(reader, self._read(reader))
            self._publish_reader_health(reader, self._cluster.problem)

    def _read(self, reader: Reader) -> list[Batch]:
        """The events of one transaction."""
        began_s, rows, size = time.monotonic(), 0, 0
        batches: list[Batch] = []
        while rows < self._max_rows and size < MAX_BATCH_SIZE:
            left_s = began_s + (_COMMIT_INTERVAL_S if rows else _IDLE_COMMIT_INTERVAL_S) - time.monotonic()
            if left_s <= 0:
                break
            reader.poll(left_s)
            for batch in filter(len, (part.batch for part in reader.take(wall_ms()))):
                reader.counts.add_paired(batch)
                batches.append(batch)
                rows, size = rows + len(batch), size + int(size_of(batch).sum())
        return batches

    def _commit(self, reader: Reader, batches: list[Batch]) -> None:
        saved = reader.positions
        positions = {each for each in starmap(SavedOffset, saved["positions"]) if each.offset is not None}
        self._cluster.poll()
        if positions:
            moved = positions - self._committed
            counts = [self._writer.messages(Batch.concatenate(batches))] if batches else []
            # At least one offset always goes in, since that is how Kafka refuses an evicted worker's report.
            offsets = list(moved) or [min(positions)]
            report = self._report(reader, moved)
            try:
                self._producer.commit([*counts, report], offsets, can_shrink=self._max_rows > _ONE_POLL)
            except RequestFailed:
                self._max_rows = _ONE_POLL
                raise
        self._committed, self._counts, self._lost = positions, reader.counts.copy(), saved["lost"]
        self._max_rows = _ONE_POLL if self._producer.is_throttled else _MAX_COMMIT_ROWS

    def _report(self, reader: Reader, moved: Collection[SavedOffset]) -> Messages:
        """It leaves out a partition that is stuck, so that `run` waits for it, and then says so."""
        progressing = {(position.topic, position.number) for position in moved}
        progressing |= {key for key, each in reader.status.partitions.items() if each.is_complete}
        # If this process was suspended while it read, it knows nothing of the time since it began.
        reached_ms = {
            key: min(ms, self._began_ms)
            for key, ms in reader.watermark.reached_ms().items()
            if key in progressing
        }
        topics = self._cluster.metadata.topics
        partition_counts = {name: len(topics[name].leaders) for name in self._topics if topics[name].leaders}
        return progress_report(self._counts_topic, reached_ms, partition_counts, wall_ms())

    def _back_off(self, failure: RequestFailed) -> None:
        if isinstance(failure, TryAgain) and wall_ms() - self.snapshot.now_ms < _MAX_SILENT_RETRYING_MS:
            self._stop.wait(_REJOIN_S)
        elif not self._stop.is_set():
            self._publish(self._health_when_down(str(failure)))
            self._stop.wait(_RETRY_S)

    def _health_when_down(self, problem: str | None) -> Health:
        return replace(
            self._counts.health(), source_problem=problem, caught_up=False, lost_records=self._lost
        )

    def _publish_reader_health(self, reader: Reader, problem: str | None) -> None:
        health = reader.health(wall_ms())
        self._publish(replace(health, source_problem=problem, caught_up=False) if problem else health)

    def _publish(self, health: Health) -> None:
        self.snapshot = Snapshot(wall_ms(), (), health)
        self._log.note(self.snapshot)


def _describe(partitions: list[Partition]) -> str:
    topics = [f'"{topic}" partitions {numbers}' for topic, numbers in by_topic(partitions).items()]
    return ", ".join(topics) or "nothing, as there are more workers than partitions"
