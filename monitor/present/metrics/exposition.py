"""A snapshot's samples in two forms: Prometheus's text format, and a collector for prometheus-client.

prometheus-client builds and sorts a dict for every series, which takes most of a second at 1,000 classes. So
/metrics writes the text itself, a vector at a time. A test holds the two forms equal.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress

from msgspec import json
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from monitor.config.server import MAX_SERIES
from monitor.engine.snapshot import Snapshot
from monitor.present.metrics.samples import snapshot_vectors
from monitor.present.metrics.series import METRICS, Metric
from monitor.present.metrics.vectors import Vector, by_metric, valid_text


def render(snapshot: Snapshot, max_series: int = MAX_SERIES) -> bytes:
    return as_text(snapshot_vectors(snapshot, max_series))


def as_text(vectors: Iterable[Vector]) -> bytes:
    parts = []
    for metric, group in by_metric(vectors).items():
        name = metric.name.encode()
        if lines := [text for vector in group if (text := _lines(name, vector))]:
            parts += [f"# HELP {metric} {metric.help}\n# TYPE {metric} {metric.kind}\n".encode(), *lines]
    return b"".join(parts)


def _lines(name: bytes, vector: Vector) -> bytes:
    is_defined, values = vector.defined()
    if not values:
        return b""
    name, shared = name + vector.suffix.encode(), vector.labels.pairs
    digits = json.encode(values)[1:-1]  # The same digits as `repr` gives, several times as fast.
    if not vector.varying.names:
        return b"%b{%b} %b\n" % (name, shared, digits) if shared else b"%b %b\n" % (name, digits)
    # Five pieces a line: the name and shared labels, the row's own labels, a brace, the value, a newline.
    pieces = [b"%b{%b%b" % (name, shared, shared and b","), b"", b"} ", b"", b"\n"] * len(values)
    pieces[1::5] = compress(vector.varying.pairs, is_defined)
    pieces[3::5] = digits.split(b",")
    return b"".join(pieces)


class SnapshotCollector(Collector):
    """The same series as /metrics, for the registry of a program that uses the library."""

    def __init__(self, get_snapshot: Callable[[], Snapshot]) -> None:
        """`get_snapshot` is called once a scrape, on the thread that scrapes."""
        self._get_snapshot = get_snapshot

    def describe(self) -> Iterator[Family]:
        """Lets a registry refuse a second collector of these names, without taking a snapshot."""
        return map(_family, METRICS)

    def collect(self) -> Iterator[Family]:
        for metric, vectors in by_metric(snapshot_vectors(self._get_snapshot())).items():
            family = _family(metric)
            for vector in vectors:
                is_defined, values = vector.defined()
                for row, value in zip(compress(vector.varying.rows, is_defined), values, strict=True):
                    labels = {**vector.labels, **dict(zip(vector.varying.names, row, strict=True))}
                    family.add_sample(
                        metric.name + vector.suffix, {k: valid_text(v) for k, v in labels.items()}, value
                    )
            if family.samples:
                yield family


def _family(metric: Metric) -> Family:
    return Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
