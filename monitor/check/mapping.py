"""One topic or file against its field mapping: what its messages hold, and which fields should be mapped."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from monitor.check.sample import TopicSample
from monitor.config.fields import Fields, check_path, parse_path, paths_of
from monitor.config.schema import Config
from monitor.core.labels import LabelSet, as_text
from monitor.core.model_settings import ANY_MODEL
from monitor.sources.guessing import SIDES, hinted_side, is_usual_name
from monitor.sources.parsing import MessageParser, opened, paths_of_value, pick
from monitor.sources.raw_events import RawEvents
from monitor.sources.values import MISSING, FieldType

_SEARCHED_MESSAGES = 500
_MAX_PATHS = 200
_BODY = "$"
_INDEX = re.compile(r"\[\d+\]")


@dataclass(frozen=True)
class SampledField:
    path: str
    values: list[Any]  # One for each event that has the field, nulls included.

    @cached_property
    def given(self) -> list[Any]:
        return [value for value in self.values if value is not None]

    @cached_property
    def spellings(self) -> Counter[str]:
        """Of the values that are not lists or objects."""
        return Counter(as_text(value) for value in self.given if not isinstance(value, list | dict))

    @cached_property
    def has_fractions(self) -> bool:
        return any(type(value) is float and not value.is_integer() for value in self.given)


@dataclass
class Guesses:
    fields: dict[str, str] = field(default_factory=dict)  # Paths by role, for the roles that need one.
    undecided: list[str] = field(default_factory=list)  # Paths of labels that may be truth or prediction.
    has_scores: bool = False  # The prediction needs a decision rule.


class UnreadItems(NamedTuple):
    """A path that takes one item from lists of several."""

    path: str
    list_path: str
    read: int
    items: int
    are_events: bool  # Otherwise they look like one event's alternatives, such as its three best labels.


@dataclass(frozen=True, slots=True)
class TopicReview:
    sample: TopicSample
    mapped: dict[str, SampledField]  # By role.
    unmapped: list[SampledField]
    guesses: Guesses
    unread: UnreadItems | None

    def has(self, role: str) -> bool:
        return role in self.mapped and bool(self.mapped[role].values)

    def spellings(self, role: str) -> list[str]:
        """In the field that is mapped to the role, or else in the one that seems to have it."""
        if self.has(role) and role not in self.guesses.fields:
            return list(self.mapped[role].spellings)
        path, each = self.guesses.fields.get(role), self.guesses.fields.get("each", self.sample.fields.each)
        return list(_read_fields(self.sample, [path], each)[path].spellings) if path else []


def review_topic(config: Config, sample: TopicSample, labels: LabelSet | None) -> TopicReview:
    paths = _paths_by_role(config, sample)
    by_path = _read_fields(sample, set(paths.values()), sample.fields.each)
    mapped = {role: by_path[path] for role, path in paths.items()}
    found = _discover_fields(sample)

    guesses = _guess(found, sample.fields, _unfilled_roles(config, mapped, labels), labels)
    if config.joins and not guesses.fields.keys().isdisjoint(SIDES):  # One side is enough for a topic.
        guesses.undecided = []
    if "prediction" in mapped and _holds_scores(mapped["prediction"], labels):
        guesses.has_scores = True

    intended = {role: field.path for role, field in mapped.items() if field.values} | guesses.fields
    unread = _unread_items(sample, intended)
    if not sample.fields.each:
        if unread and unread.are_events:
            guesses.fields = {"each": unread.list_path, **guesses.fields, **_within_items(unread, intended)}
        elif intended.keys().isdisjoint(SIDES) and (each := _list_of_events(sample, found.values(), labels)):
            guesses.fields["each"] = each
    unmapped = [field for path, field in found.items() if path not in by_path]
    return TopicReview(sample, mapped, unmapped, guesses, unread)


def _unfilled_roles(config: Config, mapped: Mapping[str, SampledField], labels: LabelSet | None) -> set[str]:
    """The roles that are needed, and that their mapped field does not fill."""
    unfilled = {role for role, field in mapped.items() if not field.values}
    if len(config.models) == 1 and ANY_MODEL not in config.models:  # Its events need not name it.
        unfilled.discard("model")
    if config.joins and not unfilled.issuperset(SIDES):  # A topic may well hold only one of the two.
        unfilled.difference_update(SIDES)
    if "correct" in mapped and mapped["correct"].values:
        unfilled.discard("truth")
    # Without a decision rule, fractions that are no labels are confidences, and the label is elsewhere.
    prediction, has_rule = mapped.get("prediction"), any(model.decision for model in config.models.values())
    if prediction and not has_rule and prediction.has_fractions and not _holds_labels(prediction, labels):
        unfilled.add("prediction")
    return unfilled


def _list_of_events(
    sample: TopicSample, found: Iterable[SampledField], labels: LabelSet | None
) -> str | None:
    """The path of the first list whose items hold labels and look like events."""
    lists = (
        _unread_items(sample, {"prediction": each.path}) for each in found if _holds_labels(each, labels)
    )
    return next((each.list_path for each in lists if each and each.are_events), None)


def _paths_by_role(config: Config, sample: TopicSample) -> dict[str, str]:
    """A role that has several paths is numbered from its second."""
    fields = sample.fields
    has_record_times = all(messages.has_record_times for messages in sample.messages)
    paths = {
        "truth": fields.truth,
        "prediction": fields.prediction,
        "correct": fields.correct,
        "confidence": fields.confidence,
        "model": fields.model,
        "version": fields.version,
        "id": fields.id if config.joins else None,
        "time": fields.time_path(has_record_times=has_record_times),
        "event_count": fields.event_count,
        "segment": tuple(config.segment_fields),
        "only": tuple(fields.only),
    }
    return {
        f"{role} {number}" if number > 1 else role: path
        for role, several in paths.items()
        for number, path in enumerate(paths_of(several), 1)
    }


def _read_fields(sample: TopicSample, paths: Collection[str], each: str | None) -> dict[str, SampledField]:
    # With the body among the paths it is parsed whole, so one field of another type hides no other.
    types = dict.fromkeys([_BODY, *paths, *paths_of(each)], FieldType.OTHER)
    parser = MessageParser(types, types)
    parts = [RawEvents(messages, parser) for messages in sample.messages]
    for part in parts if each else ():
        part.expand(str(each), types)
    return {
        path: SampledField(
            path, [each for part in parts for each in part.columns[path].to_list() if each is not MISSING]
        )
        for path in paths
    }


def _discover_fields(sample: TopicSample) -> dict[str, SampledField]:
    """The commonest fields first. Under `each`, they are those of the items and those around the list."""
    each = sample.fields.each
    bodies = [
        body
        for scope in {each, None}
        for body in _subsample(_read_fields(sample, [_BODY], scope)[_BODY].values)
    ]
    found = Counter(path for body in bodies for path in paths_of_value(body, _MAX_PATHS))
    paths = []
    for path, _ in found.most_common(_MAX_PATHS):
        if not each or _before_index(path) != each:
            with suppress(ValueError):  # Some keys cannot be written as a path.
                paths.append(check_path(path))
    fields = _read_fields(sample, paths, each)
    return {field.path: field for field in map(_unwrapped, fields.values()) if field.values}


def _subsample(values: list[Any]) -> list[Any]:
    return values[:: 1 + len(values) // _SEARCHED_MESSAGES]


def _unwrapped(field: SampledField) -> SampledField:
    """A list of one value stands for that value."""
    if field.given and all(isinstance(value, list) and len(value) == 1 for value in field.given):
        return SampledField(
            f"{field.path.removesuffix(_BODY)}[0]", [value and value[0] for value in field.values]
        )
    return field


def _unread_items(sample: TopicSample, paths: Mapping[str, str]) -> UnreadItems | None:
    """Of the prediction's path, or in a topic of truths, of the truth's."""
    side = "prediction" if "prediction" in paths else "truth"
    path = paths.get(side, "")
    for index in _INDEX.finditer(path):
        list_path, before = path[: index.start()] or _BODY, path[: index.start()] + "["
        if any(
            other.startswith(before) and not other.startswith(path[: index.end()]) for other in paths.values()
        ):
            continue  # Each place in the list has a role of its own.
        rest = parse_path(path[index.end() :].removeprefix(".") or _BODY)
        lists = map(opened, _read_fields(sample, [list_path], sample.fields.each)[list_path].given)
        with_field = [
            [item for item in each if pick(item, rest) is not MISSING] for each in lists if type(each) is list
        ]
        if any(len(items) > 1 for items in with_field):
            keys = {key for items in with_field for item in items if isinstance(item, dict) for key in item}
            values = [[pick(item, rest) for item in items] for items in with_field]
            are_events = _are_events(side, paths.get("truth"), keys, values)
            return UnreadItems(
                path, list_path, sum(map(bool, with_field)), sum(map(len, with_field)), are_events
            )
    return None


def _are_events(side: str, truth_path: str | None, keys: Collection[str], lists: list[list[Any]]) -> bool:
    """Whether a list's items are events, and not ranked labels, reviews or a model's named outputs."""
    has_ids = any(is_usual_name("id", key) for key in keys)
    if side == "truth":
        return has_ids or not keys
    if {"name", "data"} <= set(keys):  # The output tensors of KServe and Triton.
        return False
    # A ranking never repeats a label, and holds no vector of scores.
    if any(len(set(map(str, each))) < len(each) or isinstance(each[0], list) for each in lists if each):
        return True
    if truth_path:
        return _INDEX.search(truth_path) is not None
    return has_ids or not any(hinted_side(key) == "prediction" and len(keys) > 1 for key in keys)


def _within_items(unread: UnreadItems, paths: Mapping[str, str]) -> dict[str, str]:
    """The paths that change once `each` names the list."""
    item = _INDEX.match(unread.path, len(unread.list_path.removesuffix(_BODY)))
    assert item
    start, is_bare = unread.path[: item.end()], item.end() == len(unread.path)
    changed = {}
    for role, path in paths.items():
        if role in Fields.model_fields and role != "only":
            if is_bare and path.endswith(item[0]):
                changed[role] = path.removesuffix(item[0]) or _BODY
            elif path.startswith(start):
                changed[role] = path.removeprefix(start).removeprefix(".")
    return changed


def _before_index(path: str) -> str | None:
    return (found := _INDEX.search(path)) and (path[: found.start()] or _BODY)


def _guess(
    found: Mapping[str, SampledField], mapping: Fields, unfilled: Collection[str], labels: LabelSet | None
) -> Guesses:
    """Guesses a field for each role in `unfilled`: by its name first, and then by elimination."""
    taken = {path for role, path in mapping if role not in unfilled and isinstance(path, str)}
    free = [each for each in found.values() if each.path not in taken and each.given]
    with_labels = [each.path for each in free if _holds_labels(each, labels)]
    with_scores = [each.path for each in free if _holds_scores(each, labels)] + _score_maps(free, labels)

    guesses = Guesses()
    for role, paths in (("truth", with_labels), ("prediction", with_labels), ("prediction", with_scores)):
        named = [path for path in paths if hinted_side(path) == role]
        if role in unfilled and role not in guesses.fields and len(named) == 1:
            guesses.fields[role] = named[0]
    open_roles = [role for role in SIDES if role in unfilled and role not in guesses.fields]
    left = [path for path in with_labels if path not in guesses.fields.values()] if labels else []
    if "prediction" in open_roles and len(with_scores) == 1 and labels:  # A truth is never scores.
        guesses.fields["prediction"] = with_scores[0]
        open_roles.remove("prediction")
    if len(open_roles) == len(left) == 1 and hinted_side(left[0]) in (None, *open_roles):
        guesses.fields[open_roles[0]] = left[0]
    elif open_roles:
        guesses.undecided = [path for path in left if hinted_side(path) in (None, *open_roles)]
    guesses.has_scores = guesses.fields.get("prediction") in with_scores

    in_list = _before_index(guesses.fields.get("prediction") or guesses.fields.get("truth") or "")
    for role in ("model", "version", "id"):
        named = [each.path for each in free if each.spellings and is_usual_name(role, each.path)]
        named = [path for path in named if in_list and _before_index(path) == in_list] or named
        if role in unfilled and len(named) == 1:
            guesses.fields[role] = named[0]
    return guesses


def _holds_scores(candidate: SampledField, labels: LabelSet | None) -> bool:
    def is_vector(value: Any) -> bool:
        is_long_enough = isinstance(value, list) and (len(value) == len(labels) if labels else len(value) > 1)
        return is_long_enough and all(type(score) in (int, float) for score in value)

    return 2 * sum(map(is_vector, candidate.given)) > len(candidate.given)


def _holds_labels(candidate: SampledField, labels: LabelSet | None) -> bool:
    if labels is None:
        return bool(candidate.spellings) and not candidate.has_fractions
    matching = sum(times for text, times in candidate.spellings.items() if labels.index(text) < len(labels))
    return 2 * matching > len(candidate.given)


def _score_maps(fields: Iterable[SampledField], labels: LabelSet | None) -> list[str]:
    """Objects with a number under each of several labels."""
    parents = [
        each.path.rpartition(".")[0]
        for each in fields
        if labels and "." in each.path and all(type(value) in (int, float) for value in each.given)
        if labels.index(step := parse_path(each.path)[-1]) < len(labels) and each.path.endswith(f".{step}")
    ]
    return [parent for parent in dict.fromkeys(parents) if parents.count(parent) > 1]
