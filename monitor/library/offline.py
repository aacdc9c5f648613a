"""Scores of events that are all at hand: in a notebook, a test or a batch job."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Unpack, overload

from monitor.core.batch import Batch
from monitor.core.counts import Counts, count_outcomes
from monitor.core.decision import labels_of_columns
from monitor.core.errors import KEYWORDS, ConfigError, InputError
from monitor.core.model_settings import ModelSettings
from monitor.evaluation.comparison import DEFAULT_ALPHA, Comparison, compare_reports
from monitor.evaluation.inference import infer_labels
from monitor.evaluation.report import (
    MAX_SAMPLE_WEIGHT,
    MAX_SEGMENTS,
    Report,
    WeightedBatch,
    build_report,
    report_of_events,
)
from monitor.library.columns import (
    Column,
    ColumnReader,
    check_length,
    check_order,
    column_names,
    indicator_labels,
    markers,
    read_amounts,
    with_python_booleans,
)
from monitor.library.options import Options, ReadingOptions, label_names, model_settings

_FEW_EVENTS = 2_000  # Up to here, folding costs more than it saves.


class _Columns(NamedTuple):
    truth: Column
    prediction: Column
    event_count: Column | None = None
    segments: Mapping[str, Column] | None = None
    sample_weight: Column | None = None

    def rereadable(self) -> "_Columns":
        truth, prediction = (
            list(each) if isinstance(each, Iterator) else each for each in (self.truth, self.prediction)
        )
        return self._replace(truth=truth, prediction=prediction)


@overload
def report(counts: Counts, /, **options: Unpack[Options]) -> Report: ...
@overload
def report(
    truth: Column,
    prediction: Column,
    *,
    labels: Column | None = None,
    event_count: Column | None = None,
    sample_weight: Column | None = None,
    by: Column | None = None,
    missing: Any = None,
    **options: Unpack[Options],
) -> Report: ...
def report(
    truth: Column | Counts,
    prediction: Column | None = None,
    *,
    labels: Column | None = None,
    event_count: Column | None = None,
    sample_weight: Column | None = None,
    by: Column | None = None,
    missing: Any = None,
    **options: Unpack[Options],
) -> Report:
    """Every score of two columns, or of the counts that `count` made.

    Without `labels`, they are inferred. `event_count` says how many events each row stands for, and
    `sample_weight` how much they matter. `by` adds a report for each of its values. `missing` is a value, or
    several, to be read as None.
    """
    if isinstance(truth, Counts):
        if any(given is not None for given in (prediction, labels, event_count, sample_weight, by, missing)):
            raise InputError("counts take no further columns, labels or `missing`; pass those to `count`")
        return build_report(
            truth, model_settings(truth.labels, {**options, "multi_label": truth.multi_label})
        )
    if prediction is None:
        raise InputError("a report needs the predictions as well as the truths")
    field = str(getattr(by, "name", None) or "segment")
    segments = {} if by is None else {field: by}
    (result,) = _reports(
        [_Columns(truth, prediction, event_count, segments, sample_weight)], labels, missing, options
    )
    return result


def count(
    truth: Column,
    prediction: Column,
    *,
    labels: Column,
    event_count: Column | None = None,
    missing: Any = None,
    **options: Unpack[ReadingOptions],
) -> Counts:
    """The counts of one shard. They pickle, add up with `+` or `sum`, and go to `report`.

    >>> shards = [(["A", "A"], ["A", "A"]), (["B"], ["A"])]
    >>> report(sum(count(*shard, labels=["A", "B"]) for shard in shards)).macro.f1
    0.4
    """
    table = _Columns(truth, prediction, event_count).rereadable()
    settings, _ = _declared([table], labels, options)
    assert settings
    batch = ColumnReader.of(settings, markers(missing)).read(*table[:3])
    outcomes = settings.matcher().outcomes(with_python_booleans(batch.folded(), settings.labels))
    return count_outcomes(outcomes, settings.labels, settings.multi_label)


def compare(
    old: Report | tuple[Column, Column],
    new: Report | tuple[Column, Column],
    *,
    labels: Column | None = None,
    missing: Any = None,
    alpha: float = DEFAULT_ALPHA,
    tolerance: float = 0.0,
    margin: float | None = None,
    allow_absent: bool = False,
    **options: Unpack[Options],
) -> Comparison:
    """The release gate, on two pairs of truths and predictions, or on two reports.

    `outcome` is `pass`, `fail` or `undecided`, and `passed` is True only for the first.
    """
    gate = partial(
        compare_reports, alpha=alpha, tolerance=tolerance, margin=margin, allow_absent=allow_absent
    )
    if isinstance(old, Report) and isinstance(new, Report):
        if labels is not None or missing is not None or options.keys() - {"min_recall"}:
            raise ConfigError("reports are scored already; pass the labels and other options to `report`")
        floors = model_settings(new.labels, options).min_recall if options else None
        return gate(old, new, min_recall=floors)
    if not (isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new) == 2):
        raise InputError("compare takes two reports, or two tuples of (truth, prediction)")
    return gate(*_reports([_Columns(*old), _Columns(*new)], labels, missing, options))


def show(result: Report | Comparison) -> None:
    """Prints the tables that the command line does."""
    from monitor.present.terminal import print_comparison, print_report

    if isinstance(result, Report):
        print_report(result, all_classes=True)
    else:
        print_comparison(result, all_classes=True)


def _reports(
    tables: Sequence[_Columns], labels: Column | None, missing: Any, options: Mapping[str, Any]
) -> list[Report]:
    """All on one set of labels."""
    tables = [table.rereadable() for table in tables]
    settings, notes = _declared(tables, labels, options)
    blanks = markers(missing)
    reader = (
        ColumnReader.of(settings, blanks)
        if settings
        else ColumnReader(None, bool(options.get("multi_label")), None, blanks)
    )
    batches = [
        reader.read(table.truth, table.prediction, table.event_count, table.segments) for table in tables
    ]
    if not settings:
        settings, notes = _inferred(batches, options)
    return [_report(batch, table, settings, notes) for batch, table in zip(batches, tables, strict=True)]


def _declared(
    tables: Sequence[_Columns], labels: Column | None, options: Mapping[str, Any]
) -> tuple[ModelSettings | None, list[str]]:
    """The settings, if the labels are known before the columns are read: given, or those of their columns."""
    names, notes = None if labels is None else label_names(labels), []
    has_scores, first = options.get("decision"), tables[0]
    if (options.get("multi_label") or has_scores) and (names is None or len(names) == 2):
        marked = indicator_labels(first.truth, options.get("separator", "|"))
        options = {"indicators": marked is not None, **options}
        scored = column_names(first.prediction) if has_scores else None
        if names is None and (marked or scored):
            names = labels_of_columns(scored) if scored and not column_names(first.truth) else marked
            notes = ["There is a label for each column; `labels=` declares them."]
    if names is None and has_scores:
        raise ConfigError("scores are in the order of the labels, so `decision` needs `labels=` too")
    if names is None and options.get("aliases"):
        raise ConfigError("`aliases` are other spellings of declared labels, so pass `labels=` too")
    return None if names is None else model_settings(names, options), notes


def _inferred(batches: Sequence[Batch], options: Mapping[str, Any]) -> tuple[ModelSettings, list[str]]:
    if not any(map(len, batches)):
        raise InputError("there are no events to score")
    found = set(chain.from_iterable([*each.truth.values, *each.prediction.values] for each in batches))
    if found - {None} <= {"0", "1", "false", "true"} and found & {"0", "1"}:
        batches = [with_python_booleans(batch, ["0", "1"]) for batch in batches]
    inferred = infer_labels(
        [(batch.truth.values, batch.prediction.values) for batch in batches],
        multi_label=bool(options.get("multi_label")),
        separator=options.get("separator", "|"),
        options=KEYWORDS,
    )
    return model_settings(inferred.labels, options), inferred.notes


def _report(batch: Batch, table: _Columns, settings: ModelSettings, notes: Sequence[str]) -> Report:
    by = next(iter(batch.segments), None)
    if by and len(batch.segments[by].values) > MAX_SEGMENTS:
        raise InputError(f"`by` has over {MAX_SEGMENTS:,} different values; is it an id or a measurement?")
    batch = with_python_booleans(batch, settings.labels)
    events = batch if table.sample_weight is None else _weighted(batch, table, table.sample_weight)
    events = events.folded() if len(batch) > _FEW_EVENTS else events
    return report_of_events(events, settings, rows=len(batch), notes=notes, by=by)


def _weighted(batch: Batch, table: _Columns, sample_weight: Column) -> WeightedBatch:
    check_order({"truth": table.truth, "prediction": table.prediction, "sample_weight": sample_weight})
    weights = read_amounts("sample_weight", sample_weight, MAX_SAMPLE_WEIGHT).astype(float)
    check_length("sample_weight", weights, batch)
    if not weights.any():
        raise InputError("sample_weight is 0 for every event")
    return WeightedBatch(batch, batch.weight * weights, batch.weight * weights**2)
