"""Users' names, numbers and times as they appear in messages: escaped, quoted, listed and counted."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

_NAMED = 5
_EPOCH = datetime.fromtimestamp(0, UTC)


def printable(text: str) -> str:
    r"""With control characters spelled out, so that a label cannot move the cursor or forge a log line.

    >>> print(printable("猫\x1b[2J"))
    猫\x1b[2J
    """
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def listed(names: Sequence[str], describe: Callable[[str], str] = str, most: int = _NAMED) -> str:
    """The first few, in a form that fits a sentence.

    >>> listed(["A", "B"]), listed("ABCDEFG")
    ('A and B', 'A, B, C, D, E and 2 more')
    """
    shown = [describe(name) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shortened(text: str, length: int = 60) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def quoted(text: str) -> str:
    return f'"{shortened(text)}"'


def amount(count: float) -> str:
    """A count of events, or a sum of their weights.

    >>> amount(1200), amount(2.5)
    ('1,200', '2.5')
    """
    return f"{count:,}" if isinstance(count, int) else f"{count:,.0f}" if count >= 1e4 else f"{count:,.4g}"


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "class"), counted(2, "class"), counted(1200, "event")
    ('1 class', '2 classes', '1,200 events')
    """
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def utc(time_ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=time_ms)


def iso_time(time_ms: int) -> str:
    """
    >>> iso_time(86_401_999)
    '1970-01-02T00:00:01Z'
    """
    return f"{utc(time_ms):%Y-%m-%dT%H:%M:%SZ}"
