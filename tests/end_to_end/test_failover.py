"""A cluster of two brokers, whose leaders move while the monitor and a worker read."""

from confluent_kafka import ElectionType, TopicPartition

from tests.servers import Kafka, wait_until
from tests.servers.broker import SecondBroker

PARTITIONS = 6


def test_each_event_counts_once_while_leaders_move_and_a_broker_is_killed(start_server, start_monitor):
    kafka = start_server(Kafka)
    counts, idle, sent = kafka.create_topic(), kafka.create_topic(), []
    common = "--brokers", kafka.address, "--labels", "A,B"
    worker = start_monitor("worker", *common, "--topic", idle, "--counts-topic", counts, "--group", "g")
    wait_until(lambda: "reading" in worker.log())  # Kafka's own topics, unreplicated, are now on broker 1.
    worker.stop()

    second = start_server(SecondBroker, kafka)
    topic = kafka.create_topic(partitions=PARTITIONS, replicas=2)
    start_monitor("worker", *common, "--topic", topic, "--counts-topic", counts, "--group", "h")
    monitors = [
        start_monitor("run", *common, flag, name)
        for flag, name in (("--topic", topic), ("--counts-topic", counts))
    ]

    def partitions():
        return kafka.metadata(topic).topics[0].partitions

    def load_until(condition):
        def send():
            kafka.produce(topic, [{"truth": "A", "prediction": "B"}] * 600)
            sent.append(600)
            return condition()

        wait_until(send, timeout_s=90)
        wait_until(
            lambda: all(
                (each.value("classifier_support", window="1h") or 0) >= sum(sent) for each in monitors
            )
        )

    def leaders():
        return {each.leader_id for each in partitions()}

    load_until(lambda: leaders() == {1, 2})
    second.kill()
    load_until(lambda: leaders() == {1})
    second.start()
    load_until(lambda: all(len(each.isr_nodes) == 2 for each in partitions()))
    every = [TopicPartition(topic, number) for number in range(PARTITIONS)]
    kafka.admin.elect_leaders(ElectionType.PREFERRED, every).result()
    load_until(lambda: leaders() == {1, 2})

    for monitor in monitors:
        assert monitor.value("classifier_support", window="1h") == sum(sent)
        assert not monitor.value("recall_monitor_lost_records_total")
        wait_until(lambda monitor=monitor: monitor.value("recall_monitor_source_up"))
