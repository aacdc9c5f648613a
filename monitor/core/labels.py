"""Matching incoming values to a model's declared labels.

An exact spelling wins. Otherwise a value matches the one label with the same loose form; where two labels
share a loose form (`C` and `c`), only exact spelling counts. An alias is one more spelling of its label.
"""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import MAX_PREC, Context
from functools import cached_property
from hashlib import sha256
from itertools import count

import numpy as np

from monitor.core.columns import Ints

MAX_LABELS = 100_000
MAX_NAME_LENGTH = 1_000

# Indices that stand beside those of the declared labels. Saved state holds them, so they never change.
UNDECLARED = 2**20 - 1
NOTHING = 2**20 - 2  # A null or blank value.
AGREED = 2**20 - 3  # An undeclared prediction that equals its undeclared truth.
ARRIVED = 2**20 - 4  # In place of a truth, where predictions are counted as they arrive.
SET_SHAPE = 2**19  # Indices from here up describe a whole multi-label event; see `matching`.
RESERVED_NAMES = {UNDECLARED: "__undeclared__", AGREED: "__undeclared__", NOTHING: "__none__"}

_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_EXACT = Context(prec=MAX_PREC)
_MAX_REMEMBERED_SPELLINGS = 10_000
_MAX_REMEMBERED_LENGTH = 200


def as_text(value: object) -> str:
    """The spelling of a scalar, as JSON would write it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_number(form: str) -> bool:
    return len(form) <= MAX_NAME_LENGTH and _NUMBER.fullmatch(form) is not None


def fingerprint(names: Iterable[str]) -> str:
    """Changes whenever the labels or their order do."""
    return sha256("\0".join(names).encode()).hexdigest()[:12]


def loose_form(text: str) -> str:
    """What is left of a label once spacing, Unicode form, case and number spelling are set aside.

    >>> loose_form(" Fraud"), loose_form("4.0") == loose_form("04")
    ('fraud', True)
    """
    text = text.strip()
    if len(text) > MAX_NAME_LENGTH:  # Normalising a long run of accents takes quadratic time.
        return text
    if text.isascii():
        if text.isdigit() and "0" not in (text[0], text[-1]):
            return text
        folded = text.lower()
    else:
        folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()
    if is_number(folded):
        return str(_EXACT.create_decimal(folded).normalize(_EXACT) or 0)
    return folded


def missing_test(markers: Iterable[str]) -> Callable[[str], bool]:
    """Whether a text is one of the markers of a missing value. Numbers go by value, and words exactly."""

    def form(text: str) -> str:
        return loose_form(text) if is_number(text) else text

    forms = {form(marker.strip()) for marker in markers}
    return lambda text: form(text.strip()) in forms


class _IndexByText(dict[Hashable, int]):
    """A dict, so that a spelling that has been met before costs no Python call."""

    def __init__(self, names: Sequence[str], aliases: Mapping[str, Sequence[str]]) -> None:
        exact = dict(zip(names, count()))
        self._exact = {alias: exact[name] for name, texts in aliases.items() for alias in texts} | exact
        super().__init__(self._exact.items())
        self[None] = NOTHING
        self._most = 2 * len(self._exact) + _MAX_REMEMBERED_SPELLINGS

    @cached_property
    def _by_form(self) -> dict[str, int]:
        by_form = {"": NOTHING}
        for text, index in self._exact.items():
            if (form := loose_form(text)) and by_form.setdefault(form, index) != index:
                by_form[form] = UNDECLARED
        return by_form

    def __missing__(self, value: Hashable) -> int:
        if not isinstance(value, str):  # A set of labels, where one was expected.
            return UNDECLARED
        index = self._by_form.get(loose_form(value), UNDECLARED)
        if len(self) < self._most and len(value) <= _MAX_REMEMBERED_LENGTH:
            self[value] = index
        return index


class LabelSet:
    """The declared labels, in their fixed order."""

    def __init__(self, names: Iterable[str], aliases: Mapping[str, Sequence[str]] | None = None) -> None:
        self.names = tuple(names)
        self._by_text = _IndexByText(self.names, aliases or {})

    def __len__(self) -> int:
        return len(self.names)

    def index(self, text: Hashable) -> int:
        """The label's place in the order, or `UNDECLARED`, or `NOTHING`."""
        return self._by_text[text]

    def indices(self, texts: Sequence[Hashable]) -> Ints:
        return np.fromiter(map(self._by_text.__getitem__, texts), np.int64, len(texts))

    def name(self, index: int) -> str:
        return RESERVED_NAMES.get(index) or self.names[index]
