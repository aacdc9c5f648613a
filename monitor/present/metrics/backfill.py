"""Past scrapes as one OpenMetrics file, for `promtool tsdb create-blocks-from openmetrics`.

The format wants each series whole before the next, so samples are gathered in memory and written at the end.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, compress
from typing import IO

from msgspec import json

from monitor.engine.snapshot import Snapshot
from monitor.present.metrics.samples import detail_vectors, summary_vectors
from monitor.present.metrics.series import Metric
from monitor.present.metrics.vectors import label_pairs

STEP_MS = 300_000  # Prometheus looks back this far for a sample, so graphs have no gaps.
LONGEST_MS = 90 * 86_400_000
MAX_SAMPLES = 30_000_000
_HEAD_MS = 3 * 3_600_000  # A block that overlaps Prometheus's newest data makes it drop some of that.


def scrape_times_ms(start_ms: int, end_ms: int, now_ms: int) -> range:
    return range((start_ms // STEP_MS + 1) * STEP_MS, min(end_ms, now_ms - _HEAD_MS) + 1, STEP_MS)


def write_backfill(
    snapshots: Iterable[Snapshot], scrapes: int, labels: Mapping[str, str], out: IO[bytes]
) -> set[str]:
    """Of the models' series, each with `labels` too. Gives the models whose detail did not all fit."""
    # By metric, shared labels and own labels. Each array alternates times in seconds and values.
    samples: dict[Metric, dict[bytes, dict[bytes, array[float]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(lambda: array("d")))
    )
    cut_models: set[str] = set()
    for snapshot in snapshots:
        detail, cut = detail_vectors(snapshot, MAX_SAMPLES // scrapes)
        cut_models |= cut.models
        for vector in chain(detail, summary_vectors(snapshot, cut)):
            if "model" in vector.labels and vector.metric.name.startswith("classifier_"):
                is_defined, values = vector.defined()
                series = samples[vector.metric][vector.labels.pairs]
                for pairs, value in zip(compress(vector.varying.pairs, is_defined), values, strict=True):
                    series[pairs].extend((snapshot.now_ms // 1000, value))

    target_labels = label_pairs(labels, labels.values())
    for metric, groups in samples.items():
        family = metric.name.removesuffix("_total")
        out.write(f"# TYPE {family} {metric.kind}\n".encode())
        for shared, series in groups.items():
            for own, points in series.items():
                name = b"%b{%b}" % (
                    metric.name.encode(),
                    b",".join(filter(None, (target_labels, shared, own))),
                )
                digits = json.encode(points[1::2].tolist())[1:-1].split(b",")
                out.writelines(
                    b"%b %b %d\n" % (name, *each) for each in zip(digits, points[::2], strict=True)
                )
    out.write(b"# EOF\n")
    return cut_models
