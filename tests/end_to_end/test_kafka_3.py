"""The other tests run against Kafka 4. Many clusters are older."""

from contextlib import closing

import pytest
from confluent_kafka.admin import NewTopic

from tests.servers import Kafka3, wait_until
from tests.servers.broker import SecondBroker
from tests.servers.proxy import Proxy
from tests.sources.kafka.reader import Reader, numbers


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with Kafka3(tmp_path_factory.mktemp("kafka-3")) as broker:
        yield broker


def test_run_and_worker_count_exactly_across_a_kill(kafka, start_monitor):
    topic, counts = kafka.create_topic(partitions=3), kafka.create_topic()
    common = "--brokers", kafka.address, "--labels", "A,B"
    worker = start_monitor("worker", *common, "--topic", topic, "--counts-topic", counts, "--group", "g")
    direct = start_monitor("run", *common, "--topic", topic)
    summing = start_monitor("run", *common, "--counts-topic", counts)

    def send_and_expect(total, codec):
        kafka.produce(topic, [{"truth": "A", "prediction": "B"}] * 500, compression_type=codec)
        wait_until(lambda: all((support(each) or 0) >= total for each in (direct, summing)), timeout_s=90)
        assert [support(direct), support(summing)] == [total, total]

    def support(monitor):
        return monitor.value("classifier_support", window="1h")

    send_and_expect(500, "lz4")
    for process in (worker, direct):
        process.kill()
        process.start()
    send_and_expect(1000, "zstd")


def test_a_broker_cut_off_from_its_controller_is_not_believed(kafka, start_server):
    """It goes on saying that it leads the partition, and that nothing new has come."""
    with closing(Proxy(kafka.controller)) as proxy:
        stale = start_server(SecondBroker, kafka, proxy.address)
        topic = "led-by-2"
        kafka.admin.create_topics([NewTopic(topic, 1, replica_assignment=[[2, 1]])])[topic].result()
        kafka.wait_for_topic(topic, 1)
        wait_until(lambda: kafka.metadata(topic).topics[0].partitions)  # The producer asks the follower.
        kafka.produce(topic, numbers(0, 10))
        reader = Reader(stale.address, [topic]).drain(10)
    with closing(reader):
        wait_until(lambda: kafka.metadata(topic).topics[0].partitions[0].leader_id == 1)
        kafka.produce(topic, numbers(10, 20))
        reader.drain(20).restart()  # It now begins at the stale broker, with an offset beyond that one's log.
        kafka.produce(topic, numbers(20, 30))
        assert (reader.drain(30).numbers, reader.lost) == (list(range(30)), {})
