"""Opens the configured sources as one, so that the loop need not know which kinds there are."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from itertools import compress
from typing import TYPE_CHECKING, Any

from monitor.config.schema import Config
from monitor.core.errors import ConfigError
from monitor.sources.decoded import Decoded
from monitor.sources.decoder import Decoder
from monitor.sources.files import FileSource
from monitor.sources.http import HttpSource, Requests
from monitor.sources.messages import Messages, Partition, Source, SourceStatus
from monitor.sources.registry import Registry

if TYPE_CHECKING:
    from monitor.sources.kafka.source import KafkaSource

LEARNING_S = 30 * 86_400  # The history from which a first start learns what is normal.
_MAX_WAIT_S = 0.02  # The longest wait on one source while another may have messages.


def open_source(
    config: Config,
    now_ms: int,
    saved: Mapping[str, Any] | None = None,
    *,
    tail: int | None = None,
    requests: Requests | None = None,
) -> Source:
    """`saved` is what `dump` gave. `tail` asks for only the newest records of each Kafka partition.

    Posted events come as `requests`, from a server. Without one there are none.
    """
    settings, saved = config.required_source(), saved or {}
    sources: dict[str, Source] = {}
    if settings.file:
        sources["file"] = FileSource(config, saved.get("file"))
    if settings.kafka:
        sources["kafka"] = _open_kafka(config, now_ms, saved.get("kafka") or {}, tail)
    if settings.http and requests:
        sources["http"] = HttpSource(config, requests, saved.get("http"))
    return Sources(sources, saved)


def kafka_source(
    config: Config,
    now_ms: int,
    saved: Mapping[str, Any] | None = None,
    *,
    tail: int | None = None,
    lookback_s: int | None = None,
) -> "KafkaSource":
    """A partition with no saved position starts `lookback_s` ago: by default, what the windows need."""
    from monitor.sources.kafka.source import KafkaSource  # Slow to import, and other sources do without it.
    from monitor.sources.kafka.upstream import CountsSource

    settings = config.required_source()
    assert settings.kafka
    keys, headers = _keys_and_headers(config)
    return (CountsSource if settings.counts else KafkaSource)(
        settings.kafka,
        start_ms=max(0, now_ms - 1000 * (lookback_s or settings.since or _lookback_s(config))),
        saved=saved,
        keys=keys,
        headers=sorted(headers),
        tail=tail,
    )


def check_source_fits(opened_with: Config, config: Config) -> None:
    """Kafka's keys and headers cost time, so only those that were asked for at the start are read."""
    (had_keys, had_headers), (keys, headers) = map(_keys_and_headers, (opened_with, config))
    if config.required_source().kafka and (keys > had_keys or headers - had_headers):
        raise ConfigError(
            "it reads a record's key or a header that was not read before, which takes a restart"
        )


def _open_kafka(config: Config, now_ms: int, saved: Mapping[str, Any], tail: int | None) -> Source:
    from monitor.sources.kafka.first_start import FirstStart

    settings = config.required_source()
    has_started = any(
        topic in settings.topics and offset is not None
        for topic, _, _, offset, *_ in saved.get("positions", ())
    )
    if has_started or tail is not None or settings.since:
        return kafka_source(config, now_ms, saved, tail=tail)
    return FirstStart(
        lambda lookback_s: kafka_source(config, now_ms, saved, lookback_s=lookback_s),
        wanted_s=_lookback_s(config, LEARNING_S),
        min_s=_lookback_s(config),
    )


def _lookback_s(config: Config, at_least_s: int = 0) -> int:
    """The longest window, and the horizon before it, in which its predictions may have been made."""
    return max(at_least_s, *config.windows_s.values()) + (config.join.horizon if config.join else 0)


def _keys_and_headers(config: Config) -> tuple[bool, set[str]]:
    decoder = Decoder(config, miss_ids=True)
    of_registry = Registry(config.schema_registry).header_names if config.schema_registry else ()
    return decoder.needs_keys, {*decoder.header_names, *of_registry}


class Sources(Source):
    """Several sources, by kind, read in turn."""

    def __init__(self, sources: Mapping[str, Source], saved: Mapping[str, Any]) -> None:
        self._sources = sources
        self._saved = saved  # A kind that is not read now keeps its positions for when it is again.
        self.live = any(source.live for source in sources.values())

    def poll(self, timeout_s: float) -> list[Messages]:
        if len(self._sources) > 1:
            if polled := self._poll_each(0):
                return polled
            timeout_s = min(timeout_s / len(self._sources), _MAX_WAIT_S)
        return self._poll_each(timeout_s)

    def on_decoded(self, topic: str, decoded: Decoded) -> None:
        for source in self._sources.values():
            source.on_decoded(topic, decoded)

    def status(self) -> SourceStatus:
        each = [source.status() for source in self._sources.values()]
        is_live = [source.live for source in self._sources.values()]
        lost: Counter[str] = Counter()
        for status in each:
            lost.update(status.lost_records)
        problems = [status.problem for status in each if status.problem]
        finished = all(status.finished for status in each)
        if not finished and any(status.finished for status in compress(each, is_live)):
            problems.append("the pipe has ended, so nothing more of it will be counted")
        return SourceStatus(
            problem="; ".join(problems) or None,
            partitions={key: value for status in each for key, value in status.partitions.items()},
            lost_records=dict(lost),
            finished=finished,
            upstream_ms=min((s.upstream_ms for s in each if s.upstream_ms is not None), default=None),
            awaits_commit=any(status.awaits_commit for status in each),
        )

    def hold(self, partitions: Collection[Partition]) -> None:
        for source in self._sources.values():
            source.hold(partitions)

    def reconfigure(self, config: Config) -> None:
        for source in self._sources.values():
            source.reconfigure(config)

    def dump(self) -> dict[str, Any]:
        return {**self._saved, **{kind: source.dump() for kind, source in self._sources.items()}}

    def commit(self, positions: Mapping[str, Any]) -> None:
        for kind, source in self._sources.items():
            source.commit(positions[kind])

    def close(self) -> None:
        with ExitStack() as stack:
            for source in self._sources.values():
                stack.enter_context(closing(source))

    def _poll_each(self, timeout_s: float) -> list[Messages]:
        polled: list[Messages] = []
        for source in self._sources.values():
            polled += source.poll(0 if polled else timeout_s)
        return polled
