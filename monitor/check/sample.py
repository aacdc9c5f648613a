"""Reads some messages as `run` would, but with no saved position: a topic's newest, or a file's first."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from monitor.config.fields import Fields
from monitor.config.schema import Config
from monitor.core.batch import Batch
from monitor.core.errors import InputError
from monitor.sources.decoded import Decoded, Reject
from monitor.sources.decoder import Decoder
from monitor.sources.messages import Messages, Partition, Source
from monitor.sources.opening import open_source
from monitor.sources.registry import Registry

MAX_MESSAGES = 200_000
MAX_BYTES = 128 * 2**20
_POLL_S = 0.1
_GRACE_S = 1.0  # A new topic or a change of leader is a problem for a moment.


@dataclass(frozen=True)
class TopicSample:
    """Of one topic, file or pattern."""

    topic: str
    fields: Fields
    messages: Sequence[Messages]  # As JSON, less those that the schema registry could not turn into it.
    decoded: Sequence[Decoded]
    rejects: Sequence[Reject]

    @cached_property
    def batch(self) -> Batch | None:
        """The accepted messages, if there are any."""
        batches = [part.batch for part in self.decoded if len(part.batch)]
        return Batch.concatenate(batches) if batches else None

    @property
    def ids(self) -> list[str]:
        """One for each accepted message. Without `join` they are all blank."""
        return [""] * self.accepted if not self.batch or self.batch.id is None else self.batch.id.tolist()

    @property
    def accepted(self) -> int:
        return len(self.batch or ())

    @property
    def filtered(self) -> int:
        return sum(part.filtered for part in self.decoded)

    @property
    def size(self) -> int:
        return self.accepted + self.filtered + len(self.rejects)

    @property
    def replaced_times(self) -> Counter[str]:
        return sum((Counter(part.replaced_times) for part in self.decoded), Counter())


def take_samples(config: Config, now_ms: int, size: int, timeout_s: float) -> list[TopicSample]:
    """About `size` messages of each partition. Raises if the source or the registry cannot be read."""
    settings = config.required_source()
    registry = config.schema_registry and Registry(config.schema_registry)
    if registry:
        registry.ping()
    may_be_pipe = bool(settings.file and not settings.file.follow)
    polled = defaultdict(list)
    with closing(open_source(config, now_ms, tail=size)) as source:
        decoder = Decoder(config, live=source.live)
        read = _read(source, size, timeout_s, may_be_pipe=may_be_pipe)
        read_bytes = 0
        for messages, rejects in chain.from_iterable(
            registry.unwrap_chunks(each) if registry else [(each, [])] for each in read
        ):
            polled[settings.topic_of(messages.topic)].append((messages, rejects))
            read_bytes += sum(map(len, filter(None, messages.values)))
            if read_bytes >= MAX_BYTES:
                break

    samples = []
    for topic in settings.topics:
        readable = [messages for messages, _ in polled[topic] if len(messages)]
        decoded = [decoder.decode(messages, now_ms) for messages in readable]
        rejects = [*chain(*(rejects for _, rejects in polled[topic]), *(part.rejects for part in decoded))]
        samples.append(TopicSample(topic, config.fields_of(topic), readable, decoded, rejects))
    return samples


def _read(source: Source, size: int, timeout_s: float, *, may_be_pipe: bool) -> Iterator[Messages]:
    """A pipe looks caught up whenever its writer pauses, so it is read until it ends or has given enough."""
    deadline_s = time.monotonic() + timeout_s
    connecting, healthy_at_s = source.status().problem, time.monotonic()
    read: Counter[Partition] = Counter()
    while True:
        for messages in source.poll(_POLL_S):
            read.update((messages.topic, number) for number in messages.partitions.tolist())
            yield messages
        status, now_s = source.status(), time.monotonic()
        if status.problem in (None, connecting):
            healthy_at_s = now_s
        if status.problem and (now_s > deadline_s or now_s > healthy_at_s + _GRACE_S):
            raise InputError(status.problem)

        full = {partition for partition, messages in read.items() if messages >= size}
        source.hold(full)
        drained = {key for key, each in status.partitions.items() if each.caught_up and not may_be_pipe}
        has_all = status.finished or (status.up and status.partitions.keys() <= full | drained)
        if has_all or read.total() >= MAX_MESSAGES:
            return
        if now_s > deadline_s:
            if not read:
                raise InputError(f"no message came within {timeout_s:g} s; allow longer with --timeout")
            return
