import pytest

from monitor.core.model_settings import ModelSettings
from monitor.present.metrics.cardinality import estimate_series
from monitor.present.metrics.exposition import render
from monitor.present.metrics.samples import detail_vectors
from tests.present.metrics.snapshots import NOW_MS, batch, engine_of, samples

WINDOWS_S = {"5m": 300, "1h": 3600, "24h": 86_400}


@pytest.mark.parametrize("classes", [1, 3, 40])
@pytest.mark.parametrize("multi_label", [False, True])
def test_the_estimate_is_what_busy_traffic_exports_once_the_detector_has_figures(classes, multi_label):
    labels = [f"c{number}" for number in range(classes)]
    cells = {(truth, prediction): 2 for truth in labels for prediction in labels}
    settings = {"labels": labels, "multi_label": multi_label, "segments": ["region"], "beta": 2}
    batches = [batch(cells, version=version, region=region) for version in "12" for region in "xyz"]
    snapshot = engine_of(*batches, windows_s=WINDOWS_S, **settings).snapshot(NOW_MS)
    so_far = sum(sample.name.startswith("classifier_") for sample in samples(render(snapshot)))
    estimate = estimate_series(ModelSettings(**settings), WINDOWS_S, versions=2, segment_values={"region": 3})
    assert so_far <= estimate <= so_far + 5 * classes


def test_a_model_fits_a_budget_of_its_estimate():
    labels = [f"c{number}" for number in range(100)]
    batches = [batch({(label, label): 2 for label in labels}, version=version) for version in "1234"]
    snapshot = engine_of(*batches, windows_s=WINDOWS_S, labels=labels).snapshot(NOW_MS)
    estimate = estimate_series(ModelSettings(labels=labels), WINDOWS_S, versions=4)
    assert not detail_vectors(snapshot, estimate)[1].models


def test_an_unknown_number_of_segment_values_is_taken_at_the_cap():
    settings = ModelSettings(labels=["A"], segments=["region"], max_segment_values=4)
    at = {n: estimate_series(settings, WINDOWS_S, segment_values={"region": n}) for n in (4, 5, 500)}
    assert estimate_series(settings, WINDOWS_S) == at[4] < at[5] == at[500]


def test_a_class_costs_the_series_that_the_reference_says():
    def per_class(**traffic):
        fewer, more = (ModelSettings(labels=list(range(n)), segments=["region"]) for n in (100, 101))
        return estimate_series(more, WINDOWS_S, **traffic) - estimate_series(fewer, WINDOWS_S, **traffic)

    assert per_class(versions=0) == 8
    assert per_class(segment_values={"region": 0}) == 8 + 47
    assert per_class(segment_values={"region": 1}) == 8 + 47 + 22
