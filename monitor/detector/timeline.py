"""What happens to a model as a whole: versions come and go, labels come in sessions, and days end.

Each is worked out for a stretch of events at once, as marks that the detector then applies in order of time.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from monitor.core.columns import Ints, run_starts
from monitor.core.grouping import Groups
from monitor.detector import rules
from monitor.detector.steps import EVENT, LONG_AGO, NEVER, Events


class MarkKind(IntEnum):
    """In the order in which those of one second apply, all before its steps."""

    DAY_ENDS = 0
    WAIT_ENDS = 1
    WAIT_BEGINS = 2
    SESSION_BEGINS = 3
    VERSION_SERVES = 4
    VERSION_RETIRES = 5
    RELEARN = 6
    EARLY_MISS = 7


class Ceiling(NamedTuple):
    """Of one class of one version, as of the end of a second."""

    label: int
    hits: int  # At most.
    misses: int
    seconds_with_misses: int


class Mark(NamedTuple):
    second: int
    kind: MarkKind
    version: str = ""
    position: int = 0
    ceiling: Ceiling | None = None


class Timeline(Struct):
    # For each version in service: its latest second, and the model's predictions up to then.
    served: dict[str, tuple[int, int]] = field(default_factory=dict)
    predictions: int = 0
    labelled_s: int = LONG_AGO
    session_s: int = LONG_AGO  # When labels began to come after the latest silence.
    flowed_s: int = 0  # The lengths of all earlier sessions.
    longest_s: int = 0
    wait_ends_s: int = NEVER
    # Rule 39: the classes of the first labels, while all are misses. None once the rule is settled.
    leading: list[int] | None = field(default_factory=list)

    def marks(self, examples: Events, predictions: Events, until_s: int) -> list[Mark]:
        marks = [*self._versions(predictions.having(EVENT))]
        if len(examples):
            seconds = examples.second[run_starts(examples.second)]
            before_s = np.concatenate([[self.labelled_s], seconds[:-1]])
            is_new_day = (seconds // rules.DAY_S != before_s // rules.DAY_S) & (before_s > LONG_AGO)
            marks += [Mark(second, MarkKind.DAY_ENDS) for second in seconds[is_new_day].tolist()]
            waits = [(*wait, MarkKind.WAIT_BEGINS) for wait in self._leading_misses(examples)]
            waits += [(*wait, MarkKind.SESSION_BEGINS) for wait in self._sessions(seconds, before_s)]
            for second, wait_s, kind in sorted(waits):
                marks += [*self._wait_ends(second), Mark(second, kind)]
                self.wait_ends_s = second + wait_s
            self.labelled_s = int(seconds[-1])
        return sorted([*marks, *self._wait_ends(until_s)])

    def set_back(self, now_s: int) -> None:
        self.served = {name: (min(last_s, now_s), count) for name, (last_s, count) in self.served.items()}
        self.labelled_s, self.session_s = min(self.labelled_s, now_s), min(self.session_s, now_s)
        self.wait_ends_s = now_s if self.wait_ends_s < NEVER else NEVER

    def _versions(self, events: Events) -> Iterator[Mark]:
        """Rule 35. The count keeps a canary on thin traffic in service, and silence alone retires nothing."""
        if not len(events):
            return
        moments = Groups(events.second)
        seconds, positions = events.second[moments.first_rows], moments.max(events.position)
        counts = self.predictions + moments.sum(events.weight).clip(0, rules.RETIRED_PREDICTIONS).cumsum()
        self.predictions = int(counts[-1])
        moment = moments.of_rows()
        own = {name: moment[rows] for name, rows in events.version.groups()}
        for name in sorted({*self.served, *own}):
            at = own.get(name, moment[:0])
            if name not in self.served:
                yield Mark(int(seconds[at[0]]), MarkKind.VERSION_SERVES, name)
            before = self.served.pop(name, None) or (int(seconds[at[0]]), int(counts[at[0]]))
            last_s, count = np.append(before[0], seconds[at]), np.append(before[1], counts[at])
            back_s = np.append(last_s[1:], NEVER)
            self.served[name] = int(last_s[-1]), int(count[-1])
            for idle in np.flatnonzero(back_s - last_s > rules.RETIRED_S).tolist():
                due = max(
                    seconds.searchsorted(last_s[idle] + rules.RETIRED_S),
                    counts.searchsorted(count[idle] + rules.RETIRED_PREDICTIONS),
                )
                if due < len(seconds) and seconds[due] < back_s[idle]:
                    yield Mark(int(seconds[due]), MarkKind.VERSION_RETIRES, name, int(positions[due]))
                    if back_s[idle] < NEVER:
                        yield Mark(int(back_s[idle]), MarkKind.VERSION_SERVES, name)
                    else:
                        del self.served[name]

    def _sessions(self, seconds: Ints, before_s: Ints) -> Iterator[tuple[int, int]]:
        """Rule 38: when each wait begins, and its length. Later on, the class's record allows for sorting."""
        begins = seconds - before_s >= rules.SILENCE_S
        for second, ended_s in zip(seconds[begins].tolist(), before_s[begins].tolist(), strict=True):
            length_s, self.session_s = ended_s - self.session_s, second
            self.flowed_s += length_s
            self.longest_s = max(self.longest_s, length_s)
            if self.longest_s and second - ended_s >= self.flowed_s + rules.SILENCE_S:
                yield second, min(2 * self.longest_s, rules.LONGEST_WAIT_S)

    def _leading_misses(self, examples: Events) -> Iterator[tuple[int, int]]:
        """Rule 39."""
        if self.leading is None:
            return
        first_hit_ms = examples.time_ms[examples.truth == examples.prediction][:1]
        misses = examples[examples.time_ms < first_hit_ms.min(initial=1000 * NEVER)]
        for rows in np.split(np.arange(len(misses)), run_starts(misses.second)[1:]) if len(misses) else ():
            times = misses.weight[rows].clip(0, rules.LEADING_MISSES)
            self.leading += misses.truth[rows].repeat(times).tolist()
            if len(self.leading) >= rules.LEADING_MISSES:
                if len(set(self.leading)) > 1:
                    yield int(misses.second[rows[0]]), rules.SILENCE_S
                break
        if len(first_hit_ms) or len(self.leading) >= rules.LEADING_MISSES:
            self.leading = None

    def _wait_ends(self, until_s: int) -> Iterator[Mark]:
        if self.wait_ends_s <= until_s:
            yield Mark(self.wait_ends_s, MarkKind.WAIT_ENDS)
            self.wait_ends_s = NEVER
