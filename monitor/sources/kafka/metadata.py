"""Which brokers the cluster has, which partitions the topics have, and who leads them."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count
from urllib.parse import urlsplit

from monitor.config.kafka import KafkaSettings
from monitor.sources.kafka import client, problems
from monitor.sources.kafka.client import Address, BrokerConnection, ClusterMetadata, EventLoop

METADATA_MAX_AGE_S = 5.0
RETRY_BACKOFF_S = 1.0
SILENCE_S = 5.0  # A broker that owes a response for this long counts as down.
MAX_SLEEP_S = 0.5  # Retries and timeouts are checked at least this often.


def cluster_id(settings: KafkaSettings, timeout_s: float) -> str | None:
    """None if no broker answers in time, or the cluster has no id."""
    responses: list[ClusterMetadata] = []
    deadline = time.monotonic() + timeout_s
    with closing(EventLoop(settings)) as loop, closing(MetadataUpdater(loop, responses.append)) as updater:
        updater.step()
        while not responses and (left_s := deadline - time.monotonic()) > 0:
            loop.wait(min(left_s, MAX_SLEEP_S))
            updater.step()
    return responses[0].id if responses else None


class MetadataUpdater:
    """Keeps asking the brokers of the last response, in turn.

    One that is cut off from its controller still lists the others, while they no longer list it, so it is
    soon left out. These connections carry no fetch, which could keep a request waiting.
    """

    def __init__(self, loop: EventLoop, on_metadata: Callable[[ClusterMetadata], None]) -> None:
        self._loop = loop
        self._on_metadata = on_metadata
        urls = [urlsplit(f"//{broker}") for broker in loop.settings.brokers]
        self._bootstrap = [Address(str(url.hostname), url.port or 9092) for url in urls]
        self._connections = {address: BrokerConnection(loop, address) for address in self._bootstrap}
        self._untried = deque(self._connections)  # Since the last response. The first is being asked.
        self._failures: dict[Address, str] = {}
        self._responses = count()
        self._sent_at = self._due_at = 0.0
        self.problem: str | None = f"still connecting to Kafka at {', '.join(map(str, self._bootstrap))}"

    @property
    def broker(self) -> Address:
        return self._untried[0]

    def request_update(self) -> None:
        self._due_at = min(self._due_at, self._sent_at + RETRY_BACKOFF_S)

    def step(self) -> None:
        if problem := problems.failure_of(self._connections[self.broker], self._loop.settings, SILENCE_S):
            self._on_failure(problem)
        connection = self._connections[self.broker]
        if not connection.is_busy and time.monotonic() >= self._due_at:
            self._sent_at = time.monotonic()
            self._due_at = self._sent_at + METADATA_MAX_AGE_S
            request = partial(client.get_metadata, topics=self._loop.settings.topics)
            connection.start(request, self._on_response)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _on_response(self, metadata: ClusterMetadata) -> None:
        listed = deque(metadata.brokers)
        listed.rotate(-next(self._responses))
        addresses = dict.fromkeys([*listed, *self._bootstrap])
        for address in self._connections.keys() - addresses:
            self._connections[address].close()
        self._connections = {
            address: self._connections.get(address) or BrokerConnection(self._loop, address)
            for address in addresses
        }
        self._untried = deque(self._connections)
        errors = [(topic.error_code, name) for name, topic in metadata.topics.items() if topic.error_code]
        self.problem = problems.explain_code(*errors[0]) if errors else None
        if errors:
            self.request_update()
        self._on_metadata(metadata)

    def _on_failure(self, problem: str) -> None:
        """One broker of several may well be down. It is a problem only once all have been tried."""
        self._failures[self._untried.popleft()] = problem
        if self._untried:
            self._due_at = 0.0
        else:
            self.problem = self._failures[self._bootstrap[0]]
            self._untried = deque(self._connections)
            self.request_update()
