"""What each path of a stream's messages has held of late, as a type for the parser.

Labels and version names keep to the same few words. Told the words, msgspec reuses their string objects, so
none is made, hashed or compared by its letters. The types affect only speed: a message that does not fit them
is parsed again without.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, islice
from types import NoneType
from typing import Any, Literal, Union

from monitor.config.fields import Steps
from monitor.sources.values import MISSING, Column, Missing

_MOST_WORDS = 5_000
_LONGEST_WORD = 200
_REMEMBERED_POLLS = 1_000


class Vocabulary:
    def __init__(self, unique: Collection[Steps]) -> None:
        self.types: dict[Steps, Any] = {}  # Any two values of a type are equal only if spelled alike.
        self._unique = unique
        self._kinds: defaultdict[Steps, set[type]] = defaultdict(set)
        self._words: defaultdict[Steps, set[str]] = defaultdict(set)
        self._polls = 0

    def learn(self, columns: Mapping[Steps, Column]) -> None:
        self._polls += 1
        if self._polls % _REMEMBERED_POLLS == 0:  # Or one odd message would slow all that follow.
            self._kinds.clear()
        self.types = {path: self._type_of(path, column.values) for path, column in columns.items()}

    def _type_of(self, path: Steps, values: Sequence[Any]) -> Any:
        kinds = self._kinds[path]
        if path in self._unique:
            kinds.update(islice((type(value) for value in values if value is not MISSING), 1))
            return Any if kinds else NoneType
        kinds.update(map(type, values))
        if list in kinds:
            values = list(chain.from_iterable(value if type(value) is list else [value] for value in values))
            kinds.update(object if type(member) is list else type(member) for member in values)
        others = kinds - {str, list, NoneType, Missing}
        if others not in (set(), {int}, {bool}):  # Python finds 1, 1.0 and true equal.
            return Any
        text = self._text_type(path, {value for value in values if type(value) is str})
        member: Any = Union[(text, *others, None)]
        return member | tuple[member, ...] if list in kinds else member

    def _text_type(self, path: Steps, words: set[str]) -> Any:
        """The known words, once a poll has brought no new one."""
        known = self._words[path]
        if known and words <= known:
            return Literal[tuple(known)]
        if len(known) > _MOST_WORDS:
            known.clear()
        if len(words) <= _MOST_WORDS and max(map(len, words), default=0) <= _LONGEST_WORD:
            known |= words
        return str
