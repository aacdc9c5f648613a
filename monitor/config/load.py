"""Reads the configuration. Flags win over the environment, and the environment over the file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from monitor.config.schema import Config
from monitor.config.yaml_text import read_yaml
from monitor.core.errors import ConfigError, describe_mistakes
from monitor.core.model_settings import ANY_MODEL

ENV_PREFIX = "RECALL_MONITOR_"
_MAPPING_KEYS = ("fields", "topic_fields", "schema_registry")


def load_config(
    path: Path | None = None,
    *,
    brokers: str | None = None,
    topics: Sequence[str] | None = None,
    counts_topic: str | None = None,
    files: Sequence[Path] | None = None,
    follow: bool = False,
    http: bool = False,
    since: str | None = None,
    labels: str | None = None,
    listen: str | None = None,
    state: Path | None = None,
) -> Config:
    """The keywords are the command line's flags."""
    given = _merged(_resolve_paths(read_yaml(path), path.parent) if path else {}, _from_environment())
    if given.get("join", {}) is None:
        raise ConfigError(f"in {path}: join is empty; write `join: {{horizon: 7d}}`, or remove it")
    if counts_topic:  # Workers share the config, and have applied its mapping already.
        has_confidence = _maps_confidence(given.get("fields")) or _maps_confidence(given.get("topic_fields"))
        given = {key: value for key, value in given.items() if key not in _MAPPING_KEYS}
        given["fields"] = {"confidence": "confidence"} if has_confidence else {}
        topics = [counts_topic]
    source = given["source"] if isinstance(given.get("source"), dict) else {}
    if bool(files) != bool(brokers or topics):  # As when a config for Kafka is tried on a file.
        flagged, other = ("file", "kafka") if files else ("kafka", "file")
        if flagged not in source:
            source.pop(other, None)
    flags = {
        "source": {
            "kafka": {"brokers": brokers, "topics": topics},
            "file": {"path": files, "follow": follow},
            "http": http and not isinstance(source.get("http"), dict),
            "since": since,
            "counts": bool(counts_topic),
        },
        "models": _labels_flag(labels, given.get("models")),
        "server": {"listen": listen},
        "state": state,
    }
    return validate_config(_merged(given, _without_unset(flags)), origin=str(path or "the options"))


def _maps_confidence(fields: Any) -> bool:
    return isinstance(fields, dict) and any(
        [fields.get("confidence"), *map(_maps_confidence, fields.values())]
    )


def validate_config(given: Mapping[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise ConfigError(f"in {origin}: {describe_mistakes(error)}") from None


def split_labels(text: str) -> list[str]:
    return [label.strip() for label in text.split(",")]


def _labels_flag(labels: str | None, models: Any) -> dict[str, Any]:
    if labels is None:
        return {}
    names = list(models) if isinstance(models, dict) and models else [ANY_MODEL]
    if len(names) > 1:
        raise ConfigError(
            f"--labels is for one model, but the config has {len(names)}; set models.NAME.labels"
        )
    return {names[0]: {"labels": split_labels(labels)}}


def _from_environment() -> dict[str, Any]:
    """`RECALL_MONITOR_SOURCE__KAFKA__SASL__PASSWORD` sets `source.kafka.sasl.password`."""
    untyped: dict[str, Any] = dict.fromkeys(Config.model_fields, (dict[str, Any] | str | None, None))
    shape = create_model("Environment", __base__=BaseSettings, **untyped)
    try:
        return _TextEnvironment(
            shape, env_prefix=ENV_PREFIX, env_nested_delimiter="__", env_ignore_empty=True
        )()
    except SettingsError as error:
        raise ConfigError(f"in the {ENV_PREFIX}* environment variables: {error}") from None


class _TextEnvironment(EnvSettingsSource):
    """Values stay text, as in the file, unless they are JSON lists or maps: a password may be digits."""

    def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
        return json.loads(value) if value.startswith(("[", "{")) else value


def _resolve_paths(given: Any, folder: Path, keys: tuple[str, ...] = ()) -> Any:
    """A path in the file is relative to the file, wherever the command is run."""
    if isinstance(given, dict):
        return {key: _resolve_paths(value, folder, (*keys, key)) for key, value in given.items()}
    if isinstance(given, list):
        return [_resolve_paths(value, folder, keys) for value in given]
    if isinstance(given, str) and _is_path(keys, given):
        return str(folder / Path(given).expanduser())
    return given


def _is_path(keys: tuple[str, ...], value: str) -> bool:
    """By its whole place, since a user's label or field may be named `baseline` or `source_file` too."""
    match keys:
        case ("state",) | ("source", "file", "path"):
            return value != "-"
        case ("source" | "server" | "schema_registry", *_, last):
            return last.endswith("_file")
        case ("models", _, "baseline"):
            return not value.replace(".", "", 1).isdigit()  # Otherwise it is a recall.
    return False


def _without_unset(flags: dict[str, Any]) -> dict[str, Any]:
    pruned = {
        key: _without_unset(value) if isinstance(value, dict) else value for key, value in flags.items()
    }
    return {key: value for key, value in pruned.items() if value}


def _merged(base: dict[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_maps = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_maps else value
    return merged
