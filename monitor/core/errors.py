"""Mistakes that the user can mend. The command line prints their message and exits with status 2."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails


class MonitorError(Exception):
    """The message names the cause, the place and, where there is one, the fix."""


class ConfigError(MonitorError, ValueError):
    """A setting or flag is wrong."""


class InputError(MonitorError, ValueError):
    """A file or argument cannot be scored as it is."""


class StateError(MonitorError):
    """Saved state cannot be opened or written."""


class OptionNames(NamedTuple):
    """A message names its fix as the user would write it: a flag, a configuration key or a keyword."""

    labels: str
    multi_label: str
    separator: str  # With a place for the character.
    decision: str
    count_undeclared: str
    field: str  # With a place for the field's role, such as `prediction`.
    only: str


FLAGS = OptionNames(
    labels="--labels",
    multi_label="--multi-label",
    separator='--separator "{}"',
    decision="--threshold or --argmax",
    count_undeclared="--unknown count",
    field="--{}",
    only="--only",
)
CONFIG_KEYS = OptionNames(
    labels="`labels`",
    multi_label="`multi_label`",
    separator='`separator: "{}"`',
    decision="`decision`",
    count_undeclared="leave it out of them",
    field="fields.{}",
    only="`fields.only`",
)
KEYWORDS = OptionNames(
    labels="`labels=`",
    multi_label="`multi_label=True`",
    separator='`separator="{}"`',
    decision="a `decision=`",
    count_undeclared="leave it out of them",
    field="`{}=`",
    only="",
)


def did_you_mean(given: str, choices: Iterable[str]) -> str:
    """A hint to append to a message, or nothing when no choice is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(given.casefold(), by_folded, n=1)
    return f'; did you mean "{by_folded[close[0]]}"?' if close else ""


def describe_mistakes(error: "ValidationError") -> str:
    mistakes = [_describe(detail) for detail in error.errors()[:10]]
    return mistakes[0] if len(mistakes) == 1 else "".join(f"\n  {mistake}" for mistake in mistakes)


def _describe(detail: "ErrorDetails") -> str:
    steps = [step for step in detail["loc"] if not str(step).startswith(("<", "[key]"))]  # Not union tags.
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    if detail["type"] == "missing":
        return f"{key} is missing; add it"
    if detail["type"] in ("model_type", "dict_type"):
        return f"{key} must be a map of keys and values"
    if detail["type"] in ("list_type", "tuple_type"):
        return f"{key} must be a list, as in [a, b]"
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key}: {message}" if key else message
