"""Where each part of an event is in a message."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from monitor.core.model_settings import Name, one_or_several
from monitor.core.settings import Settings

KEY = "@key"
HEADER = "@header."
FILE_TIME_FIELD = "timestamp"
MAX_PATH_STEPS = 16

Steps = tuple[str | int, ...]
_STEP = re.compile(r'\[(?P<index>\d{1,3})\]|\["(?P<quoted>[^"]+)"\]|(?:^|(?<!^)\.)(?P<name>[^.\[\]]+)')


def parse_path(path: str) -> Steps:
    """The keys and list positions that lead to a value in a message's body. `$` is the body itself.

    >>> parse_path('outputs[0]["top.1"].label')
    ('outputs', 0, 'top.1', 'label')
    """
    if path == "$":
        return ()
    text = path.removeprefix("$.")
    steps = list(_STEP.finditer(text))
    if not 0 < len(steps) <= MAX_PATH_STEPS or "".join(step[0] for step in steps) != text:
        raise ValueError(
            f'"{path}" is not a path; write one as in feedback.label, outputs[0].label or ["a.b"]'
        )
    return tuple(step["name"] or step["quoted"] or int(step["index"]) for step in steps)


def is_in_body(path: str) -> bool:
    return path != KEY and not path.startswith(HEADER)


def check_path(path: str) -> str:
    if is_in_body(path):
        parse_path(path)
    return path


def paths_of(field: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (field,) if isinstance(field, str) else field or ()


FieldPath = Annotated[str, AfterValidator(check_path)]
# One path, or one for each label, which then hold scores or indicators.
LabelPaths = Annotated[
    Annotated[FieldPath, Tag("<one>")]
    | Annotated[tuple[FieldPath, ...], Field(min_length=1), Tag("<several>")],
    Discriminator(lambda given: "<several>" if isinstance(given, list | tuple) else "<one>"),
]


class Fields(Settings):
    """Each is a path in the body, `@key` or `@header.NAME`. Null says that these messages never have it."""

    truth: LabelPaths | None = "truth"
    prediction: LabelPaths | None = "prediction"
    model: FieldPath | None = "model"
    version: FieldPath | None = "version"
    id: FieldPath | None = "id"
    event_count: FieldPath | None = "event_count"
    time: FieldPath | None = None  # By default a Kafka record's own time, and a file's `timestamp` field.
    time_format: str | None = None  # As for `strptime`.
    correct: FieldPath | None = None  # Whether the prediction was right, for a message with no truth.
    confidence: FieldPath | None = None
    each: FieldPath | None = None  # A list of events. Paths are tried in the item, then in the message.
    missing: Annotated[list[Name], BeforeValidator(one_or_several)] = []  # Values that stand for null.
    only: dict[FieldPath, Annotated[list[str], BeforeValidator(one_or_several)]] = {}  # Others are filtered.

    def time_path(self, *, has_record_times: bool) -> str | None:
        is_default = not has_record_times and "time" not in self.model_fields_set
        return self.time or (FILE_TIME_FIELD if is_default else None)

    def overridden_by(self, other: "Fields") -> "Fields":
        return self.model_copy(update={name: getattr(other, name) for name in other.model_fields_set})
