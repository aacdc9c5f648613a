"""Promote or roll back: each version's verdict against its champion, worked out from the windows' counts.

1. The champion is the older version that has served the most beside it, or else the one that served last.
   A shadow version is never a champion, and one that fails only if no other serves.
2. Beside each other, both are scored over the same stretch of time, so that a hard day hits both.
3. A class fails if its recall is below the champion's, and passes if it is within the margin of it. Each is
   a mixture sequential probability ratio test (Robbins), so it may be looked at any number of times.
4. A version fails if any watched class fails, and passes only if all of them pass. A class that the
   detector is paging for does not pass.
5. Against a champion that served before, days differ too. A pass then allows for how much the champion's own
   recall varied. A fail takes a fall far beyond that, or a page from the detector, which knows the history.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isnan, log
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from monitor.core.columns import Bools, Floats, Ints
from monitor.core.labels import ARRIVED
from monitor.core.scores import Z_95, Scores
from monitor.core.streams import OVERFLOW, Stream
from monitor.core.window import SLOTS, WindowView
from monitor.detector.alerts import ALL_VERSIONS, RECALL_DROP

if TYPE_CHECKING:
    from monitor.engine.snapshot import ModelSnapshot

Verdict = Literal["pass", "fail", "undecided"]
VERDICTS: tuple[Verdict, ...] = "pass", "fail", "undecided"

# Odds of 20 to 1 would give errors of 5% if the tests were exact. They are not at a recall near 1.
_ODDS = 40
_LIKELY_FALL = 0.4  # The size of fall that the test of a fail is quickest for.
_DAY_TO_DAY = 0.2  # The standard deviation allowed for between two days' recalls, for a fail by rule 5.
_MINOR_SHARE = 0.25  # Of all versions' predictions.
_GROWTH = np.geomspace(1, 1_000, 60)[:, np.newaxis]  # Multiples of the examples so far, to forecast a pass.


@dataclass(frozen=True, slots=True)
class ClassVerdict:
    verdict: Verdict
    recall: float | None
    champion_recall: float | None
    examples: int
    champion_examples: int
    wait_s: float | None  # About how long until it passes, if it is undecided and on course to.


@dataclass(frozen=True, slots=True)
class VersionVerdict:
    verdict: Verdict = "undecided"
    champion: str | None = None
    is_concurrent: bool = False  # Otherwise the champion served before it.
    classes: Mapping[str, ClassVerdict] = field(default_factory=dict)  # Those that are watched.
    wait_s: float | None = None

    @property
    def waiting_for(self) -> list[str]:
        return [name for name, each in self.classes.items() if each.verdict == "undecided"]


def verdicts_of(model: "ModelSnapshot") -> dict[str, VersionVerdict]:
    versions = [each for each in model.versions if each in model.counts.streams and each.version != OVERFLOW]
    if len(versions) < 2:
        return {each.version: VersionVerdict() for each in versions}
    names = sorted(model.counts.windows, key=lambda name: model.counts.windows[name].slot_ms)
    *shorter, longest = (_Traffic.of(model, name, versions) for name in names)
    served = {version: longest.predictions[version].sum() for version in versions}
    finest = {  # The shortest window that holds all of the version.
        version: next(
            (each for each in shorter if each.predictions[version].sum() >= served[version]), longest
        )
        for version in versions
    }

    def age(version: Stream) -> tuple[bool, int, bool]:
        """Of two that start together, one with a minor share of the traffic is the newer."""
        is_minor = served[version] < _MINOR_SHARE * sum(served.values())
        return model.settings.is_shadow(version.version), finest[version].start_ms(version), is_minor

    verdicts = {}
    older: dict[Stream, bool] = {}  # With whether it fails.
    for version in sorted(versions, key=age):
        verdict = _judge(model, version, older, finest[version], longest) if older else VersionVerdict()
        verdicts[version.version] = verdict
        if not model.settings.is_shadow(version.version):
            older[version] = verdict.verdict == "fail"
    return verdicts


class _Traffic(NamedTuple):
    """When each version served, as finely as one window tells. The arrays have an entry for each slot."""

    window: str
    view: WindowView
    starts_ms: Ints
    predictions: dict[Stream, Floats]
    is_present: dict[Stream, Bools]  # With a prediction or a label.

    @staticmethod
    def of(model: "ModelSnapshot", window: str, versions: list[Stream]) -> "_Traffic":
        view, numbers = model.counts.windows[window], [model.counts.numbers[each] for each in versions]
        size = max(numbers) + 1
        predictions, cells = np.zeros((2, size, len(view.slots)))
        for slot, start_ms in enumerate(view.slots):
            each = view.of_slots([start_ms], numbers)
            predictions[:, slot] = np.bincount(each.stream, each.counts * (each.truth == ARRIVED), size)
            cells[:, slot] = np.bincount(each.stream, minlength=size)
        return _Traffic(
            window,
            view,
            np.fromiter(view.slots, np.int64, len(view.slots)),
            dict(zip(versions, predictions[numbers], strict=True)),
            dict(zip(versions, cells[numbers] > 0, strict=True)),
        )

    def start_ms(self, version: Stream) -> int:
        """Of its first slot with a prediction."""
        starts_ms = self.starts_ms[self.predictions[version] > 0]
        return int(starts_ms[0]) if len(starts_ms) else self.view.start_ms

    def last_start_ms(self, version: Stream) -> int:
        """Of its last slot with a prediction, or 0."""
        return int(self.starts_ms[self.predictions[version] > 0].max(initial=0))

    def end_ms(self, version: Stream) -> int:
        """Of its last slot with a prediction or a label, or 0."""
        return int((self.starts_ms[self.is_present[version]] + round(self.view.slot_ms)).max(initial=0))


def _judge(
    model: "ModelSnapshot", version: Stream, older: Mapping[Stream, bool], finest: _Traffic, longest: _Traffic
) -> VersionVerdict:
    start_ms = finest.start_ms(version)
    champion, is_concurrent = _champion(version, older, finest, longest)
    if is_concurrent:
        end_ms = finest.end_ms(champion)
        ours, theirs = (
            model.scores_between(finest.window, [each], start_ms, end_ms) for each in (version, champion)
        )
    else:
        ours, theirs = (model.scores(longest.window, [each]) for each in (version, champion))
    (recall, examples), (champion_recall, champion_examples) = _evidence(ours), _evidence(theirs)

    labels, margin = model.settings.labels, model.settings.rollout.margin
    watched = [index for index, name in enumerate(labels) if name not in model.settings.alerts.ignore]
    between_days = 0.0 if is_concurrent else _DAY_TO_DAY**2
    against = _log_odds_of_a_fall(recall, examples, champion_recall, champion_examples, between_days)
    fails = against > log(_ODDS * max(len(watched), 1))
    dispersion = np.ones(len(labels))
    if not is_concurrent:
        fails |= _paging(model, [version.version])
        dispersion = _dispersion(model, longest.window, champion)

    # Row 0 is the evidence so far, and the others what it would be after ever more of the same.
    more = _GROWTH * examples / dispersion, (_GROWTH if is_concurrent else 1) * champion_examples / dispersion
    would_pass = _log_odds_within(recall, more[0], champion_recall, more[1], margin) > log(_ODDS)
    would_pass &= (examples > 0) & (champion_examples > 0) & ~_paging(model, [version.version, ALL_VERSIONS])
    age_s = max(model.counts.delays.now_s - start_ms / 1000, 1)
    total_s = age_s * _GROWTH[would_pass.argmax(axis=0), 0]
    in_reach = would_pass.any(axis=0) & (total_s <= longest.view.slot_ms * SLOTS / 1000)

    classes = {}
    for index in watched:
        verdict: Verdict = "fail" if fails[index] else "pass" if would_pass[0, index] else "undecided"
        classes[labels[index]] = ClassVerdict(
            verdict,
            recall=_number(ours.recall[index]),
            champion_recall=_number(theirs.recall[index]),
            examples=int(ours.counts.support[index]),
            champion_examples=int(theirs.counts.support[index]),
            wait_s=float(total_s[index] - age_s) if verdict == "undecided" and in_reach[index] else None,
        )
    return _of_all_classes(champion.version, is_concurrent, classes)


def _number(value: float) -> float | None:
    return None if isnan(value) else float(value)


def _champion(
    version: Stream, older: Mapping[Stream, bool], finest: _Traffic, longest: _Traffic
) -> tuple[Stream, bool]:
    """Rule 1. It is beside the version if it still serves, or did for half of the version's predictions."""
    is_since_start = finest.starts_ms >= finest.start_ms(version)

    def rank(each: Stream) -> tuple[bool, float, int, float]:
        beside = finest.predictions[each][is_since_start].sum()
        return (
            beside > 0 and not older[each],
            beside,
            longest.last_start_ms(each),
            longest.predictions[each].sum(),
        )

    champion = max(older, key=rank)
    last_ms, ours = finest.last_start_ms(champion), finest.predictions[version]
    still_serves = last_ms >= finest.last_start_ms(version)
    return champion, bool(still_serves or ours[finest.starts_ms < last_ms].sum() > ours.sum() / 2)


def _of_all_classes(
    champion: str, is_concurrent: bool, classes: Mapping[str, ClassVerdict]
) -> VersionVerdict:
    found = {each.verdict for each in classes.values()}
    if "fail" in found or found == {"pass"}:
        return VersionVerdict("fail" if "fail" in found else "pass", champion, is_concurrent, classes)
    waits_s = [each.wait_s for each in classes.values() if each.verdict == "undecided"]
    wait_s = None if None in waits_s else max(filter(None, waits_s), default=None)
    return VersionVerdict("undecided", champion, is_concurrent, classes, wait_s)


def _evidence(scores: Scores) -> tuple[Floats, Floats]:
    """Each class's recall, and the number of plain examples that would give as wide an interval.

    That is fewer than the support where labels are late, sampled or weighted.
    """
    bounds = np.array(scores.recall_interval)
    recall = np.where(np.isnan(scores.recall), bounds.mean(axis=0), scores.recall)  # It may have only bounds.
    with np.errstate(divide="ignore", invalid="ignore"):
        by_bound = Z_95**2 * bounds * (1 - bounds) / (recall - bounds) ** 2
    by_bound = np.where(np.abs(recall - bounds) > 1e-9, by_bound, np.inf)
    return np.nan_to_num(recall), np.minimum(by_bound.min(axis=0), scores.counts.support) * ~np.isnan(recall)


def _log_odds(squared_z: Floats, variance: Floats, likely_size: float) -> Floats:
    """For a positive effect against none, under a half-normal prior of this scale. It holds for z above 2."""
    ratio = likely_size**2 / variance
    odds: Floats = squared_z / 2 * ratio / (1 + ratio) - np.log1p(ratio) / 2 + log(2)
    return odds


def _log_odds_of_a_fall(ours: Floats, n: Floats, theirs: Floats, m: Floats, between_days: float) -> Floats:
    """By the binomial likelihood ratio, since a normal approximation overrates a good class's misses."""
    n, m = n.clip(1e-9), m.clip(1e-9)
    pooled = ((ours * n + theirs * m) / (n + m)).clip(1e-9, 1 - 1e-9)
    squared_z = 2 * (n * _divergence(ours, pooled) + m * _divergence(theirs, pooled))
    variance = (theirs - ours) ** 2 / squared_z.clip(1e-12) + 1e-12
    squared_z *= (ours < theirs) * variance / (variance + between_days)
    return _log_odds(squared_z, variance + between_days, _LIKELY_FALL)


def _log_odds_within(ours: Floats, n: Floats, theirs: Floats, m: Floats, margin: float) -> Floats:
    """Each side is given one more hit and one more miss (Agresti and Caffo)."""
    ours, theirs = (ours * n + 1) / (n + 2), (theirs * m + 1) / (m + 2)
    variance = ours * (1 - ours) / (n + 2) + theirs * (1 - theirs) / (m + 2)
    return _log_odds((ours - theirs + margin).clip(0) ** 2 / variance, variance, margin)


def _divergence(share: Floats, usual: Floats) -> Floats:
    share = share.clip(1e-12, 1 - 1e-12)
    divergence: Floats = share * np.log(share / usual) + (1 - share) * np.log((1 - share) / (1 - usual))
    return divergence


def _dispersion(model: "ModelSnapshot", window: str, champion: Stream) -> Floats:
    """How many times a binomial's variance its recall had, from one twelfth of the window to the next."""
    counts = [each.counts for each in model.slot_scores(window, [champion], pooled=SLOTS // 12).values()]
    if not counts:
        return np.ones(len(model.settings.labels))
    hits, support = np.array([each.tp for each in counts]), np.array([each.support for each in counts])
    recall = hits.sum(axis=0) / support.sum(axis=0).clip(1)
    pearson = ((hits - recall * support) ** 2 / (support * recall * (1 - recall)).clip(1e-9)).sum(axis=0)
    dispersion: Floats = (pearson / ((support > 0).sum(axis=0) - 1).clip(1)).clip(1)
    return dispersion


def _paging(model: "ModelSnapshot", versions: list[str]) -> Bools:
    alerts = (each.key for each in model.detector.alerts if each.is_firing and each.level == "page")
    names = {key.class_name for key in alerts if key.name == RECALL_DROP and key.version in versions}
    return np.array([name in names for name in model.settings.labels])
