"""Apache Kafka as one KRaft node, fetched by Maven on first use.

Topics are made and filled through librdkafka, so the product reads what an independent client wrote.
"""

import json
import subprocess
import uuid
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from monitor.config.kafka import KafkaSettings
from monitor.sources.kafka.client import Address, BrokerConnection, EventLoop, protocol
from tests.servers.certificates import Certificates
from tests.servers.process import Server, Unavailable, fetch_jars, find_program, free_port, wait_until

POM = Path(__file__).with_name("pom.xml")
PROTOCOLS = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL"}
JAVA_OPTIONS = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # Starts sooner, and leaves the cores to the tests.
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
]
PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
message.max.bytes=16777216
log.retention.ms=-1
log.index.size.max.bytes=1048576
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=4194304
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
super.users=User:ANONYMOUS
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
ssl.keystore.type=PEM
ssl.truststore.type=PEM
listener.name.mtls.ssl.client.auth=required
"""


class Kafka(Server):
    """`address` is the plaintext listener. `listeners` has the others: TLS, MTLS, SASL and SASLTLS.

    Like most clusters, it creates any topic that a client asks it to create on first use.
    """

    version = "4.4.0"
    username, password = "monitor", "correct-horse"
    scram_bits = 256, 512

    def __init__(self, folder, port=None):
        super().__init__(folder, port)
        self.certificates = Certificates(self.folder)
        self.listeners = {name: f"127.0.0.1:{free_port()}" for name in PROTOCOLS}
        self.controller = f"127.0.0.1:{free_port()}"
        self._format()

    def _format(self):
        jars = fetch_jars(f"kafka-{self.version}", POM, version=self.version)
        java = [find_program("java"), *JAVA_OPTIONS, "-cp", f"{jars}/*"]
        config = self.folder / "server.properties"
        config.write_text(PROPERTIES + "".join(f"{key}={value}\n" for key, value in self._properties()))
        self.command = [*java, "kafka.Kafka", config]
        self._starts = 0

        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={self.username},password={self.password}]"
            for bits in self.scram_bits
        ]
        format_storage = ["kafka.tools.StorageTool", "format", "-t", "cmVjYWxsLW1vbml0b3ItMQ", "-c", config]
        done = subprocess.run([*java, *format_storage, *users], capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"Kafka, which needs Java 17 or later, did not start: {done.stderr[:500]}")

    def _properties(self):
        listeners = ",".join(
            f"{name}://{at}" for name, at in {"PLAINTEXT": self.address, **self.listeners}.items()
        )
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **PROTOCOLS}
        yield "log.dirs", self.folder / "data"
        yield "controller.quorum.voters", f"1@{self.controller}"
        yield "listeners", f"{listeners},CONTROLLER://{self.controller}"
        yield "advertised.listeners", listeners
        yield "listener.security.protocol.map", ",".join(map(":".join, protocols.items()))
        yield "ssl.keystore.location", self.certificates.server
        yield "ssl.truststore.location", self.certificates.authority
        plain = f'plain.PlainLoginModule required user_{self.username}="{self.password}"'
        scram = "scram.ScramLoginModule required"
        oauth = 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"'
        modules = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram, "oauthbearer": oauth}
        for listener in ("sasl", "sasltls"):
            # With this, a connection ends when its token expires.
            yield f"listener.name.{listener}.oauthbearer.connections.max.reauth.ms", 3_600_000
            for mechanism, module in modules.items():
                key = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
                yield key, f"org.apache.kafka.common.security.{module};"

    def start(self):
        self._starts += 1
        return super().start()

    def is_ready(self):
        return self.log().count("Kafka Server started") == self._starts

    def client_config(self, **config):
        """For a librdkafka client. Write its dotted keys with underscores."""
        config = {"bootstrap_servers": self.address, "reconnect_backoff_max_ms": 200, **config}
        return {key.replace("_", "."): value for key, value in config.items()} | {"log_level": 0}

    @cached_property
    def admin(self):
        return AdminClient(self.client_config())

    def create_topic(self, name=None, *, partitions=1, replicas=1, config=None):
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        self.admin.create_topics([NewTopic(name, partitions, replicas, config=config or {})])[name].result()
        self.wait_for_topic(name, partitions)
        return name

    def grow_topic(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        self.wait_for_topic(topic, partitions)

    def wait_for_topic(self, topic, partitions):
        wait_until(lambda: self._is_served(topic, partitions))

    def delete_topic(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not self.partition_count(topic))

    def delete_records(self, topic, partition, before_offset):
        """What retention does."""
        (deleted,) = self.admin.delete_records([TopicPartition(topic, partition, before_offset)]).values()
        deleted.result()

    @contextmanager
    def quota(self, **rates):
        """Limits the product's clients, as in `consumer_byte_rate=1000` or `producer_byte_rate=1000`."""
        self._alter_quota(rates, remove=False)
        try:
            yield
        finally:
            self._alter_quota(rates, remove=True)

    def _alter_quota(self, rates, remove):
        """librdkafka cannot do this."""
        kind = protocol("AlterClientQuotasRequest")
        entry = kind.EntryData(
            entity=[kind.EntryData.EntityData(entity_type="client-id", entity_name="recall-monitor")],
            ops=[kind.EntryData.OpData(key=key, value=rate, remove=remove) for key, rate in rates.items()],
        )
        (changed,) = self._ask(kind(entries=[entry])).entries
        if changed.error_code:
            raise RuntimeError(f"the quota was not changed: {changed}")

    def metadata(self, *topics):
        """This broker's own view. librdkafka would ask any broker, even one that is stale or dead."""
        kind = protocol("MetadataRequest")
        names = [kind.MetadataRequestTopic(name=topic) for topic in topics]
        return self._ask(kind(topics=names, allow_auto_topic_creation=False))

    def _ask(self, request):
        responses = []
        with closing(EventLoop(KafkaSettings(brokers=self.address, topics="none"))) as loop:
            connection = BrokerConnection(loop, Address("127.0.0.1", self.port))
            connection.start(lambda _: connection.send(request), responses.append)
            loop.wait(30)
            error = connection.collect()
            connection.close()
        if not responses:
            raise RuntimeError(f"Kafka at {self.address} did not answer: {error}")
        return responses[0]

    def partition_count(self, topic):
        found = self.admin.list_topics(timeout=30).topics.get(topic)
        return len(found.partitions) if found else 0

    def _is_served(self, topic, partitions):
        if self.partition_count(topic) < partitions:
            return False
        ends = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(partitions)}
        try:
            return all(end.result() for end in self.admin.list_offsets(ends).values())
        except KafkaException:
            return False

    def producer(self, **config):
        return Producer(self.client_config(**{"enable_idempotence": True, "linger_ms": 20, **config}))

    def produce(self, topic, values, *, partition=None, times_ms=None, keys=None, headers=None, **config):
        """Writes dicts (as JSON), bytes or tombstones, in turn to each partition unless one is named.

        `times_ms`, `keys` and `headers` have one entry a value. The rest is for librdkafka, such as
        `compression_type="zstd"` or `batch_num_messages=1`.
        """
        failures = []
        producer = self.producer(**config)
        partitions = len(producer.list_topics(topic, timeout=30).topics[topic].partitions)
        for row, value in enumerate(values):
            producer.produce(
                topic,
                json.dumps(value).encode() if isinstance(value, dict | list) else value,
                key=keys[row] if keys else None,
                partition=row % partitions if partition is None else partition,
                timestamp=0 if times_ms is None else int(times_ms[row]),
                headers=headers[row] if headers else None,
                on_delivery=lambda error, _: error and failures.append(error),
            )
            if row % 50_000 == 49_999:  # Its queue holds 100,000.
                producer.flush(60)
        if producer.flush(60) or failures:
            raise RuntimeError(f"not every message reached {topic}: {failures[:1]}")


class Kafka3(Kafka):
    """The first release in which KRaft was fit for production. It has no SCRAM there."""

    version = "3.3.2"
    scram_bits = ()


class SecondBroker(Kafka):
    """Joins the cluster of `first`, which stays its controller. `controller` may name a proxy to that."""

    def __init__(self, folder, first, controller=None):
        Server.__init__(self, folder)
        self.version, self.scram_bits = first.version, first.scram_bits
        self.controller = controller or first.controller
        self._first = first
        self._format()

    def is_ready(self):
        """Each must list both, since librdkafka fails its requests to a broker that a response leaves out."""
        return super().is_ready() and all(len(each.metadata().brokers) == 2 for each in (self._first, self))

    def _properties(self):
        yield "process.roles", "broker"
        yield "node.id", 2
        yield "log.dirs", self.folder / "data"
        yield "controller.quorum.voters", f"1@{self.controller}"
        yield "listeners", f"PLAINTEXT://{self.address}"
