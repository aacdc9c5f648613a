"""What `run` makes of the workers' progress reports."""

import json
from dataclasses import replace

import numpy as np
import pytest

from monitor.sources.kafka.upstream import PROGRESS_HEADER, WorkerProgress, progress_report
from monitor.sources.messages import Messages

COUNT = b'{"truth":"A","prediction":"A","event_count":3}'


def report(reached_ms, topics=None):
    reached_ms = {("t", number): time_ms for number, time_ms in reached_ms.items()}
    written = progress_report("counts", reached_ms, topics or {"t": 2}, now_ms=0)
    return written.values[0], written.headers[PROGRESS_HEADER][0]


def polled(*records):
    values, headers = map(list, zip(*records, strict=True))
    offsets = np.arange(len(values))
    return Messages("counts", values, 0 * offsets, offsets, 10 * offsets, headers={PROGRESS_HEADER: headers})


@pytest.fixture
def progress():
    return WorkerProgress({}, now_s=0)


def test_it_waits_for_a_partition_that_no_worker_has_reported_yet(progress):
    progress.take(polled(report({0: 5_000})), 1)
    assert progress.counted_to_ms == 0
    progress.take(polled(report({1: 4_000})), 1)
    assert progress.counted_to_ms == 4_000


def test_a_dead_workers_partition_holds_the_watermark_while_the_others_go_on(progress):
    progress.take(polled(report({0: 1_000}), report({1: 1_000})), 1)
    for second in range(2, 200):
        progress.take(polled(report({0: 1_000 * second})), second)
        problem = progress.check(second)
        assert progress.counted_to_ms == 1_000
        assert (problem is not None) == (second > 61)
    assert 'partition 1 of "t"' in problem
    progress.take(polled(report({1: 198_000})), 200)
    assert (progress.check(200), progress.counted_to_ms) == (None, 198_000)


def test_of_many_reports_in_one_poll_the_last_on_each_partition_holds(progress):
    progress.take(polled(report({1: 1}), report({1: 7}), *(report({0: ms}) for ms in range(10))), 1)
    assert progress.dump()["counted_to"] == {"t/0": 9, "t/1": 7}


def test_silent_workers_are_a_problem_even_across_a_restart(progress):
    progress.take(polled(report({0: 5, 1: 5})), 1)
    assert progress.check(60) is None
    assert "no worker has reported" in progress.check(62)
    restarted = WorkerProgress(json.loads(json.dumps(progress.dump())), now_s=0)
    assert restarted.counted_to_ms == 5
    assert "no worker has reported" in restarted.check(61)


def test_a_counts_topic_that_nothing_writes_to_is_a_problem(progress):
    assert progress.check(59) is None
    assert "nothing has arrived" in progress.check(61)


def test_a_writer_that_is_no_worker_may_report_a_backlog_and_fall_silent(progress):
    counts = progress.take(polled((COUNT, b'{"t/0": 5, "t/1": null}')), 1)
    assert (counts.values, progress.counted_to_ms) == ([COUNT], 5)
    assert (progress.check(62), progress.counted_to_ms) == (None, None)


def test_a_topic_that_the_workers_stop_reading_is_no_longer_waited_for(progress):
    progress.take(polled(report({0: 1, 1: 1}, {"t": 2, "old": 1})), 0)
    for second in range(1, 63):
        progress.take(polled(report({0: second, 1: second})), second)
        assert progress.check(second) is None
    assert progress.counted_to_ms == 62


def test_workers_that_another_writer_has_replaced_are_no_longer_waited_for(progress):
    progress.take(polled(report({0: 1, 1: 1})), 0)
    progress.take(polled((COUNT, None)), 500)  # These could still be the start of a worker's transaction.
    assert progress.check(500)
    assert progress.counted_to_ms == 1
    progress.take(polled((COUNT, None)), 561)
    assert (progress.check(561), progress.counted_to_ms) == (None, None)


def test_a_topic_that_is_re_created_with_fewer_partitions_is_followed(progress):
    progress.take(polled(report({0: 1, 1: 1})), 0)
    progress.take(polled(report({0: 9}, {"t": 1})), 1)
    assert progress.counted_to_ms == 9


def test_reports_are_not_messages_and_the_counts_keep_their_columns(progress):
    mixed = polled((COUNT, None), report({0: 1}), (None, None), report({0: 2}))
    counts = progress.take(replace(mixed, keys=[b"a", None, b"c", None]), 1)
    assert (counts.values, counts.keys) == ([COUNT, None], [b"a", b"c"])
    assert (counts.offsets.tolist(), counts.times_ms.tolist()) == ([0, 2], [0, 20])


def test_to_another_reader_a_report_is_a_count_of_nothing():
    assert json.loads(report({})[0])["event_count"] == 0


@pytest.mark.parametrize("header", [b"{", b"[1]", b'{"t/0": "soon"}', b"\xff"])
def test_a_header_that_is_no_report_changes_nothing(progress, header):
    assert progress.take(polled((COUNT, header)), 1).values == [COUNT]
    assert progress.counted_to_ms is None
