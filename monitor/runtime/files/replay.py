"""The engine of `run` over a file or a topic's past: the alerts that a configuration would have raised."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from monitor.config.schema import Config
from monitor.core.counts import Counts
from monitor.core.errors import ConfigError, InputError
from monitor.core.health import Result
from monitor.core.model_settings import ANY_MODEL
from monitor.core.text import counted
from monitor.detector.alerts import Alert
from monitor.engine.engine import MAX_UNNAMED_MODELS, Engine
from monitor.engine.snapshot import Snapshot
from monitor.runtime.files.baselines import read_baselines
from monitor.runtime.files.history import MAX_OUTLIER_SHARE, History
from monitor.runtime.files.replay_notes import notes_on_file, notes_on_scores, notes_on_topics
from monitor.runtime.reader import Reader
from monitor.runtime.scorer import Scorer
from monitor.sources.decoded import Decoded
from monitor.sources.messages import Partition
from monitor.sources.opening import open_source
from monitor.sources.places import Places
from monitor.sources.tables.events import END_OF_TIME_MS, EventFile, Models
from monitor.sources.tables.files import ReadOptions
from monitor.sources.tables.labelling import Labelling, Spellings

# Is told the stage, how much of it is done, and how much there is in all if that is known.
OnProgress = Callable[[str, int, int | None], None]

_MAX_PAGE_SPAN_MS = 3_000 * 86_400_000  # With its margin, just within the longest window.
_POLL_S = 0.2
_TIMEOUT_S = 15.0


@dataclass(frozen=True)
class Replay:
    """Its history is kept until the stack that it was read with closes."""

    source: str
    history: History
    config: Config  # With the models and the join that apply.
    notes: list[str]  # Playing adds to them.
    on_progress: OnProgress
    is_timed: bool = True  # Otherwise second N of the epoch is row N + 1.
    places: Places | None = None  # Without them, a position is a row of the file.

    def play(self) -> tuple[list[Alert], Snapshot]:
        """The alerts that fired or resolved, and the last snapshot."""
        changes, snapshot = self._play(self.config.windows_s, "Replaying")
        self.notes.extend(notes_on_scores(snapshot))
        return changes, snapshot

    def with_whole_window(self, snapshot: Snapshot) -> Snapshot:
        """The last snapshot, with a window that holds every row."""
        span_ms, outliers = self.history.span_without_outliers(_MAX_PAGE_SPAN_MS)
        if outliers:
            self.notes.append(f"The page leaves out {counted(outliers, 'event')} from long before the rest.")
        hours = span_ms // 3_000_000 + 1  # A little over, as a window's oldest slot is partly gone.
        if 3600 * hours <= max(self.config.windows_s.values()):
            return snapshot
        # A longer window keeps versions for longer, and so might change the alerts if it were there too.
        _, whole = self._play({**self.config.windows_s, f"{hours}h": 3600 * hours}, "Drawing")
        counts = {model.name: model.counts for model in whole.models}
        drawn = (replace(each, counts=counts.get(each.name, each.counts)) for each in snapshot.models)
        return replace(snapshot, models=tuple(drawn))

    def snapshots(self, times_ms: range) -> Iterator[Snapshot]:
        """What a scrape would have shown at each of these times."""
        with self._scorer(self.config.windows_s) as scorer:
            for done, (batch, time_ms) in enumerate(self.history.in_steps(times_ms)):
                if len(batch):
                    scorer.add(batch, time_ms - 1)
                scorer.advance(time_ms, time_ms - 1)
                self.on_progress("Scraping", done, len(times_ms))
                yield replace(scorer.snapshot(time_ms - 1), now_ms=time_ms)

    def _play(self, windows_s: Mapping[str, int], stage: str) -> tuple[list[Alert], Snapshot]:
        changes: list[Alert] = []
        rows = clock_ms = watermark_ms = 0
        with self._scorer(windows_s) as scorer:
            for batch, clock_ms, watermark_ms in self.history:
                scorer.add(batch, clock_ms)
                changes += scorer.advance(watermark_ms, clock_ms, catching_up=True)
                rows += len(batch)
                self.on_progress(stage, rows, self.history.rows)
            changes += scorer.finish(watermark_ms)
            return changes, scorer.snapshot(clock_ms)

    @contextmanager
    def _scorer(self, windows_s: Mapping[str, int]) -> Iterator[Scorer]:
        models, horizon_s = self.config.models, self.config.join.horizon if self.config.join else 0
        with ExitStack() as stack:
            join = None
            if self.config.join:
                from monitor.runtime.files.joining import TemporaryJoin  # Seldom needed, and slow to import.

                join = TemporaryJoin(horizon_s, stack, models)
                if not self.is_timed:
                    join.lift_horizon()
            engine = Engine(models, windows_s, self._validation, horizon_s)
            yield Scorer(engine, self.history.counts.copy(), join)

    @cached_property
    def _validation(self) -> Mapping[str, Counts]:
        return read_baselines(self.config.models)


def of_file(
    path: Path,
    options: ReadOptions,
    config: Config,
    overrides: Mapping[str, Any],
    stack: ExitStack,
    on_progress: OnProgress,
) -> Replay:
    """`overrides` apply to every model."""
    if "labels" in overrides and len(config.models) > 1:
        raise ConfigError(f"--labels is for one model, but the config has {len(config.models)}")
    file = EventFile(path, options, stack, config)
    given = {name: dict(settings) for name, settings in config.models.items()} or {ANY_MODEL: {}}
    labellings = {name: Labelling({**each, **overrides}, [file]) for name, each in given.items()}
    models: Models = {name: labelling.reading for name, labelling in labellings.items()}
    history = _read_file(file, models, stack, on_progress)
    notes: list[str] = []
    if not config.models and not labellings[ANY_MODEL].is_declared:
        models, notes = _inferred(file, history, labellings[ANY_MODEL])
    notes += notes_on_file(file, history, models)
    config = config.model_copy(update={"models": models, "join": file.join, "source": None})
    return Replay(file.name, history, config, notes, on_progress, is_timed=file.fields.time is not None)


def of_sources(config: Config, stack: ExitStack, on_progress: OnProgress) -> Replay:
    """Reads what a first start of `run` would, up to the present end. It saves and commits nothing."""
    source = config.required_source()
    name = ", ".join(source.topics)
    if (
        source.file and not source.kafka
    ):  # Followed files would put every event without a time at the present.
        finished = source.model_copy(update={"file": source.file.model_copy(update={"follow": False})})
        config = config.model_copy(update={"source": finished})
    with closing(Reader(config, open_source(config, _now_ms()))) as reader:
        if reader.source.live and not source.kafka:
            raise ConfigError("to replay a pipe, give it as FILE")
        history = History(_to_the_end(reader), stack, lambda rows: on_progress("Reading", rows, None))
    notes = list(notes_on_topics(history, reader.status))
    if not history.rows:
        hint = "; --since goes further back" if source.kafka else ""
        raise InputError(" ".join([f"{name} gave no event{hint}.", *notes]))
    places = reader.decoder.places
    untimed = () if source.kafka else sorted(places.topics - reader.decoder.stamps.last_good_ms.keys())
    if untimed and len(places.topics) > 1:
        raise InputError(
            f"{untimed[0]} has no times, so its events cannot be put in order among those of other files; "
            "name their column in `fields.time`, or give a file or a pattern as FILE to play it by row"
        )
    if untimed:
        notes.insert(0, "It is played at one row a second.")
    return Replay(name, history, config, notes, on_progress, is_timed=not untimed, places=places)


def _read_file(file: EventFile, models: Models, stack: ExitStack, on_progress: OnProgress) -> History:
    def read(now_ms: int) -> History:
        with closing(file.in_order(file.fields, models, now_ms)) as parts:
            decoded = parts if file.fields.time else (replace(each, replaced_times={}) for each in parts)
            return History(decoded, stack, lambda rows: on_progress("Reading", rows, None))

    history = read(_now_ms())
    if (
        history.counts.replaced_times["future"] > MAX_OUTLIER_SHARE * history.rows
    ):  # The file is set in the future.
        history = read(END_OF_TIME_MS)
    if not history.rows:
        filtered = history.counts.results[Result.FILTERED]
        raise next(map(file.explain, history.first_rejects.values()), file.has_no_rows(filtered))
    if file.fields.time and history.counts.replaced_times["unreadable"] == history.rows:
        raise InputError(
            f"{file.name}: no row has an epoch number or an ISO 8601 date as its time; give a table's "
            'format, as in --time-format "%d/%m/%Y %H:%M", or --by-row to play one row a second\n  '
            + file.first_row(file.fields.time)
        )
    return history


def _to_the_end(reader: Reader) -> Iterator[Decoded]:
    """A partition of Kafka is left once it has been read to its end, so that a busy topic ends too."""
    ended: set[Partition] = set()
    progress_s = time.monotonic()
    while True:
        reader.poll(_POLL_S)
        yield from (parts := reader.take(_now_ms()))
        status = reader.status
        at_end = {partition for partition, each in status.partitions.items() if each.caught_up}
        ended |= {partition for partition in at_end if status.partitions[partition].lag_records is not None}
        if status.up and status.upstream_ms != 0 and ended | at_end >= status.partitions.keys():
            return
        reader.pause(set(ended))
        if parts or status.up:
            progress_s = time.monotonic()
        elif time.monotonic() - progress_s > _TIMEOUT_S:
            raise InputError(str(status.problem))


def _inferred(file: EventFile, history: History, labelling: Labelling) -> tuple[Models, list[str]]:
    """Each model has the labels that occur in its own rows. Under a join, a truth names no model."""
    found: dict[str, Spellings] = {}
    for batch, *_ in history:
        for name, rows in [(ANY_MODEL, slice(None))] if file.join else batch.model.groups():
            found.setdefault(name, Spellings(file.name, labelling.reading)).observe(batch[rows])
            if len(found) > MAX_UNNAMED_MODELS:
                raise InputError(f"{file.name} holds over {MAX_UNNAMED_MODELS} models; give --labels")
    settled = {name: labelling.settle([spellings]) for name, spellings in sorted(found.items())}
    notes = [
        f"Model {name}: {note}" if len(settled) > 1 else note
        for name, (_, own) in settled.items()
        for note in own
    ]
    return {name: settings for name, (settings, _) in settled.items()}, notes


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
