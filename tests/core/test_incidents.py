from dataclasses import replace

import numpy as np
import pytest

from monitor.core.batch import Batch, UnreadId
from monitor.core.columns import Coded
from monitor.detector.alerts import ALL_VERSIONS
from monitor.engine import incidents
from monitor.engine.incidents import concentration
from monitor.runtime.state.store import Store
from tests.core.events import DAY, START, new_engine

REGIONS = ["eu", "us", "asia", "africa"]


class Traffic:
    """Ten events a second. A fifth are of C, whose recall is 0.9 where it is not broken."""

    def __init__(self, seed=0, **settings):
        self.settings = {"labels": ["A", "B", "C"], "segments": ["region"], **settings}
        self.engine, self.random = new_engine(**self.settings), np.random.default_rng(seed)
        self.now_ms, self.rows, self.missed = START, 0, {}

    def batch(self, seconds, broken=(), version="v1"):
        rows = 10 * seconds
        truth, region = self.random.choice(3, rows, p=[0.6, 0.2, 0.2]), self.random.integers(0, 4, rows)
        is_lost = (truth == 2) & np.isin(region, [REGIONS.index(each) for each in broken])
        prediction = np.where(is_lost, 1, np.where(self.random.random(rows) < 0.9, truth, (truth + 1) % 3))
        time_ms, first = self.now_ms + 100 * np.arange(rows), self.rows + 1
        self.now_ms, self.rows = self.now_ms + 1000 * seconds, self.rows + rows
        self.missed |= {f"e{first + n}": time_ms[n] for n in np.flatnonzero((truth == 2) & (prediction != 2))}
        return replace(
            Batch.of(
                Coded(truth, list("ABC")),
                Coded(prediction, list("ABC")),
                time_ms,
                version=version,
                first_position=first,
            ),
            segments={"region": Coded(region, REGIONS)},
            id=np.array([f"e{first + n}" for n in range(rows)], np.object_),
            confidence=np.full(rows, 0.75),
        )

    def play(self, seconds, step_s=None, catching_up=False, **how):
        for _ in range(seconds // (step_s or seconds)):
            self.engine.add(self.batch(step_s or seconds, **how), self.now_ms)
            self.engine.advance(self.now_ms, self.now_ms, catching_up=catching_up)
        return self

    def restart(self, folder, **changes):
        with Store(folder) as store:
            store.save(self.engine.dump(), self.now_ms)
        with Store(folder) as store:
            self.engine = new_engine(**self.settings | changes)
            self.engine.restore(store.load())
        return self

    @property
    def model(self):
        return self.engine.snapshot(self.now_ms).models[0]

    @property
    def pages(self):
        """Of the whole model."""
        keys = ((each, each.alert.key) for each in self.model.incidents)
        return [each for each, key in keys if key.severity == "critical" and not key.segment_by]


@pytest.mark.parametrize("step_s", [1, 60])
def test_an_incident_is_whole_from_start_to_end(step_s):
    traffic = Traffic().play(3_600).play(120, step_s, broken=REGIONS)
    (lasting,) = traffic.pages
    assert lasting.alert.is_firing
    assert lasting.examples == pytest.approx(240, rel=0.2)
    (incident,) = traffic.play(900, 60).pages
    alert = incident.alert
    assert (alert.resolution, alert.rule) == ("recovered", "baseline")
    assert alert.began_ms == pytest.approx(START + 3_600_000, abs=10_000)
    assert incident.lowest_recall < 0.05 < 0.5 < incident.hits / incident.examples
    assert next(iter(incident.missed_as)) == "B"
    assert incident.concentration.values == ()
    missed = [name for name, time_ms in traffic.missed.items() if time_ms >= alert.began_ms]
    assert [miss.id for miss in incident.misses] == missed[:20]
    assert {(f"e{miss.position}" == miss.id, miss.confidence) for miss in incident.misses} == {(True, 0.75)}


def test_a_second_incident_does_not_overwrite_the_first_and_each_goes_after_90_days(tmp_path):
    traffic = Traffic().play(3_600).play(60, broken=REGIONS, version="v2").play(1_800, 300)
    traffic.now_ms += 7 * DAY
    traffic.restart(tmp_path).play(7 * 3_600, 3_600).play(60, broken=REGIONS, version="v3").restart(
        tmp_path
    ).play(1_800, 300)
    assert [(each.alert.key.version, each.alert.resolution) for each in traffic.pages] == [
        ("v2", "version_retired"),
        ("v3", "version_retired"),
    ]
    assert all(len(each.misses) == 20 for each in traffic.pages)
    traffic.now_ms += 85 * DAY
    assert [each.alert.key.version for each in traffic.play(1).pages] == ["v3"]


def test_one_that_came_and_went_in_a_catch_up_is_kept_though_nobody_was_told():
    traffic = Traffic()
    backlog = [traffic.batch(3_600), traffic.batch(120, REGIONS), traffic.batch(7_200)]
    traffic.engine.add(Batch.concatenate(backlog), traffic.now_ms)
    traffic.play(1, catching_up=True).play(1)
    assert not any(alert.is_firing for alert in traffic.model.detector.alerts)
    (incident,) = traffic.pages
    assert incident.missed_as["B"] == pytest.approx(240, rel=0.2)


@pytest.mark.parametrize("broken", [["eu"], ["eu", "us"]])
def test_it_says_in_which_segments_the_fall_is(broken):
    traffic = Traffic(min_recall={"C": 0.8}).play(3_600).play(900, 30, broken=broken).play(900, 30)
    where = traffic.pages[0].concentration
    assert (where.segment_by, sorted(where.values)) == ("region", broken)
    assert where.recall < where.recall_elsewhere - 0.3


@pytest.mark.parametrize(
    "counts", [{"eu": (0, 40)}, {"eu": (0, 3), "us": (2, 2)}, {f"r{n}": (9 * (n % 2), 10) for n in range(20)}]
)
def test_it_names_no_segment_on_one_value_few_examples_or_many_values(counts):
    where = concentration({"region": counts}, 0.9)
    assert where is None or not where.values


def test_a_shadow_version_adds_nothing_to_an_incident_of_all_versions():
    def page(*versions):
        traffic = Traffic(shadow_versions="shadow", segments=[])
        for minute in range(63):
            parts = [traffic.batch(60, REGIONS * (minute >= 60))]
            for version in versions:
                predicted = parts[0].truth if version == "shadow" else parts[0].prediction
                parts.append(replace(parts[0], version=Coded.constant(version, 600), prediction=predicted))
            traffic.engine.add(Batch.concatenate(parts), traffic.now_ms)
            traffic.engine.advance(traffic.now_ms, traffic.now_ms)
        return traffic.pages[0]

    alone, shadowed = page("v2"), page("v2", "shadow")
    assert alone.alert.key.version == ALL_VERSIONS
    assert (shadowed.hits, shadowed.examples) == (alone.hits, alone.examples)


def test_each_class_has_its_latest_misses_through_a_restart(tmp_path):
    traffic = Traffic().play(600, 30).restart(tmp_path).play(10, 1)
    assert [miss.id for miss in traffic.model.latest_misses["C"]] == list(traffic.missed)[-10:]


def test_removing_its_class_ends_an_incident_and_keeps_it(tmp_path):
    traffic = Traffic().play(3_600).play(60, broken=REGIONS).restart(tmp_path, labels=["A", "B"]).play(1)
    assert [each.alert.resolution for each in traffic.pages] == ["reconfigured"]


def test_the_oldest_go_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr(incidents, "MAX_INCIDENTS", 2)
    traffic = Traffic(segments=[]).play(3_600)
    for version in ("v2", "v3", "v4"):
        traffic.play(60, broken=REGIONS, version=version).play(1_800, 300)
    assert 0 < len(traffic.model.incidents) <= 2
    assert traffic.model.incidents[-1].alert.key.version == "v4"


def test_what_is_held_back_stays_bounded():
    log = Traffic().play(20_000, 100).engine._models["default"]._incidents
    assert sum(map(len, log._whole + log._earlier)) < 25_000
    assert sum(map(len, log._newer_misses)) < 25_000


def test_ids_that_are_read_late_give_the_same_misses_and_their_messages_are_let_go(monkeypatch):
    class Unread(Traffic):
        def batch(self, *given, **how):
            batch = super().batch(*given, **how)
            ids = (UnreadId(each.encode(), bytes.decode) for each in batch.id)
            return replace(batch, id=np.fromiter(ids, np.object_))

    kept, keep = [], incidents._last_of_each_class
    monkeypatch.setattr(incidents, "_last_of_each_class", lambda *of: kept.extend(keep(*of)) or keep(*of))
    plain, unread = (kind().play(3_000, 100).play(60, broken=REGIONS).model for kind in (Traffic, Unread))
    assert unread.incidents[0].misses == plain.incidents[0].misses
    assert unread.incidents[0].misses[0].id in Traffic().play(3_000, 100).play(60, broken=REGIONS).missed
    assert {type(each) for rows in kept for each in rows.id} == {str}
