"""Judges a sample: what is wrong, and the settings that would fix it.

A fault means that nothing could be checked, or that `run` would score little, score wrongly, or drop series.
All else is a warning: some bad messages and some stray labels are normal, and are counted.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from monitor.check.mapping import TopicReview, review_topic
from monitor.check.sample import TopicSample, take_samples
from monitor.config.schema import HTTP_TOPIC, NO_LABELS, Config
from monitor.core.batch import DEFAULT_MODEL, Batch, LabelValue
from monitor.core.columns import Coded
from monitor.core.counts import count_outcomes
from monitor.core.errors import InputError, did_you_mean
from monitor.core.health import Reason
from monitor.core.labels import LabelSet
from monitor.core.matching import Matcher, Undeclared, has_truth
from monitor.core.model_settings import ANY_MODEL, ModelSettings
from monitor.core.text import listed, quoted, utc
from monitor.evaluation.findings import coverage_findings, describe_undeclared, suggest_aliases
from monitor.evaluation.inference import infer_labels
from monitor.evaluation.results import Finding
from monitor.present.metrics.cardinality import estimate_series
from monitor.runtime.memory import describe_pooling, max_unnamed_models
from monitor.sources.guessing import SIDES

_MAX_SUGGESTED = 100  # Labels, or aliases.
_COUNTS_AS = {"truth": "a false positive for the predicted class", "prediction": "a miss"}


class Problem(NamedTuple):
    is_fault: bool
    text: str


class SampledSide(NamedTuple):
    given: int  # Events that have a value on this side.
    undeclared: Undeclared  # With every such value, the commonest first.


@dataclass(frozen=True, slots=True)
class SampledModel:
    name: str
    key: str  # In `models`.
    settings: ModelSettings
    messages: int
    sides: dict[str, SampledSide]  # For `truth` and `prediction`.
    versions: list[str]
    segment_values: dict[str, int]
    series: int
    findings: list[Finding]


@dataclass(frozen=True, slots=True)
class Review:
    topics: list[TopicReview]
    models: list[SampledModel]
    problems: list[Problem]  # Faults first.
    suggestion: dict[str, Any]  # Settings to add to the configuration.
    max_series: int

    @property
    def passed(self) -> bool:
        return not any(problem.is_fault for problem in self.problems)


def review(config: Config, now_ms: int, size: int, timeout_s: float) -> Review:
    """It runs without labels too, since a newcomer may be here to find out what they are."""
    labels = _declared_labels(config)
    if not labels:  # The decoder needs a model, so this one has a label that no message holds.
        config = config.model_copy(update={"models": {ANY_MODEL: ModelSettings(labels=["\0"])}})
    samples = take_samples(config, now_ms, size, timeout_s)
    topics = [review_topic(config, sample, labels) for sample in samples]
    batches = dict(_by_model(config, samples)) if labels else {}
    models = _sampled_models(config, batches) if labels else []

    problems = [problem for topic in topics for problem in _topic_problems(config, topic, now_ms)]
    if not any(sample.size for sample in samples) and config.required_source().topics != [HTTP_TOPIC]:
        problems.append(Problem(True, "there is no message to check; try again once the source has some"))
    problems += _pairing_problems(config, topics)
    problems += [problem for model in models for problem in _model_problems(model)]
    problems += _fleet_problems(config, models, batches.keys()) if labels else [Problem(True, NO_LABELS)]
    problems.sort(key=lambda problem: not problem.is_fault)
    suggestion = _suggested_fields(topics) | _suggested_models(config, topics, models)
    return Review(topics, models, problems, suggestion, config.server.max_series)


def _declared_labels(config: Config) -> LabelSet | None:
    """Of all models, with their aliases."""
    models = list(config.models.values())
    if len(models) <= 1:
        return models[0].label_set() if models else None
    spellings = (each for model in models for each in chain(model.labels, *model.aliases.values()))
    return LabelSet(dict.fromkeys(spellings))


def _sampled_models(config: Config, batches: Mapping[str, Batch]) -> list[SampledModel]:
    """Each model that is configured by name, and as many others as `run` would take."""
    unnamed = sorted(batches.keys() - config.models.keys(), key=lambda name: (-len(batches[name]), name))
    places = max_unnamed_models(config.models)
    names = [*(name for name in config.models if name != ANY_MODEL), *unnamed[:places]]
    return [_sampled_model(config, name, batches.get(name)) for name in names or [DEFAULT_MODEL]]


def _by_model(config: Config, samples: Sequence[TopicSample]) -> Iterator[tuple[str, Batch]]:
    batches = [sample.batch for sample in samples if sample.batch]
    if not batches:
        return
    batch = Batch.concatenate(batches)
    model = batch.model
    if config.joins:  # A truth alone belongs to the model that predicted its id, or to the only one there is.
        ids = [each for sample in samples for each in sample.ids]
        rows = list(zip(ids, batch.model.to_list(), _is_predicted(batch), strict=True))
        model_of = {each: name for each, name, is_predicted in rows if is_predicted}
        names = set(model_of.values()) or config.models.keys() - {ANY_MODEL} or {DEFAULT_MODEL}
        only = next(iter(names)) if len(names) == 1 else ""
        model = Coded.of([name if own else model_of.get(each, only) for each, name, own in rows])
    yield from ((name, batch[rows]) for name, rows in model.groups() if name)


def _is_predicted(batch: Batch) -> list[bool]:
    return [value is not None for value in batch.prediction.to_list()]


def _sampled_model(config: Config, name: str, batch: Batch | None) -> SampledModel:
    key = name if name in config.models else ANY_MODEL
    settings = config.models[key]
    matcher = settings.matcher()
    sides = {side: _sampled_side(matcher, getattr(batch, side).to_list() if batch else []) for side in SIDES}
    predicted = batch[batch.prediction.lookup(lambda value: value is not None, bool)] if batch else None
    versions = sorted(predicted.version.compact().values) if predicted else []
    segment_values = {
        path: len(predicted.segments[path].compact().values) for path in settings.segments if predicted
    }
    series = estimate_series(
        settings, config.windows_s, versions=max(1, len(versions)), segment_values=segment_values
    )
    findings = _coverage(settings, _paired(batch) if config.join else batch) if batch else []
    return SampledModel(
        name, key, settings, len(batch or ()), sides, versions, segment_values, series, findings
    )


def _paired(batch: Batch) -> Batch:
    """The predictions, each with the sampled truth of its id."""
    if batch.id is None:
        return batch
    truths = {
        id: truth for id, truth in zip(batch.id, batch.truth.to_list(), strict=True) if has_truth(truth)
    }
    return replace(batch, truth=Coded.of(map(truths.get, batch.id)))[np.array(_is_predicted(batch))]


def _coverage(settings: ModelSettings, batch: Batch) -> list[Finding]:
    counts = count_outcomes(settings.matcher().outcomes(batch), settings.labels, settings.multi_label)
    return list(coverage_findings(settings.scores(counts), settings)) if counts.events else []


def _sampled_side(matcher: Matcher, values: list[LabelValue]) -> SampledSide:
    given = Counter(filter(has_truth, values))
    spellings: Counter[str] = Counter()
    events = 0
    for value, times in given.items():
        if undeclared := matcher.undeclared(value):
            spellings.update(dict.fromkeys(undeclared, times))
            events += times
    return SampledSide(given.total(), Undeclared(events, tuple(text for text, _ in spellings.most_common())))


def _topic_problems(config: Config, topic: TopicReview, now_ms: int) -> Iterator[Problem]:
    sample, name = topic.sample, topic.sample.topic
    if not sample.size:
        yield Problem(False, f"{name} has no messages, so its mapping is untested")
        return
    if sample.filtered and not sample.accepted:
        yield Problem(True, f"fields.only leaves out every readable message of {name}")
    rejects = [reject for reject in sample.rejects if reject.reason != Reason.TOMBSTONE]
    if rejects:
        text = f"{len(rejects):,} of {sample.size:,} messages of {name} would be rejected"
        yield Problem(len(rejects) > sample.accepted, text)
    if not config.schema_registry and any((reject.value or b"").startswith(b"\0") for reject in rejects):
        yield Problem(False, "a message that begins with byte 0 has a schema id; set schema_registry.url")
    yield from _unread_item_problems(topic)
    yield from (
        Problem(False, text) for text in (*_mapping_warnings(topic), *_time_warnings(config, topic, now_ms))
    )


def _pairing_problems(config: Config, topics: Sequence[TopicReview]) -> Iterator[Problem]:
    truths, predictions = ({key for topic in topics for key in _ids_with(side, topic)} for side in SIDES)
    if predictions and not truths:
        is_unmapped = not config.joins and all("truth" in t.mapped and not t.has("truth") for t in topics)
        fix = "; set fields.truth, or add `join` if it comes in other messages" if is_unmapped else ""
        yield Problem(is_unmapped, f"no sampled message has a truth, and recall needs one{fix}")
    elif truths and not predictions:
        yield Problem(not config.joins, "no sampled message has a prediction; check fields.prediction")
    elif truths and truths.isdisjoint(predictions):
        yield Problem(
            False,
            "no sampled truth has the id of a sampled prediction. That is normal if truth comes much later, "
            f"but check that ids such as {quoted(min(truths))}, {quoted(min(predictions))} are of one kind",
        )


def _model_problems(model: SampledModel) -> Iterator[Problem]:
    key, settings = f"models.{model.key}", model.settings
    labels = "the labels" if model.key == ANY_MODEL else f"{key}.labels"
    for side, seen in model.sides.items():
        if events := seen.undeclared.events:
            yield Problem(
                2 * events > seen.given,
                f'model "{model.name}": '
                f"{describe_undeclared(side, seen.undeclared, settings.labels, seen.given)} "
                f"Each counts as {_COUNTS_AS[side]}. If they are classes, add them to {labels}",
            )
    yield from (Problem(False, f'model "{model.name}": {finding.text}') for finding in model.findings)
    counts = [("versions", len(model.versions), "max_versions")]
    counts += [(f'values of "{path}"', n, "max_segment_values") for path, n in model.segment_values.items()]
    for what, count, cap in counts:
        if (over := count - getattr(settings, cap)) > 0:
            text = f'model "{model.name}" has {over:,} more {what} than {key}.{cap}; those are pooled'
            yield Problem(False, text)


def _fleet_problems(config: Config, models: Sequence[SampledModel], seen: Set[str]) -> Iterator[Problem]:
    if (unnamed := len(seen - config.models.keys())) > (places := max_unnamed_models(config.models)):
        text = f"{unnamed:,} models are not configured by name, and {describe_pooling(places)}"
        yield Problem(False, f"{text}; check fields.model")
    silent = [model.name for model in models if not model.messages]
    if 0 < len(silent) < len(models):
        yield Problem(False, f"no sampled message is of model {listed(silent, quoted)}")
    series, max_series = sum(model.series for model in models), config.server.max_series
    if series > max_series:
        yield Problem(
            True,
            f"the models have about {series:,} series, but a scrape holds at most {max_series:,} "
            "(server.max_series), so segments will be left out, and then older versions. "
            "Use fewer segments or windows, or raise the budget",
        )


def _ids_with(side: str, topic: TopicReview) -> Iterator[str]:
    if batch := topic.sample.batch:
        yield from compress(topic.sample.ids, getattr(batch, side).lookup(has_truth, bool))


def _unread_item_problems(topic: TopicReview) -> Iterator[Problem]:
    if not (unread := topic.unread):
        return
    share = f'"{unread.path}" reads {unread.read:,} of the {unread.items:,} items in "{unread.list_path}"'
    if not unread.are_events:
        yield Problem(
            False, f"{share}, which look like one event's alternatives; if they are events, set fields.each"
        )
    elif topic.sample.fields.each:
        yield Problem(True, f"{share}, and drops the other events; fields.each can open only one list")
    else:
        yield Problem(True, f"{share}, and drops the other events; name that list in fields.each")


def _mapping_warnings(topic: TopicReview) -> Iterator[str]:
    name, guessed = topic.sample.topic, topic.guesses.fields
    if topic.guesses.undecided:
        yield (
            f"{name} has labels in {', '.join(map(quoted, topic.guesses.undecided[:8]))}, "
            "but their names do not say which side they are; set fields.truth and fields.prediction"
        )
    if "id" in topic.mapped and not topic.has("id") and "id" not in guessed:
        yield 'an id outside the body is mapped as fields.id: "@key" or "@header.NAME"'
    for role in ("model", "version"):
        if role in guessed:
            yield f'"{guessed[role]}" looks like the {role}; until it is mapped, all {role}s count as one'
    chosen = topic.sample.fields.model_fields_set - {*SIDES, *guessed}
    for role, field in topic.mapped.items():
        if (role in chosen or role.startswith("segment")) and topic.has("prediction") and not field.values:
            hint = did_you_mean(field.path, [other.path for other in topic.unmapped])
            yield f'no sampled message of {name} has "{field.path}"{hint}'


def _time_warnings(config: Config, topic: TopicReview, now_ms: int) -> Iterator[str]:
    sample = topic.sample
    for cause, messages in sample.replaced_times.items():
        time = "in the future" if cause == "future" else "missing or unreadable"
        yield f"the time is {time} in {messages:,} of {sample.size:,} messages of {sample.topic}"
    if sample.batch and sample.messages[0].has_record_times:
        newest_ms = int(sample.batch.time_ms.max())
        if now_ms - newest_ms > 1000 * max(config.windows_s.values()):
            newest = utc(newest_ms).date()
            yield f"the newest event of {sample.topic}, on {newest}, is older than every window"


def _suggested_fields(topics: Sequence[TopicReview]) -> dict[str, Any]:
    guessed = {topic.sample.topic: topic.guesses.fields for topic in topics if topic.guesses.fields}
    if not guessed:
        return {}
    return {"fields": topics[0].guesses.fields} if len(topics) == 1 else {"topic_fields": guessed}


def _suggested_models(
    config: Config, topics: Sequence[TopicReview], models: Sequence[SampledModel]
) -> dict[str, Any]:
    added: dict[str, dict[str, Any]] = {key: {} for key in config.models}
    if len(config.models) == 1:
        ((key, settings),) = config.models.items()
        has_scores = any(topic.guesses.has_scores for topic in topics)
        if not models and not has_scores and (seen := _labels_seen(topics)):  # Scores need the model's order.
            added[key]["labels"] = seen
        if has_scores and not settings.decision:
            added[key]["decision"] = {"threshold": 0.5} if settings.multi_label else "argmax"
    for key, settings in config.models.items():
        sides = [side for model in models if model.key == key for side in model.sides.values()]
        values = dict.fromkeys(text for side in sides for text in side.undeclared.examples[:_MAX_SUGGESTED])
        if aliases := suggest_aliases(values, settings.labels):
            added[key]["aliases"] = {
                label: [*settings.aliases.get(label, ()), *new] for label, new in aliases.items()
            }
    added = {key: settings for key, settings in added.items() if settings}
    return {"models": added} if added else {}


def _labels_seen(topics: Sequence[TopicReview]) -> list[str]:
    truths, predictions = ([text for topic in topics for text in topic.spellings(role)] for role in SIDES)
    try:
        labels = infer_labels([(truths, predictions)]).labels
    except InputError:  # They do not look like labels.
        return []
    return labels if len(labels) <= _MAX_SUGGESTED else []
