"""What is declared about one model: its labels, how it is scored and how it is watched."""

from collections import Counter
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    ValidationError,
    model_validator,
)

from monitor.core.alert_settings import AlertSettings
from monitor.core.completeness import Completeness
from monitor.core.counts import Counts
from monitor.core.decision import Decider, Decision
from monitor.core.errors import ConfigError, describe_mistakes, did_you_mean
from monitor.core.labels import MAX_LABELS, MAX_NAME_LENGTH, RESERVED_NAMES, LabelSet, as_text
from monitor.core.matching import Matcher
from monitor.core.scores import AbsentPolicy, Scores
from monitor.core.settings import Settings

# The settings under this name apply to every model that has none of its own.
ANY_MODEL = "*"


def _scalar_as_text(given: Any) -> Any:
    return as_text(given) if isinstance(given, (int, float)) else given


def one_or_several(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _number_or_map(given: Any) -> str:
    """Picks one member of a union, so that a mistake is reported once."""
    return "<map>" if isinstance(given, Mapping) else "<number>"


def _number_map_or_file(given: Any) -> str:
    is_path = isinstance(given, str | Path) and not str(given).replace(".", "", 1).isdigit()
    return "<file>" if is_path else _number_or_map(given)


Name = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH), BeforeValidator(_scalar_as_text)
]
Names = Annotated[list[Name], BeforeValidator(one_or_several)]
Recall = Annotated[float, Field(gt=0, le=1)]
Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_RecallOrMap = Annotated[Recall, Tag("<number>")] | Annotated[dict[Name, Recall], Tag("<map>")]
Recalls = Annotated[_RecallOrMap, Discriminator(_number_or_map)]
Baseline = Annotated[_RecallOrMap | Annotated[Path, Tag("<file>")], Discriminator(_number_map_or_file)]
RowCosts = Annotated[
    Annotated[Cost, Tag("<number>")] | Annotated[dict[Name, Cost], Tag("<map>")],
    Discriminator(_number_or_map),
]


class RolloutSettings(Settings):
    margin: float = Field(0.1, gt=0, lt=1)  # A version passes if no class's recall is this far below.


class ModelSettings(Settings):
    labels: list[Name] = Field(min_length=1, max_length=MAX_LABELS)
    aliases: dict[Name, Names] = {}  # Other spellings, by label.
    multi_label: bool = False
    separator: str = Field("|", min_length=1)  # Between the labels of a set that comes as text.
    # Whether [0, 1] marks the second label. It is needed only when the labels are 0 and 1.
    indicators: bool | None = None
    decision: Decision | None = None  # Set when predictions come as scores.

    default_truth: Name | list[Name] | None = None  # For a prediction with none by the join's horizon.
    sampled: bool = False  # Of each predicted class, the events that get a truth are a random sample.

    absent: AbsentPolicy = "exclude"
    beta: float | None = Field(None, gt=0, le=100)
    costs: dict[Name, RowCosts] = {}
    groups: dict[Name, list[Name]] = {}

    segments: list[Name] = Field([], max_length=16)  # Paths of the fields to split by.
    max_versions: int = Field(20, ge=1, le=200)
    max_segment_values: int = Field(50, ge=1, le=1_000)

    baseline: Baseline | None = None
    min_recall: Recalls = {}
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    shadow_versions: Names = []  # Patterns, as in a shell.
    rollout: RolloutSettings = Field(default_factory=RolloutSettings)

    @property
    def task(self) -> str:
        return "multi_label" if self.multi_label else "single_label"

    @property
    def decision_rule(self) -> str:
        return str(self.decision or "given")

    def is_shadow(self, version: str) -> bool:
        return any(fnmatchcase(version, pattern) for pattern in self.shadow_versions)

    def label_set(self) -> LabelSet:
        return LabelSet(self.labels, self.aliases)

    def matcher(self) -> Matcher:
        return Matcher(self.label_set(), multi_label=self.multi_label, separator=self.separator)

    def decider(self) -> Decider | None:
        if self.decision is None:
            return None
        return Decider(self.decision, self.label_set(), multi_label=self.multi_label)

    def scores(self, counts: Counts, completeness: Completeness | None = None) -> Scores:
        completeness = completeness or Completeness(sampled=self.sampled)
        return completeness.scores(counts, self.absent, self.beta or 1.0)

    def per_class(self, recalls: float | Mapping[str, float]) -> dict[str, float]:
        return dict(recalls) if isinstance(recalls, Mapping) else dict.fromkeys(self.labels, recalls)

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        for key, names in (("labels", self.labels), ("segments", self.segments), ("groups", self._grouped())):
            if len(set(names)) < len(names):
                name, times = next(each for each in Counter(names).items() if each[1] > 1)
                raise ValueError(f'{key} lists "{name}" {times} times; list it once')
        declared = set(self.labels)
        if refused := [*filter(str.isspace, declared), *declared.intersection(RESERVED_NAMES.values())]:
            raise ValueError(f'labels cannot hold "{min(refused)}", which is blank or reserved')
        for key, name in self._named_classes():
            if name not in declared:
                raise ValueError(
                    f'{key} names "{name}", which is not a label{did_you_mean(name, self.labels)}'
                )
        for name in self.groups.keys() & declared - set(self._grouped()):
            raise ValueError(
                f'groups has "{name}", as does a label in no group; rename it or add that label to it'
            )
        return self

    @model_validator(mode="after")
    def _check_aliases(self) -> Self:
        labels = LabelSet(self.labels if self.aliases else ())
        owners: dict[str, str] = {}
        for label, alias in ((label, alias) for label, texts in self.aliases.items() for alias in texts):
            if not alias.strip():
                raise ValueError(f"aliases.{label} holds a blank, which always means no value")
            index = labels.index(alias)
            owner = labels.names[index] if index < len(labels) else owners.setdefault(alias, label)
            if owner != label:
                raise ValueError(f'aliases.{label} holds "{alias}", which already stands for "{owner}"')
        return self

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        rule = self.decision and self.decision.rule
        if self.multi_label and self.groups:
            raise ValueError(
                "groups are rolled up from a confusion matrix, which a multi_label model does not have"
            )
        if self.multi_label and rule == "argmax":
            raise ValueError("argmax picks one label; give a multi_label model `decision: {threshold: 0.5}`")
        if self.multi_label and any(isinstance(cost, Mapping) for cost in self.costs.values()):
            raise ValueError("a multi_label model has no confusion cells; give costs one number a class")
        if self.sampled and self.default_truth is not None:
            raise ValueError("default_truth gives every event a truth, so they cannot be `sampled`; set one")
        if self.sampled and self.multi_label:
            raise ValueError("`sampled` goes by predicted class, which a multi_label model does not have")
        if self.default_truth is not None and isinstance(self.default_truth, list) != self.multi_label:
            raise ValueError("default_truth is one label, or for a multi_label model a list, such as []")
        if not self.multi_label and rule == "threshold" and len(self.labels) != 2:
            raise ValueError(
                f"a threshold decides between 2 labels, not {len(self.labels)}; use `decision: argmax`"
            )
        return self

    def _grouped(self) -> list[str]:
        return [label for members in self.groups.values() for label in members]

    def _named_classes(self) -> Iterator[tuple[str, str]]:
        for key, per_class in (
            ("baseline", self.baseline),
            ("min_recall", self.min_recall),
            ("costs", self.costs),
            ("aliases", self.aliases),
        ):
            yield from ((key, name) for name in (per_class if isinstance(per_class, Mapping) else ()))
        for truth, row in self.costs.items():
            yield from ((f"costs.{truth}", name) for name in (row if isinstance(row, Mapping) else ()))
        yield from (("groups", name) for name in self._grouped())
        if self.default_truth is not None:
            yield from (("default_truth", name) for name in one_or_several(self.default_truth))
        if self.decision and self.decision.positive:
            yield "decision.positive", self.decision.positive
        yield from ((f"alerts.{key}", name) for key, name in self.alerts.named_classes())


def validated_settings(given: Mapping[str, Any]) -> ModelSettings:
    """From flags or keywords. A mistake is worded as it would be in a configuration."""
    try:
        return ModelSettings.model_validate(given)
    except ValidationError as error:
        raise ConfigError(describe_mistakes(error)) from None
