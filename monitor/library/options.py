"""The keywords of the library's calls. They are the keys of `models.NAME` in the configuration."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from monitor.core.model_settings import ModelSettings, validated_settings
from monitor.core.scores import AbsentPolicy
from monitor.library.columns import COLLECTIONS, Column, read_column, text_of


class ReadingOptions(TypedDict, total=False):
    aliases: Mapping[Any, Iterable[Any]]
    multi_label: bool
    separator: str
    indicators: bool
    decision: str | Mapping[str, Any]


class Options(ReadingOptions, total=False):
    absent: AbsentPolicy
    beta: float
    costs: Mapping[Any, float | Mapping[Any, float]]
    groups: Mapping[Any, Iterable[Any]]
    min_recall: float | Mapping[Any, float]


class MonitorOptions(Options, total=False):
    segments: Iterable[str]
    max_versions: int
    max_segment_values: int
    alerts: Mapping[str, Any]
    shadow_versions: Iterable[str]
    rollout: Mapping[str, float]


def label_names(labels: Column) -> list[str]:
    return [name or "" for name in read_column("labels", labels, text_of).to_list()]


def model_settings(labels: Iterable[str], options: Mapping[str, Any]) -> ModelSettings:
    return validated_settings({"labels": list(labels), **_with_names_as_text(options)})


def _with_names_as_text(given: Any, key: object = None) -> Any:
    """So that `costs={1: 100}` names the class that the value 1 has in the data."""
    if isinstance(given, Mapping):
        return {text_of(name): _with_names_as_text(value, name) for name, value in given.items()}
    if isinstance(given, (*COLLECTIONS, range)):
        return list(map(text_of, given))
    return text_of(given) if key == "positive" else given
