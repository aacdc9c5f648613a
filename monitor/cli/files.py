"""The commands that read whole files, `report` and `compare`, and the options that `replay` shares."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, echo

from monitor.cli import options
from monitor.core.errors import ConfigError
from monitor.core.text import printable
from monitor.sources.tables.files import ReadOptions

if TYPE_CHECKING:
    from monitor.runtime.files.reports import ScoreOptions

_NO_RESULT = "<!doctype html><title>No result</title><p>The last run ended without a result.\n"
FILE_HELP = "CSV, TSV, JSON or Parquet, gzipped or not; a folder or a pattern of them; - for standard input."


def _column(text: str) -> Any:
    return Option(metavar="COL", help=text)


@dataclass(frozen=True)
class ReadingFlags:
    truth: Annotated[
        str | None,
        _column("The true labels: a name, a path, or a position from 1. Or a column for each label."),
    ] = None
    prediction: Annotated[str | None, _column("The predicted labels, or the scores.")] = None
    labels: options.Labels = None
    multi_label: Annotated[bool, Option("--multi-label", help="Each row holds sets of labels.")] = False
    separator: Annotated[
        str | None, Option(metavar="TEXT", help="Between the labels of a set.  [default: |]")
    ] = None
    argmax: Annotated[bool, Option("--argmax", help="Predictions are scores, and the highest wins.")] = False
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="Predictions are scores, and count from this one up.")
    ] = None
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="Of two labels, the one that a score is for.")
    ] = None
    scores: Annotated[
        str | None, Option(metavar="COL,COL", help="In place of --prediction: a score column for each label.")
    ] = None
    each: Annotated[str | None, _column("A list of events within each row.")] = None
    count: Annotated[str | None, _column("How many events each row stands for.")] = None
    only: Annotated[
        list[str] | None, Option(metavar="COL=VALUE", help="Keep only such rows; may be repeated.")
    ] = None
    missing: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="A value that means blank, like NA or -100; may be repeated."),
    ] = None
    encoding: Annotated[str, Option(metavar="NAME", help="The text's encoding.")] = "utf-8"
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help="Between columns.  [default: one of , ; | and tab]")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ] = None
    no_quotes: Annotated[bool, Option("--no-quotes", help='A " is an ordinary character.')] = False

    def read_options(self) -> ReadOptions:
        delimiter = {"\\t": "\t", "tab": "\t"}.get(self.delimiter or "", self.delimiter)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
            raise ConfigError("--delimiter takes one character other than a quote, or the word tab")
        if self.scores and self.prediction:
            raise ConfigError("give either --prediction or --scores")
        only: dict[str, list[str]] = {}
        for column, value in _pairs("--only", self.only, "arm=student", first=True):
            only.setdefault(column, []).append(value)
        return ReadOptions(
            truth=self.truth,
            prediction=self.prediction,
            scores=_split(self.scores) if self.scores else (),
            has_scores=self.argmax or self.threshold is not None or self.positive is not None,
            each=self.each,
            count=self.count,
            only=only,
            encoding=self.encoding,
            delimiter=delimiter,
            header=self.header,
            quotes=not self.no_quotes,
            missing=self.missing or (),
        )

    def overrides(self) -> dict[str, Any]:
        """As keys of `models.NAME` in the configuration."""
        rule = _given(threshold=self.threshold, positive=self.positive)
        if self.argmax and rule:
            raise ConfigError("--argmax takes no --threshold and no --positive; give one rule")
        return _given(
            labels=None if self.labels is None else _split(self.labels),
            multi_label=self.multi_label or self.separator is not None or None,
            separator=self.separator,
            decision="argmax" if self.argmax else rule or None,
        )


class AbsentChoice(StrEnum):
    EXCLUDE = "exclude"
    ZERO = "zero"
    ONE = "one"


class UnknownChoice(StrEnum):
    ERROR = "error"
    COUNT = "count"


@dataclass(frozen=True)
class ScoringFlags:
    config: options.ConfigFile = None
    model: Annotated[
        str | None, Option(metavar="NAME", help="Which model to take from the config and the file.")
    ] = None
    by: Annotated[str | None, _column("Also score each value of this column.")] = None
    absent: Annotated[
        AbsentChoice | None,
        Option(help="What a class that never occurs adds to macro scores.  [default: exclude]"),
    ] = None
    unknown: Annotated[UnknownChoice, Option(help="What to do with an undeclared label.")] = (
        UnknownChoice.ERROR
    )
    beta: Annotated[float | None, Option(metavar="B", help="Also give F-beta.")] = None
    cost: Annotated[
        list[str] | None,
        Option(metavar="LABEL=COST", help="Of missing a class; other errors cost 1. May be repeated."),
    ] = None
    group: Annotated[
        list[str] | None, Option(metavar="NAME=A,B", help="Also score these as one class; may be repeated.")
    ] = None
    min_recall: Annotated[
        list[str] | None,
        Option(metavar="[LABEL=]RECALL", help="A floor for all classes, or for one; may be repeated."),
    ] = None
    all_classes: Annotated[bool, Option("--all", help="Print every class, however many there are.")] = False

    def score_options(self, reading: ReadingFlags) -> "ScoreOptions":
        from monitor.runtime.files.reports import ScoreOptions

        config = None
        if self.config:
            from monitor.config.load import load_config

            config = load_config(self.config)
        floors = self.min_recall or []
        is_for_all = len(floors) == 1 and "=" not in floors[0]
        overrides = reading.overrides() | _given(
            absent=self.absent and self.absent.value,
            beta=self.beta,
            costs=dict(_pairs("--cost", self.cost, "fraud=100")) or None,
            groups={
                name: _split(of) for name, of in _pairs("--group", self.group, "pets=cat,dog", first=True)
            }
            or None,
            min_recall=floors[0] if is_for_all else dict(_pairs("--min-recall", floors, "fraud=0.8")) or None,
        )
        return ScoreOptions(config, self.model, overrides, self.by, self.unknown == UnknownChoice.COUNT)


def _clear_earlier_page(path: Path | None) -> Path | None:
    """Runs before the other flags are checked, so that a failed run never leaves an old result in place."""
    with suppress(OSError):
        if path and path.is_file():
            with path.open("rb") as file:
                is_page = file.read(14).lower() == b"<!doctype html"
            if is_page:
                path.write_text(_NO_RESULT)
    return path


@dataclass(frozen=True)
class OutputFlags:
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False
    html: Annotated[
        Path | None,
        Option(
            metavar="OUT",
            help="Also write a page that stands alone.",
            is_eager=True,
            callback=_clear_earlier_page,
        ),
    ] = None

    def prepare(self, *inputs: Path | None) -> None:
        """Before any work is done."""
        if isinstance(sys.stdout, TextIOWrapper):  # Its encoding may lack the letters of a label.
            sys.stdout.reconfigure(errors="backslashreplace")
        if inputs.count(Path("-")) > 1:
            raise ConfigError("only one of the files can be standard input")
        if self.html and not self.html.parent.is_dir():
            raise ConfigError(f"cannot write {self.html}: there is no folder {self.html.parent}")
        if self.html and self.html.resolve() in [path.resolve() for path in inputs if path]:
            raise ConfigError(f"--html would overwrite {self.html}, which is an input; name another file")

    def write_page(self, page: str) -> None:
        assert self.html
        try:
            self.html.write_text(page, encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"cannot write {self.html}: {error.strerror}") from None


def _warn_of_look_alikes(labels: list[str], reading: ReadingFlags, config: Path | None) -> None:
    """On standard error, since one slip in the data can move a macro score by a third."""
    from monitor.evaluation.inference import describe_look_alikes

    if not (reading.labels or config) and (alike := describe_look_alikes(labels)):
        echo(f"warning: {printable(alike)}", err=True)


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _split(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _pairs(
    flag: str, given: list[str] | None, example: str, *, first: bool = False
) -> Iterator[tuple[str, str]]:
    """Splits at the last `=`, or the `first`, since a label such as `<=50K` may hold one too."""
    for text in given or ():
        name, sign, value = text.partition("=") if first else text.rpartition("=")
        if not (name and sign):
            raise ConfigError(f'{flag} takes a name and a value, as in {flag} {example}, and not "{text}"')
        yield name, value


@options.with_option_groups
def report(
    file: Annotated[Path, Argument(metavar="FILE", help=FILE_HELP)],
    reading: ReadingFlags,
    scoring: ScoringFlags,
    output: OutputFlags,
    truths: Annotated[
        Path | None, Argument(metavar="[TRUTHS]", help="The truths, if FILE holds only the predictions.")
    ] = None,
    id: Annotated[str | None, _column("What joins FILE to TRUTHS.  [default: id]")] = None,
    weight: Annotated[str | None, _column("Each row's sample weight, which may be a fraction.")] = None,
) -> None:
    """Score truths and predictions, class by class."""
    from monitor.runtime.files.reports import joined_report, reports_of

    output.prepare(file, truths, scoring.config)
    how, score_options = replace(reading.read_options(), id=id, weight=weight), scoring.score_options(reading)
    if truths:
        result = joined_report(file, truths, how, score_options)
    elif id and not (score_options.config and score_options.config.join):
        raise ConfigError("--id joins two files; name the predictions and then the truths")
    else:
        (result,) = reports_of([(file, how)], score_options)
    _warn_of_look_alikes(result.labels, reading, scoring.config)
    if output.html:
        from monitor.present.web.documents import report_html

        output.write_page(report_html(result))
    if output.json:
        echo(result.model_dump_json().encode())
    else:
        from monitor.present.terminal import print_report

        print_report(result, all_classes=scoring.all_classes)


@options.with_option_groups
def compare(
    old: Annotated[Path, Argument(metavar="OLD", help=FILE_HELP)],
    new: Annotated[Path, Argument(metavar="NEW", help="The same, from the candidate.")],
    reading: ReadingFlags,
    scoring: ScoringFlags,
    output: OutputFlags,
    new_prediction: Annotated[
        str | None, Option(metavar="COL", help="NEW's predictions, if their column differs from OLD's.")
    ] = None,
    alpha: Annotated[
        float, Option(metavar="CHANCE", help="The highest chance of failing a model that has not changed.")
    ] = 0.05,
    tolerance: Annotated[
        float, Option(metavar="FALL", help="A fall in recall or precision up to this passes.")
    ] = 0.0,
    margin: Annotated[
        float | None, Option(metavar="FALL", help="Pass only if each recall is shown to have fallen by less.")
    ] = None,
    allow_absent: Annotated[
        bool, Option("--allow-absent", help="Pass though NEW lacks a class of OLD, unless it has a floor.")
    ] = False,
) -> None:
    """Gate a release: pass, fail or undecided. The exit status is 0 only for a pass."""
    from monitor.evaluation.comparison import compare_reports
    from monitor.runtime.files.reports import reports_of

    output.prepare(old, new, scoring.config)
    options = reading.read_options()
    inputs = [(old, options), (new, replace(options, prediction=new_prediction or options.prediction))]
    reports = reports_of(inputs, scoring.score_options(reading))
    result = compare_reports(
        *reports, alpha=alpha, tolerance=tolerance, margin=margin, allow_absent=allow_absent
    )
    _warn_of_look_alikes(result.new.labels, reading, scoring.config)
    if output.html:
        from monitor.present.web.documents import comparison_html

        output.write_page(comparison_html(result))
    if output.json:
        echo(result.model_dump_json().encode())
    else:
        from monitor.present.terminal import print_comparison

        print_comparison(result, all_classes=scoring.all_classes)
    raise Exit(0 if result.passed else 1)
