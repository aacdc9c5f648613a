"""How many series a model will export, before it has any traffic."""

import sys
from collections.abc import Mapping
from dataclasses import replace

from monitor.core.batch import DEFAULT_MODEL, Batch
from monitor.core.columns import Coded
from monitor.core.model_settings import ModelSettings
from monitor.engine.engine import Engine
from monitor.present.metrics import series
from monitor.present.metrics.samples import budgeted_size, snapshot_vectors


def estimate_series(
    settings: ModelSettings,
    windows_s: Mapping[str, int],
    *,
    versions: int = 1,
    segment_values: Mapping[str, int] | None = None,
) -> int:
    """For one model once all its classes have examples and errors, and while no alert fires, before any cut.

    `segment_values` says how many values each segment field has; one that it leaves out is taken at the cap.
    The count comes from exporting made-up events, so it cannot drift from the exporter.
    """
    labels = settings.labels
    # Each label is predicted as itself, as the next label, and as the one before.
    predictions = Coded.of([*labels, *labels[1:], labels[0], *labels[-1:], *labels[:-1]])
    batch = Batch.of(Coded.of([*labels * 3]), predictions, time_ms=0)
    engine = Engine({DEFAULT_MODEL: settings}, windows_s)
    engine.add(replace(batch, segments=dict.fromkeys(settings.segments, Coded.constant("x", len(batch)))), 0)

    total = 0
    for each in snapshot_vectors(engine.snapshot(0), sys.maxsize):
        # The made-up events are too few for any class to be watched, or for a verdict.
        if "model" not in each.labels or each.metric in (series.UNWATCHABLE, series.VERDICT_WAIT):
            continue
        copies = _capped(versions, settings.max_versions) if "version" in each.labels else 1
        if field := each.labels.get("segment_by"):
            cap = settings.max_segment_values
            copies *= _capped((segment_values or {}).get(field, cap), cap)
        total += copies * budgeted_size(each)
    return total


def _capped(values: int, cap: int) -> int:
    """Those past the cap share one more name."""
    return min(values, cap + 1)
