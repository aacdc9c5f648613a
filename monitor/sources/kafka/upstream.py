"""Reads a counts topic, and with it the workers' reports of how far they have counted.

The counts topic shows no lag while a worker is behind or dead, yet that worker's partitions may hold all the
hits of a class. So each transaction ends with a report, and the detector waits for the slowest partition.
A report comes after the counts that it speaks of, which makes it true at the moment it is read.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from monitor.config.kafka import KafkaSettings
from monitor.sources.kafka.client import BrokerConnection, protocol
from monitor.sources.kafka.source import KafkaSource
from monitor.sources.messages import Messages, Partition, SourceStatus

log = logging.getLogger(__name__)

PROGRESS_HEADER = "recall-monitor-progress"
REPORT_TIMEOUT_S = 60.0  # A dead worker's partitions are taken over well within this.
_CONFIG_MAX_AGE_S = 30.0
_TOPIC_RESOURCE = 2


class _ReportBody(msgspec.Struct):
    """To any other reader, a report is a count of no events."""

    event_count: Literal[0]
    partitions: dict[str, Annotated[int, msgspec.Meta(ge=0, le=100_000)]]


def progress_report(
    topic: str, counted_to_ms: Mapping[Partition, int], partition_counts: Mapping[str, int], now_ms: int
) -> Messages:
    """`partition_counts` is of the group's topics, so that `run` also waits for workers yet to report.

    The record has no key. Kafka therefore refuses it if the topic is compacted, where counts would be lost.
    """
    header = msgspec.json.encode({_name(*partition): ms for partition, ms in counted_to_ms.items()})
    body = {"truth": None, "prediction": None, "event_count": 0, "partitions": partition_counts}
    zero = np.zeros(1, np.int64)
    return Messages(
        topic, [msgspec.json.encode(body)], zero, zero, zero + now_ms, headers={PROGRESS_HEADER: [header]}
    )


class WorkerProgress:
    """The latest report on each partition of the workers' topics. The caller passes in a monotonic clock."""

    def __init__(self, saved: Mapping[str, Any], now_s: float) -> None:
        self._started_s = now_s
        self._is_empty = saved.get("is_empty", True)  # Nothing has ever been read.
        self._only_counts_since_s: float | None = None
        # Partition counts by topic, and event times by partition, each with when it was last reported.
        self._topics = {topic: (count, now_s) for topic, count in saved.get("topics", {}).items()}
        self._counted_to = {name: (time_ms, now_s) for name, time_ms in saved.get("counted_to", {}).items()}

    @property
    def counted_to_ms(self) -> int | None:
        """The event time that every partition has reached. None if there is nothing to wait for."""
        return min((ms for ms, _ in self._counted_to.values() if ms is not None), default=None)

    @property
    def is_reporting(self) -> bool:
        return bool(self._topics)

    def take(self, messages: Messages, now_s: float) -> Messages:
        """Takes in the reports, and gives the counts without them."""
        headers = messages.headers[PROGRESS_HEADER]
        is_count = np.ones(len(messages), np.bool_)
        latest: dict[str, int | None] = {}
        bodies: dict[bytes, _ReportBody | None] = {}
        # Newest first, since a backlog holds many reports and only the last on each partition matters.
        for row in reversed(list(compress(range(len(headers)), headers))):
            value = messages.values[row] or b""
            if value not in bodies:
                body = bodies[value] = _decode(value, _ReportBody)
                if body:
                    self._expect(body, now_s)
            if bodies[value]:
                is_count[row] = False
                if latest.keys() >= self._counted_to.keys():
                    continue
            latest = (_decode(headers[row], dict[str, int | None]) or {}) | latest
        self._counted_to |= {name: (time_ms and max(0, time_ms), now_s) for name, time_ms in latest.items()}
        self._is_empty = False
        self._forget_unread_topics(now_s, has_reports=not is_count.all())
        return messages if is_count.all() else messages[np.flatnonzero(is_count)]

    def check(self, now_s: float) -> str | None:
        """Why counts are missing, if reports are overdue."""
        overdue_s = now_s - REPORT_TIMEOUT_S
        overdue = []
        for name, (_, reported_s) in list(self._counted_to.items()):
            if reported_s < overdue_s:
                topic, _, number = name.rpartition("/")
                if topic in self._topics:
                    overdue.append(f'partition {number} of "{topic}"')
                else:  # Other writers report only while they have a backlog, and may then fall silent.
                    del self._counted_to[name]
        fix = "check that the workers are running, and their logs"
        if self._is_empty and self._started_s < overdue_s:
            return f"nothing has arrived in the counts topic; {fix}"
        if not overdue:
            return None
        if len(overdue) == len(self._counted_to):
            return f"no worker has reported for a minute; {fix}"
        return f"no worker has made progress on {overdue[0]} for a minute; {fix}"

    def dump(self) -> dict[str, Any]:
        return {
            "is_empty": self._is_empty,
            "topics": {topic: count for topic, (count, _) in self._topics.items()},
            "counted_to": {name: time_ms for name, (time_ms, _) in self._counted_to.items()},
        }

    def _expect(self, report: _ReportBody, now_s: float) -> None:
        for topic, count in report.partitions.items():
            known, _ = self._topics.get(topic, (0, now_s))
            self._topics[topic] = count, now_s
            for number in range(known, count):
                self._counted_to.setdefault(_name(topic, number), (0, now_s))
            for number in range(count, known):  # The topic has been re-created with fewer.
                self._counted_to.pop(_name(topic, number), None)

    def _forget_unread_topics(self, now_s: float, *, has_reports: bool) -> None:
        """A topic is forgotten when reports stop naming it, or after a minute of counts with no report.

        Silence forgets nothing, since it may mean that the workers are down.
        """
        if has_reports:
            self._only_counts_since_s = None
        elif self._only_counts_since_s is None:
            self._only_counts_since_s = now_s
        if self._only_counts_since_s is None or self._only_counts_since_s < now_s - REPORT_TIMEOUT_S:
            for topic, (_, reported_s) in list(self._topics.items()):
                if reported_s < now_s - REPORT_TIMEOUT_S / 2:  # Before its partitions are overdue.
                    log.warning('the workers no longer read "%s", so alerts stop waiting for it', topic)
                    del self._topics[topic]


class CountsSource(KafkaSource):
    def __init__(
        self,
        settings: KafkaSettings,
        *,
        saved: Mapping[str, Any] | None = None,
        headers: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(settings, saved=saved, headers=[*headers, PROGRESS_HEADER], **options)
        progress = saved.get("workers", {"is_empty": False}) if saved else {}
        self._workers = WorkerProgress(progress, time.monotonic())
        self._config_connection: BrokerConnection | None = None
        self._config_due_s = 0.0
        self._compaction: str | None = None

    def poll(self, timeout_s: float) -> list[Messages]:
        self._check_cleanup_policy()
        polled = super().poll(timeout_s)
        return list(filter(len, (self._workers.take(messages, time.monotonic()) for messages in polled)))

    def status(self) -> SourceStatus:
        status, overdue = super().status(), self._workers.check(time.monotonic())
        held_up = next(filter(None, (each.held_up for each in status.partitions.values())), None)
        if overdue and held_up:  # Then the reports may be there, and out of reach.
            overdue += f"; also, the counts topic is held up, as {held_up}"
        problem = status.problem or self._compaction or overdue
        if self._workers.is_reporting and status.up:
            # A writer may always have a transaction open. Its reports say how far the counts are complete.
            partitions = {key: replace(each, held_up=None) for key, each in status.partitions.items()}
            status = replace(status, partitions=partitions)
        return replace(status, problem=problem, upstream_ms=self._workers.counted_to_ms)

    def dump(self) -> dict[str, Any]:
        return super().dump() | {"workers": self._workers.dump()}

    def close(self) -> None:
        if self._config_connection:
            self._config_connection.close()
        super().close()

    def _check_cleanup_policy(self) -> None:
        """Any writer may have put keyed counts in a compacted topic. A refused request changes nothing."""
        if self._config_connection:
            self._config_connection.collect()
        leader = next((state.leader for state in self._assignment.values() if state.leader), None)
        if leader and time.monotonic() >= self._config_due_s:
            self._config_due_s = time.monotonic() + _CONFIG_MAX_AGE_S
            if self._config_connection:
                self._config_connection.close()
            self._config_connection = BrokerConnection(self._loop, leader)
            self._config_connection.start(self._find_compacted, self._on_compacted)

    async def _find_compacted(self, connection: BrokerConnection) -> list[str]:
        request_type = protocol("DescribeConfigsRequest")
        resources = [
            request_type.DescribeConfigsResource(
                resource_type=_TOPIC_RESOURCE, resource_name=topic, configuration_keys=["cleanup.policy"]
            )
            for topic in self._loop.settings.topics
        ]
        response = await connection.send(request_type(resources=resources))
        return [
            result.resource_name
            for result in response.results
            if any(each.name == "cleanup.policy" and "compact" in each.value for each in result.configs)
        ]

    def _on_compacted(self, topics: list[str]) -> None:
        fix = "which deletes counts that share a key; set cleanup.policy=delete on it"
        self._compaction = f'the counts topic "{topics[0]}" is compacted, {fix}' if topics else None


def _name(topic: str, number: int) -> str:
    return f"{topic}/{number}"


def _decode(content: bytes | None, schema: Any) -> Any:
    """None if it is not what a report holds."""
    try:
        return msgspec.json.decode(content or b"", type=schema)
    except ValueError:
        return None
