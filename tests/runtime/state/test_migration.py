import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import msgpack
from xxhash import xxh3_128_digest

from monitor.runtime.join import Join
from monitor.runtime.state.database import FILE_NAME, FORMAT, format_of
from monitor.runtime.state.migration import join_from_format_1
from monitor.runtime.state.store import Store
from tests.runtime.state.messages import Message, match

SAMPLE = Path(__file__).with_name("samples") / "format-1" / f"{FILE_NAME}.gz"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    return tmp_path


def on_disk(folder):
    with closing(sqlite3.connect(folder / FILE_NAME)) as connection:
        return format_of(connection), list(connection.iterdump())


def test_a_crash_during_the_first_save_leaves_format_1_whole(folder):
    before = on_disk(folder)
    with Store(folder) as store, pytest.raises(TypeError):
        store.save({**store.load(), "fails as the last array is written": object()}, now_ms=1)
    assert on_disk(folder) == before
    assert before[0] == 1


def test_each_detector_is_migrated_once(folder, monkeypatch):
    monkeypatch.setattr("monitor.detector.migration.from_format_1", lambda saved: {"was": sorted(saved)})
    with Store(folder) as store:
        first = store.load()
        store.save(first, now_ms=1)
    with Store(folder) as store:
        again = store.load()
    assert list(first["engine"]["docs"]["detector"]) == ["was"]
    assert again["engine"]["docs"]["detector"] == first["engine"]["docs"]["detector"]
    assert on_disk(folder)[0] == FORMAT


@pytest.mark.parametrize(
    ("truth", "taken_back"), [(["A", 5000, "A", 5000], "A"), (["A", 5000, "B", 6000], "B")]
)
def test_a_pair_of_format_1_knows_its_repeats_and_can_be_corrected(tmp_path, truth, taken_back):
    with Store(tmp_path) as store:
        match(Join(store, 60), Message("x", 0, "A"))
        store.save({}, now_ms=0)
        summary, blocks = store.blobs("join_summary"), store.blobs("join_blocks")
        key, prediction = xxh3_128_digest(b"x"), msgpack.encode(["A", "docs", "v1", {"region": "eu"}])
        blocks.put([(0, msgpack.encode([5000, key[:4], [[key, 5000, prediction, 1, truth]]]))])
        summary.put([(0, msgpack.encode({"end": 1, "tally": {}}))])
        join_from_format_1(summary, blocks)
        join = Join(store, 60)
        assert match(join, Message("x", 0, "A"), Message("x", 5, truth="A")) == ([], {"duplicate": 2})
        rows, _ = match(join, Message("x", 9, truth="C"))
    assert {(row.truth, row.weight) for row in rows} == {(taken_back, -1), ("C", 1)}
