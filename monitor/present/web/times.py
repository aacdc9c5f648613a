"""Times as the pages show them, in text and on an axis: in UTC, or as rows if a file has no times."""

from datetime import UTC, datetime
from itertools import count

from monitor.core.durations import describe_duration
from monitor.core.text import counted, utc

_DAY_S = 86_400
_MAX_TICKS = 5
_STEPS_S = (
    *(unit_s * units for unit_s in (1, 60) for units in (1, 2, 5, 10, 15, 30)),
    *(3_600 * hours for hours in (1, 2, 3, 6, 12)),
    *(_DAY_S * days for days in (1, 2, 4, 7, 14, 21)),
)
_STEPS_MONTHS = (1, 2, 3, 6, 12, 24, 36, 60, 120, 1_200, 12_000)


class TimeFormat:
    """Names moments and lengths of time, in UTC."""

    def moment(self, time_ms: int) -> str:
        return f"{utc(time_ms):%Y-%m-%d %H:%M:%S} UTC"

    def length(self, seconds: float) -> str:
        return describe_duration(seconds)

    def ticks(self, start_ms: int, end_ms: int) -> dict[int, str]:
        """A few round moments, each named for what begins there. Midnight is named by its date.

        >>> TimeFormat().ticks(30_000, 330_000)
        {60000: '00:01', 120000: '00:02', 180000: '00:03', 240000: '00:04', 300000: '00:05'}
        >>> list(TimeFormat().ticks(40 * 86_400_000, 160 * 86_400_000).values())
        ['Mar 1970', 'Apr 1970', 'May 1970', 'Jun 1970']
        """
        for step_s in _STEPS_S:
            if len(ticks := _multiples(start_ms, end_ms, 1000 * step_s)) <= _MAX_TICKS:
                clock = "%H:%M" if step_s >= 60 else "%H:%M:%S"
                return {at: f"{utc(at):{clock if at % (1000 * _DAY_S) else '%b %d'}}" for at in ticks}
        first, last = (12 * day.year + day.month - 1 for day in (utc(start_ms - 1), utc(end_ms)))
        months = next(m for step in _STEPS_MONTHS if len(m := _multiples(first + 1, last, step)) < _MAX_TICKS)
        starts = (datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC) for month in months)
        return {int(1000 * start.timestamp()): f"{start:%b %Y}" for start in starts}


class RowFormat(TimeFormat):
    """A file without times is played at one row a second, with row 1 at the epoch."""

    def moment(self, time_ms: int) -> str:
        return f"row {max(time_ms // 1000 + 1, 1):,}"

    def length(self, seconds: float) -> str:
        return counted(round(seconds), "row")

    def ticks(self, start_ms: int, end_ms: int) -> dict[int, str]:
        first, last = max(start_ms // 1000 + 1, 1), end_ms // 1000 + 1
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        rows = next(each for step in steps if len(each := _multiples(first, last, step)) < _MAX_TICKS)
        return {1000 * (row - 1): f"{row:,}" for row in rows}


def _multiples(first: int, last: int, step: int) -> range:
    return range(first + -first % step, last + 1, step)
