"""State of format 1, which release 0.1.0 saved, in the present form.

It is changed as it is loaded, in memory and in the store's open transaction. The file stays in format 1 until
the next save commits the new form with the new number. So a crash leaves one format or the other, whole.
"""

from typing import Any

from msgspec import msgpack

from monitor.detector import migration as detector
from monitor.runtime.join.entries import Entries, Entry, Truth
from monitor.runtime.join.log import encode_blocks
from monitor.runtime.state.database import Blobs

_BLOCKS_AT_ONCE = 64


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    return {**_reader(state), "engine": {name: _model(model) for name, model in state["engine"].items()}}


def join_from_format_1(summary: Blobs, blocks: Blobs) -> None:
    for number, data in list(summary):
        saved = msgpack.decode(data)
        summary.put([(number, msgpack.encode({"end": saved["end"], "counters": saved["tally"]}))])
    numbers = blocks.numbers()
    for start in range(0, len(numbers), _BLOCKS_AT_ONCE):
        some = numbers[start : start + _BLOCKS_AT_ONCE]
        entries = [_join_entry(*each) for data in blocks.get(some) for each in msgpack.decode(data)[2]]
        blocks.put(zip(some, encode_blocks(Entries.of(entries)), strict=True))


def _join_entry(
    key: bytes, time_ms: int, prediction: bytes | None, weight: int = 1, truth: list[Any] | None = None
) -> Entry:
    """Format 1 kept an entry's first and latest truth, and one time, now taken for the prediction's."""
    if truth is None:
        return Entry(key, time_ms, time_ms, prediction or b"", (), weight)
    first, first_ms, latest, latest_ms = truth
    # Their positions were not kept. These come before every real one, and in the right order.
    truths: tuple[Truth, ...] = (Truth(latest, latest_ms, -1),)
    if (first, first_ms) != (latest, latest_ms):
        truths = Truth(first, first_ms, -2), *truths
    return Entry(key, max(time_ms, latest_ms), time_ms, prediction or b"", truths, weight)


def _model(saved: dict[str, Any]) -> dict[str, Any]:
    counts = saved["ledger"]
    streams = {"numbers": counts["streams"], "versions": saved["versions"], "segments": saved["segments"]}
    return {
        "task": saved["task"],
        "counts": counts
        | {
            "streams": streams,
            "lifetime": [counts["lifetime"]],
            "retracted": [],
            "buffer": [],
            "now_ms": 0,
            "delays": None,
            "confidences": None,
        },
        "detector": detector.from_format_1(saved["detector"]),
        "unmatched": saved["oddities"],
        "last_labelled_ms": saved["last_labelled_ms"],
    }


def _reader(state: dict[str, Any]) -> dict[str, Any]:
    source, intake, progress = state["source"], state["intake"], state["progress"]
    kind, unit = ("kafka", "offset") if "positions" in source else ("file", "line")
    return {
        "source": {kind: source},
        "counts": {"messages": intake["messages"], "replaced_times": intake["replaced_times"], "late": {}},
        "places": [[number, *partition, unit] for number, partition in enumerate(intake["places"])],
        "windows": [
            [window["length_s"], 0]
            for model in state["engine"].values()
            for window in model["ledger"]["windows"]
        ],
        "reads_counts": None,  # Not known.
        "last_good_ms": intake["last_good_ms"],
        "watermark": {
            "newest_ms": max((time_ms for *_, time_ms in progress), default=0),
            "partitions": [[*partition, False] for partition in progress],
        },
    }
