"""`recall-monitor replay`: its flags, its progress, and its alerts for people or as JSON Lines."""

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from monitor.cli import options
from monitor.cli.files import FILE_HELP, OutputFlags, ReadingFlags
from monitor.core.errors import ConfigError, InputError
from monitor.core.text import counted, iso_time, listed, quoted

if TYPE_CHECKING:
    from monitor.detector.alerts import Alert
    from monitor.present.terminal import Printer
    from monitor.runtime.files.replay import OnProgress, Replay


@options.with_option_groups
def replay(
    reading: ReadingFlags,
    output: OutputFlags,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help=FILE_HELP)] = None,
    config: options.ConfigFile = None,
    brokers: options.Brokers = None,
    topic: options.Topics = None,
    since: options.Since = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="The events' times.  [default: timestamp, if it is there]")
    ] = None,
    time_format: Annotated[
        str | None, Option(metavar="FORMAT", help='Of the times, as in "%d/%m/%Y %H:%M".')
    ] = None,
    by_row: Annotated[bool, Option("--by-row", help="Ignore times, and play one row a second.")] = False,
    openmetrics: Annotated[
        Path | None, Option(metavar="OUT", help="Also write the scores over time, for promtool to backfill.")
    ] = None,
    target_label: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="For each of those series; may be repeated.  [default: job=recall-monitor]",
        ),
    ] = None,
) -> None:
    """Play a file or a topic's past, and print the alerts that it would have raised."""
    from monitor.config.load import load_config
    from monitor.present.terminal import Printer
    from monitor.runtime.files.replay import of_file, of_sources

    if file and (brokers or topic or since):
        raise ConfigError("give either a FILE, or --brokers, --topic and --since")
    if not file and (time or time_format or by_row or reading != ReadingFlags(labels=reading.labels)):
        raise ConfigError("without FILE, it reads as `run` does: give --labels, and put the rest in --config")
    output.prepare(file, config)
    other_files = [path.resolve() for path in (file, config, output.html) if path]
    if openmetrics and openmetrics.resolve() in other_files:
        raise ConfigError(f"--openmetrics would overwrite {openmetrics}; name another file")
    target_labels = _target_labels(target_label or [])

    with ExitStack() as stack:
        on_progress = stack.enter_context(_progress_bar())
        if file:
            how = replace(reading.read_options(), time=time, time_format=time_format, by_row=by_row)
            past = of_file(file, how, load_config(config), reading.overrides(), stack, on_progress)
        else:
            logging.getLogger("monitor").addHandler(logging.NullHandler())  # The notes say the same.
            settings = load_config(config, brokers=brokers, topics=topic, since=since, labels=reading.labels)
            if not (settings.source and (settings.source.kafka or settings.source.file)):
                raise ConfigError("there is nothing to replay; give a FILE, or --brokers and --topic")
            past = of_sources(settings, stack, on_progress)
        changes, snapshot = past.play()
        if openmetrics:
            _write_openmetrics(past, openmetrics, target_labels)
        if output.html:
            from monitor.present.web.documents import replay_html

            whole = past.with_whole_window(snapshot)
            if past.places:
                whole = replace(whole, describe_position=past.places.describe)
            output.write_page(
                replay_html(whole, changes, source=past.source, timed=past.is_timed, notes=past.notes)
            )
    if output.json:
        for alert in changes:
            print(json.dumps(_as_json(alert, past)))
    else:
        _print_alerts(Printer(), past, changes)
    _print_summary(Printer(stderr=output.json), past, changes)


def _target_labels(given: list[str]) -> dict[str, str]:
    from monitor.present.metrics.series import METRICS

    taken = {name for metric in METRICS if metric.name.startswith("classifier_") for name in metric.labels}
    labels = {"job": "recall-monitor"}
    for text in given:
        if not (match := re.fullmatch(r"([a-zA-Z]\w*)=(.+)", text, re.ASCII)) or match[1] in taken:
            raise ConfigError(
                f'--target-label takes a label that no series has, as in env=prod, not "{text}"'
            )
        labels[match[1]] = match[2]
    return labels


def _write_openmetrics(past: "Replay", path: Path, labels: dict[str, str]) -> None:
    from monitor.present.metrics.backfill import LONGEST_MS, scrape_times_ms, write_backfill
    from monitor.runtime.service import wall_ms

    if not past.is_timed:
        raise InputError(f"--openmetrics needs times, and {past.source} is played by row; see --time")
    end_ms, (span_ms, earlier) = past.history.end_ms, past.history.span_without_outliers(LONGEST_MS)
    times_ms = scrape_times_ms(end_ms - span_ms, end_ms, wall_ms())
    if not times_ms:
        raise InputError("--openmetrics needs five minutes of events from over three hours ago")
    try:
        with path.open("wb") as out:
            cut = write_backfill(past.snapshots(times_ms), len(times_ms), labels, out)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    before = f", after {counted(earlier, 'earlier event')}" if earlier else ""
    past.notes.append(
        f"{path} has the scores from {iso_time(times_ms[0])} to {iso_time(times_ms[-1])}{before}."
    )
    if cut:
        past.notes.append(
            f"It had no room for all series of {listed(sorted(cut), quoted)}; replay less time."
        )


@contextmanager
def _progress_bar() -> Iterator["OnProgress"]:
    """On standard error, and only if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    done = TextColumn("{task.completed:,}")
    columns = TextColumn("{task.description}"), BarColumn(), done, TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with bar:
        task = bar.add_task("Reading", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)


def _print_alerts(out: "Printer", past: "Replay", changes: Sequence["Alert"]) -> None:
    for alert in changes:
        where = past.places.describe(alert.position) if past.places else f"row {alert.position:,}"
        when = f"  {iso_time(alert.changed_ms)}" if past.is_timed else ""
        if alert.is_dip:
            if alert.is_firing:
                out.line(f"{where}{when}  dip: {alert.explanation}", "dim")
                out.line()
            continue
        colour = "green" if not alert.is_firing else "yellow" if alert.key.severity == "warning" else "red"
        what = f"{alert.state.upper()} {alert.key.name} ({alert.key.severity})"
        out.line(f"{where}{when}  {what}  {alert.level}, rule {alert.rule}", f"bold {colour}")
        out.line(f"  {alert.explanation}")
        if alert.is_firing:
            began = iso_time(alert.began_ms) if past.is_timed else f"row {_row(alert.began_ms):,}"
            misses = ""
            if alert.miss_positions and past.places:
                misses = (
                    f" The last misses are at {'; '.join(map(past.places.describe, alert.miss_positions))}."
                )
            elif alert.miss_positions:
                misses = f" Rows of the last misses: {' '.join(map(str, alert.miss_positions))}"
            out.line(f"  It began at about {began}.{misses}", "dim")
        out.line()


def _print_summary(out: "Printer", past: "Replay", changes: Sequence["Alert"]) -> None:
    raised = Counter(alert.level for alert in changes if alert.is_firing)
    still = sum(1 if alert.is_firing else -1 for alert in changes if not alert.is_dip)
    alerts = f"{counted(raised['page'], 'page')} and {counted(raised['ticket'], 'ticket')}"
    alerts = f"{alerts}, {still:,} still firing at the end" if raised.keys() - {"dip"} else "no alerts"
    summary = f"{past.source}: {counted(past.history.rows, 'event' if past.places else 'row')}, {alerts}."
    if raised["dip"]:
        summary += f" {counted(raised['dip'], 'dip')} would have been shown, and sent to nobody."
    out.line(summary, "bold")
    for note in past.notes:
        out.line(f"  {note}", "dim")


def _as_json(alert: "Alert", past: "Replay") -> dict[str, Any]:
    """For a topic, the rows are offsets."""
    from monitor.sources.places import offsets_of

    key, is_timed = alert.key, past.is_timed
    describe = past.places.describe if past.places else lambda row: f"{past.source} row {row}"
    return {
        "alert": key.name,
        "state": alert.state,
        "model": key.model,
        "version": key.version,
        "class": key.class_name,
        "row": offsets_of(alert.position),
        "time": iso_time(alert.changed_ms) if is_timed else None,
        "severity": key.severity,
        "level": alert.level,
        "rule": alert.rule,
        "segment_by": key.segment_by,
        "segment": key.segment,
        "reference": alert.reference,
        "baseline": alert.baseline,
        "observed": alert.observed,
        "examples": alert.examples,
        "began_time": iso_time(alert.began_ms) if is_timed else None,
        "began_row": None if is_timed else _row(alert.began_ms),
        "missed_as": dict(alert.missed_as),
        "miss_rows": list(map(offsets_of, alert.miss_positions)),
        "miss_places": list(map(describe, alert.miss_positions)),
        "resolution": alert.resolution,
        "explanation": alert.explanation,
    }


def _row(time_ms: int) -> int:
    """Of a file that is played at one row a second."""
    return time_ms // 1000 + 1
