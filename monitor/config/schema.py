"""The configuration file."""

from collections import Counter
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from monitor.config.fields import Fields, check_path
from monitor.config.kafka import KafkaSettings
from monitor.config.registry import RegistrySettings
from monitor.config.server import ServerSettings, TokenSettings
from monitor.core.durations import Seconds, parse_duration_s
from monitor.core.errors import ConfigError, did_you_mean
from monitor.core.model_settings import ModelSettings, Name, one_or_several
from monitor.core.settings import Settings

STANDARD_INPUT = Path("-")
HTTP_TOPIC = "http"
NO_LABELS = "no labels are declared; give --labels A,B,C, or `models` in the config"


def _check_duration(text: str) -> str:
    parse_duration_s(text)
    return text


def _names_of(topic: str) -> list[str]:
    """The longest first.

    >>> _names_of("/data/labels/*.csv")
    ['/data/labels/*.csv', 'data/labels/*.csv', 'labels/*.csv', '*.csv']
    """
    parts = Path(topic).parts
    return [topic, *("/".join(parts[first:]) for first in range(1, len(parts)))]


class FileSettings(Settings):
    path: Annotated[list[Path], BeforeValidator(one_or_several), Field(min_length=1)]
    follow: bool = False


class HttpSettings(TokenSettings):
    """Its token is for posting events, and must differ from the server's."""

    section = "source.http"


class SourceSettings(Settings):
    """Any of the three kinds, read together."""

    kafka: KafkaSettings | None = None
    file: FileSettings | None = None
    http: HttpSettings | None = None
    since: Seconds | None = None  # How far back in Kafka a first start begins.
    counts: bool = False  # It holds counts made upstream, so predictions are labels whatever rule made them.

    @field_validator("http", mode="before")
    @classmethod
    def _accept_a_switch(cls, given: Any) -> Any:
        if isinstance(given, str | bool):
            return {} if TypeAdapter(bool).validate_python(given) else None
        return given

    @model_validator(mode="after")
    def _check_some(self) -> Self:
        if not self.topics:
            raise ValueError("give kafka, file or http")
        if self.since and not self.kafka:
            raise ValueError("since is for Kafka; files are read whole")
        if len(set(self.topics)) < len(self.topics):
            raise ValueError(f'"{Counter(self.topics).most_common(1)[0][0]}" names two sources; keep one')
        return self

    @property
    def topics(self) -> list[str]:
        """A file or a pattern is a topic named by its path, and posted events are the topic `http`."""
        files = dict.fromkeys(map(str, self.file.path if self.file else ()))
        return [*(self.kafka.topics if self.kafka else ()), *files, *([HTTP_TOPIC] if self.http else ())]

    @property
    def keeps_state(self) -> bool:
        """By default. Files alone can simply be read again."""
        return bool(self.kafka or self.http)

    @property
    def acknowledges(self) -> bool:
        """Senders are told that their events are saved, and will not send them again."""
        return self.http is not None

    def topic_of(self, name: str) -> str:
        """The entry of `topics` that a file was found by: itself, a pattern or a folder."""
        if name in self.topics or not self.file:
            return name
        found = (path for path in self.file.path if fnmatch(name, str(path).replace("**/", "*")))
        within = (path for path in self.file.path if Path(name).is_relative_to(path))
        return str(next(chain(found, within), name))


class JoinSettings(Settings):
    horizon: Seconds = 7 * 86_400


class Config(Settings):
    source: SourceSettings | None = None
    fields: Fields = Field(default_factory=Fields)
    topic_fields: dict[str, Fields] = {}  # For one topic or file, what differs from `fields`.
    schema_registry: RegistrySettings | None = None
    models: dict[Name, ModelSettings] = Field({}, max_length=1_000)
    windows: list[Annotated[str, AfterValidator(_check_duration)]] = Field(
        ["5m", "1h", "24h"], min_length=1, max_length=8
    )
    join: JoinSettings | None = None
    server: ServerSettings = Field(default_factory=ServerSettings)
    state: Path | None = None

    @property
    def windows_s(self) -> dict[str, int]:
        return {name: parse_duration_s(name) for name in self.windows}

    @property
    def segment_fields(self) -> list[str]:
        return list(dict.fromkeys(field for model in self.models.values() for field in model.segments))

    @property
    def reads_counts(self) -> bool:
        return bool(self.source and self.source.counts)

    @property
    def joins(self) -> bool:
        """Whether messages are matched by id here. With counts, `join` describes the job that wrote them."""
        return bool(self.join) and not self.reads_counts

    def required_source(self) -> SourceSettings:
        """For the commands that read one, which need labels too."""
        if self.source is None:
            raise ConfigError(
                "there is nothing to read; give --brokers and --topic, --file, --http, or --config"
            )
        if not self.models:
            raise ConfigError(NO_LABELS)
        for name, model in self.models.items():
            if model.default_truth is not None and not (self.join or self.reads_counts):
                raise ConfigError(
                    f"models.{name}.default_truth is given once join.horizon passes; add `join`"
                )
        return self.source

    def fields_of(self, topic: str) -> Fields:
        """A file goes by its path or the pattern that found it, or by the end of either."""
        entry = self.source.topic_of(topic) if self.source and self.topic_fields else topic
        names = [*_names_of(topic), *_names_of(entry)]
        own = next((self.topic_fields[name] for name in names if name in self.topic_fields), None)
        return self.fields.overridden_by(own) if own else self.fields

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for length_s, times in Counter(map(parse_duration_s, self.windows)).items():
            if times > 1:
                raise ValueError(f"windows has {times} windows of {length_s} s; keep one")
        for field in self.segment_fields:
            check_path(field)
        if self.reads_counts and any(model.default_truth is not None for model in self.models.values()):
            raise ValueError("default_truth needs the predictions one by one, so it cannot be used on counts")
        topics = self.source.topics if self.source else []
        unknown = self.topic_fields.keys() - {name for topic in topics for name in _names_of(topic)}
        if topics and unknown:
            name = min(unknown)
            raise ValueError(
                f'topic_fields names "{name}", which is not a source{did_you_mean(name, topics)}'
            )
        for fields in map(self.fields_of, topics):
            if self.joins and fields.id is None:
                raise ValueError("join matches messages by id, so fields.id cannot be null")
            if not self.joins and fields.prediction is None:
                raise ValueError("fields.prediction is null; messages that hold only a truth need `join`")
        return self
