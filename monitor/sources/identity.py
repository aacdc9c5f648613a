"""What a source is known by from one run to the next, so that its state can be found again."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import combinations, islice

from msgspec import Struct, field

from monitor.config.schema import Config
from monitor.config.server import split_address

_CLUSTER_TIMEOUT_S = 3.0
_MOST_NAMES = 5_000


class Identity(Struct):
    """A cluster and its topics, so the list of brokers may change. Posted events have only their port."""

    topics: list[str]
    addresses: list[str] = field(name="brokers")
    cluster_id: str | None = None

    def is_same(self, other: "Identity") -> bool:
        """Where a cluster's id is not known, one address in common is enough."""
        if self.topics != other.topics:
            return False
        if self.cluster_id and other.cluster_id:
            return self.cluster_id == other.cluster_id
        return not set(self.addresses).isdisjoint(other.addresses)

    def names(self) -> list[str]:
        """Its name for a folder, and then those that it had if brokers have been added since."""
        sizes = range(len(self.addresses), 0, -1)
        subsets = (subset for size in sizes for subset in combinations(self.addresses, size))
        return list(map(self._name, islice(subsets, _MOST_NAMES)))

    def name_by_cluster(self) -> str:
        """For when another cluster has had its addresses."""
        return self._name([self.cluster_id or ""])

    def _name(self, cluster: Sequence[str]) -> str:
        if not self.topics:
            return f"http-{cluster[0]}"
        digest = sha256(" ".join([*cluster, "/", *self.topics]).encode()).hexdigest()
        return f"{self.topics[0][:64]}-{digest[:12]}"


def identify(config: Config) -> Identity | None:
    """None for files alone, which can simply be read again."""
    source = config.source
    if source and source.kafka:
        from monitor.sources.kafka.metadata import cluster_id  # Slow to import, and only Kafka needs it.

        kafka = source.kafka
        return Identity(sorted(kafka.topics), sorted(kafka.brokers), cluster_id(kafka, _CLUSTER_TIMEOUT_S))
    if source and source.http:
        return Identity([], [str(split_address(config.server.listen)[1])])
    return None
