"""Which column is which. A flag wins, then the configuration's `fields`, then the usual names."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from monitor.config.fields import FILE_TIME_FIELD, Fields, paths_of
from monitor.core.errors import InputError, did_you_mean
from monitor.core.labels import as_text, is_number, loose_form
from monitor.core.text import listed, quoted
from monitor.sources.guessing import SIDES, column_form, is_usual_name, usual_side
from monitor.sources.parsing import joined_path, opened, pick
from monitor.sources.tables.files import ReadOptions
from monitor.sources.tables.json_table import JsonFields
from monitor.sources.tables.table import Table
from monitor.sources.values import is_given

LabelField = str | tuple[str, ...] | None

_SAMPLE_ROWS = 1_000
_MAX_COLUMNS_SHOWN = 30
_INTO_LIST = re.compile(r"(.+?)\[\d+\]")


class FieldMapping:
    def __init__(
        self, table: Table, options: ReadOptions, configured: Fields, sides: Collection[str] = SIDES
    ) -> None:
        """`sides` are those that the table is read for. A side that it lacks is None in `fields`."""
        self._table, self._options = table, options
        self.notes: list[str] = []
        self._items: JsonFields | None = None
        self.columns = list(table.columns)
        each = self.present(options.each, "each") if options.each else self.optional(configured.each)
        if each:
            lists = [
                value if isinstance(value, list) else [value] for value in map(opened, self.sample(each))
            ]
            self._items = JsonFields(table.name, [item for items in lists for item in items[:_SAMPLE_ROWS]])
            self.columns[:0] = self._items.columns
        # A file that has one of the configured fields has the others too, if not in its first rows.
        own = {*paths_of(configured.truth), *paths_of(configured.prediction)} - set(SIDES)
        self._is_as_configured = any(map(self.has, own))

        found = {side: self._explicit(side, getattr(configured, side)) for side in sides}
        for side in sides:
            if found[side] is None and getattr(configured, side):
                found[side] = self._guessed(side, found)
        truth, prediction = map(found.get, SIDES)
        if truth and truth == prediction:
            raise InputError(
                f"{table.name}: one column is both truth and prediction; give --truth and --prediction"
            )
        if isinstance(prediction, str):
            self._check_list(prediction, truth)
        self.fields = Fields.model_construct(
            truth=truth,
            prediction=prediction,
            model=self.optional(configured.model),
            version=self.optional(configured.version),
            id=self.present(options.id, "id") if options.id else self.optional(configured.id),
            event_count=self._count(options.count, configured.event_count),
            time=None if options.by_row else self._time(options.time, configured.time),
            time_format=options.time_format or configured.time_format,
            correct=self.optional(configured.correct),
            confidence=self.optional(configured.confidence),
            each=each,
            missing=[*configured.missing, *options.missing],
            only=self._only(configured),
        )

    def has(self, name: str) -> bool:
        return bool(self._items and self._items.has(name)) or self._table.has(name)

    def optional(self, name: str | None) -> str | None:
        if name and self._items and self._items.has(name):
            return self._items.path(name)
        return name and self._table.path(name)

    def required(self, name: str, flag: str) -> str:
        path = self.optional(name)
        if path is None:
            raise self.not_found(name, flag)
        return path

    def present(self, name: str, flag: str) -> str:
        """For a field whose misspelling would otherwise go unnoticed in JSON."""
        if not self.has(name):
            raise self.not_found(name, flag)
        return self.required(name, flag)

    def sample(self, path: str) -> list[Any]:
        """The values in the first rows, less the blank ones."""
        fields = self._items if self._items and self._items.has(path) else self._table
        return list(filter(is_given, fields.sample(path)))

    def not_found(self, name: str, flag: str) -> InputError:
        hint = did_you_mean(name, self.columns) or f"; the columns are {self._described_columns()}"
        return InputError(
            f"{self._table.name} has no column {quoted(name)} (--{flag}){hint}{self._other_fix()}"
        )

    def no_column(self, side: str) -> InputError:
        return InputError(
            f"{self._table.name}: none of {self._described_columns()} is a usual name for the {side}; "
            f"give --{side} a name or a position from 1 (with no header: --truth 1 --prediction 2)"
            + self._other_fix()
        )

    def _described_columns(self) -> str:
        return listed(self.columns, quoted, _MAX_COLUMNS_SHOWN) or "none"

    def _other_fix(self) -> str:
        if isinstance(self._table, JsonFields):
            for key in () if self._items else self.columns[:_MAX_COLUMNS_SHOWN]:
                if isinstance(pick(self._table.sample(joined_path("", key)), (0, 0)), dict):
                    return f"\nIf {quoted(key)} is a list of events, give it to --each."
            return ""
        if len(self.columns) == 1:
            return "\nIt could not be split into columns; --delimiter names the character between them."
        return ""

    def _may_have(self, name: str) -> bool:
        return self.has(name) or (self._is_as_configured and self._table.path(name) is not None)

    def _explicit(self, side: str, configured: LabelField) -> LabelField:
        """By a flag, or by the configuration if that names a field other than the default."""
        given = getattr(self._options, side)
        if side == "prediction" and self._options.scores:
            return self._several(self._options.scores, "scores")
        if given is not None and "," in given and not self.has(given):
            return self._several([each.strip() for each in given.split(",")], side)
        if given is not None:
            return self.required(given, side)
        if not configured or configured == side or not all(map(self._may_have, paths_of(configured))):
            return None
        return self.optional(configured) if isinstance(configured, str) else self._several(configured, side)

    def _several(self, names: Sequence[str], flag: str) -> tuple[str, ...]:
        """Columns of scores are often named 0, 1 and 2, which are then not positions."""
        are_names = set(names) <= set(self.columns) and self._table.has_header
        return tuple(
            self.present(f'["{name}"]' if are_names and name.isdigit() else name, flag) for name in names
        )

    def _guessed(self, side: str, found: dict[str, LabelField]) -> str | None:
        """The default name wins, unless only another one holds labels. Otherwise the user must choose."""
        taken = {path for field in found.values() for path in paths_of(field)}
        usual = [name for name in dict.fromkeys(self.columns) if usual_side(name) == side]
        usual = [name for name in usual if self.columns.count(name) > 1 or self.optional(name) not in taken]
        if len(usual) > 1 and side == "prediction" and not self._options.has_scores:
            usual = self._sharing_labels(usual, found.get("truth"))
        default = [side] if side in usual else [name for name in usual if column_form(name) == side]
        if len(default) == 1 < len(usual):
            others = listed([name for name in usual if name != default[0]], quoted)
            self.notes.append(
                f"The {side} is {quoted(default[0])}, and not {others}; --{side} says otherwise."
            )
        usual = default or usual
        if len(usual) > 1:
            names = listed(usual, quoted)
            raise InputError(
                f"{self._table.name}: {names} could each be the {side}; choose one with --{side}"
            )
        if not usual and len(found) == 1:
            usual = self._lone_labels()
        path = self.optional(usual[0] if usual else side)
        return None if path in taken else path

    def _lone_labels(self) -> list[str]:
        """A file of one side alone may call it `label`, or anything if it has nothing else but an id."""
        others = [
            name
            for name in self.columns
            if name not in ("", self._options.id) and not is_usual_name("id", name)
        ]
        names = [name for name in others if usual_side(name)] or others
        return names if len(names) == 1 < len(self.columns) else []

    def _sharing_labels(self, names: list[str], truth: LabelField) -> list[str]:
        """Weka, for one, calls its labels `predicted` and its confidence `prediction`."""

        def forms(name: str) -> list[str]:
            return [loose_form(as_text(value)) for value in self.sample(self.required(name, "prediction"))]

        def has_fractions(forms: Sequence[str]) -> bool:
            return any(is_number(form) and not float(form).is_integer() for form in forms)

        if not isinstance(truth, str) or not self.has(truth) or has_fractions(truths := forms(truth)):
            return names
        sampled = {name: forms(name) for name in names}
        chosen = [name for name, own in sampled.items() if not has_fractions(own) and set(own) & set(truths)]
        if len(chosen) == 1:
            self.notes.append(
                f"Of {listed(names, quoted)}, only {quoted(chosen[0])} holds labels, so it is the prediction."
            )
        return chosen or names

    def _check_list(self, prediction: str, truth: LabelField) -> None:
        """A path that takes one item of a list leaves the others unread."""
        found = _INTO_LIST.match(prediction)
        lists = map(opened, self.sample(found[1])) if found else ()
        longest = max((len(each) for each in lists if isinstance(each, list)), default=0)
        if not found or longest < 2:
            return
        unread = f"{quoted(prediction)} reads one of up to {longest:,} items"
        fix = f"if they are events, give --each {found[1]} and paths within an item"
        if isinstance(truth, str) and truth.startswith(found[0]):
            raise InputError(f"{self._table.name}: {unread}, and so does the truth; {fix}")
        self.notes.append(f"{unread}; {fix}.")

    def _only(self, configured: Fields) -> dict[str, list[str]]:
        only = {self.required(name, "only"): list(values) for name, values in self._options.only.items()}
        for name, values in configured.only.items():
            if self._may_have(name):
                only.setdefault(self.required(name, "only"), values)
            else:
                self.notes.append(
                    f"There is no column {quoted(name)}, so `fields.only` does not apply to it."
                )
        return only

    def _count(self, given: str | None, configured: str | None) -> str | None:
        if given is not None:
            return self.present(given, "count")
        for column in () if configured and self.has(configured) else self.columns:
            if is_usual_name("event_count", column):
                self.notes.append(
                    f"Each row is one event; if {quoted(column)} says how many it stands for, "
                    "give it to --count."
                )
            elif is_usual_name("weight", column) and not self._options.weight:
                self.notes.append(
                    f"Rows count alike; to weigh them by {quoted(column)}, give it to `report --weight`."
                )
        return self.optional(configured)

    def _time(self, given: str | None, configured: str | None) -> str | None:
        if given is not None:
            return self.present(given, "time")
        usual = FILE_TIME_FIELD if self.has(FILE_TIME_FIELD) else None
        return self.optional(configured if configured and self._may_have(configured) else usual)
