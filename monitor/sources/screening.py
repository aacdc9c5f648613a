"""The checks on message bodies that the JSON parser does not make. Each looks at many bodies at once."""

import re

import numpy as np

from monitor.core.columns import Bools, Ints
from monitor.core.health import Reason
from monitor.sources.bodies import Bodies, Octets
from monitor.sources.messages import MAX_MESSAGE_BYTES
from monitor.sources.values import Fault

MAX_DEPTH = 200
JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

_SCAN_BYTES = 2**18  # Few enough that the temporary arrays stay in the processor's cache.
_TOMBSTONE = Fault(Reason.TOMBSTONE, "it has no value")
_TOO_LARGE = Fault(Reason.TOO_LARGE, f"it is over {MAX_MESSAGE_BYTES >> 20} MiB")
_TOO_DEEP = Fault(Reason.TOO_DEEP, f"it is nested over {MAX_DEPTH} levels deep")
_NOT_UTF8 = Fault(Reason.INVALID_UTF8, "it is not UTF-8 text; Avro needs `schema_registry`")


def screen(bodies: Bodies) -> dict[int, Fault]:
    """The faults of the bodies that are refused unparsed, by row."""
    if not len(bodies):
        return {}
    text, starts, sizes = bodies.span, bodies.starts - bodies.starts[0], bodies.sizes
    faults = dict.fromkeys(np.flatnonzero(sizes < 0).tolist(), _TOMBSTONE)
    # The parser does not look into the fields that it skips. NumPy finds ASCII sooner than `isascii` does.
    if text.max(initial=0) > 127 and not _is_utf8(text.data):
        faults |= {row: _NOT_UTF8 for row, body in enumerate(bodies) if body and not _is_utf8(body)}
    if sizes.max() > 2 * MAX_DEPTH:  # A shorter body that is too deep is not JSON either.
        suspects = (sizes > MAX_MESSAGE_BYTES) | (_most_openings(text, starts) > MAX_DEPTH)
        for row in np.flatnonzero(suspects & (sizes > 2 * MAX_DEPTH)).tolist():
            if sizes[row] > MAX_MESSAGE_BYTES:
                faults[row] = _TOO_LARGE
            elif depth_of(bodies[row] or b"") > MAX_DEPTH:
                faults[row] = _TOO_DEEP
    return faults


def are_self_contained(bodies: Bodies) -> Bools:
    """Which bodies begin and end with a bracket. Parsed together, two of those cannot pass as one.

    No JSON value holds a line break between a closing bracket and an opening one: a string cannot hold the
    line break, and a list or an object would need a comma.
    """
    if not len(bodies.text):
        return np.zeros(len(bodies), np.bool_)
    lasts = bodies.starts + bodies.sizes - 1
    opening, closing = (bodies.text.take(at, mode="clip") for at in (bodies.starts, lasts))
    if (is_blank := closing <= ord(" ")).any():  # As in a file with Windows line endings.
        closing = bodies.text.take(lasts - is_blank, mode="clip")
    return _is_any(opening, "[{") & _is_any(closing, "]}") & (bodies.sizes > 1)


def depth_of(body: bytes) -> int:
    structure = np.frombuffer(JSON_STRING.sub(b"", body), np.uint8)
    steps = _is_any(structure, "[{").astype(np.int32) - _is_any(structure, "]}")
    return int(np.cumsum(steps).max(initial=0))


def _is_utf8(text: bytes | memoryview) -> bool:
    try:
        str(text, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def _most_openings(text: Octets, starts: Ints) -> Ints:
    """At least the number of opening brackets from each start to the next, counted in blocks of 64 bytes."""
    pieces = (text[at : at + _SCAN_BYTES] for at in range(0, len(text), _SCAN_BYTES))
    bits = [np.packbits(_is_any(piece, "[{")) for piece in pieces]
    padding = np.zeros(8 + -len(bits[-1]) % 8, np.uint8)
    in_block = np.bitwise_count(np.concatenate([*bits, padding]).view(np.uint64))
    blocks = starts // 64
    openings: Ints = np.add.reduceat(in_block, blocks, dtype=np.int64)
    openings[:-1] += in_block[blocks[1:]]  # A body may end in the block where the next begins.
    return openings


def _is_any(text: Octets, brackets: str) -> Bools:
    """A square bracket and its curly one differ in one bit."""
    found: Bools = (text | 0x20) == ord(brackets[1])
    return found
