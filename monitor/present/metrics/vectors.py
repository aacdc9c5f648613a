"""Samples held as Prometheus's instant vectors are: the series of one metric, with a value each.

The values are one NumPy column, so a thousand classes cost no more Python calls than one.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from math import isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from monitor.present.metrics.series import Metric

_FEW = 30  # Up to so many values, NumPy costs more to call than it saves.


def valid_text(text: str) -> str:
    """One lone surrogate would fail the whole scrape."""
    return text.encode(errors="backslashreplace").decode()


def label_pairs(names: Iterable[str], values: Iterable[str]) -> bytes:
    r"""As the text format spells them.

    >>> print(label_pairs(["class", "window"], ['5" disk', "1h"]).decode())
    class="5\" disk",window="1h"
    """
    escaped = [valid_text(v).replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") for v in values]
    return ",".join([f'{name}="{value}"' for name, value in zip(names, escaped, strict=True)]).encode()


class Labels(dict[str, str]):
    """The labels that all the series of a vector have. Vectors share them, so that they are escaped once."""

    def plus(self, **more: str) -> "Labels":
        return Labels(self, **more)

    @cached_property
    def pairs(self) -> bytes:
        return label_pairs(self, self.values())


class LabelRows:
    """The labels that differ between the series of a vector: a row for each series."""

    def __init__(self, names: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self.names, self.rows = tuple(names), list(rows)

    @staticmethod
    @lru_cache(maxsize=64)
    def along(name: str, values: tuple[str, ...]) -> "LabelRows":
        return LabelRows([name], zip(values))

    @cached_property
    def pairs(self) -> list[bytes]:
        return [label_pairs(self.names, row) for row in self.rows]


_NO_LABELS, _ONE_SERIES = Labels(), LabelRows((), [()])


class Vector(NamedTuple):
    metric: Metric
    values: Any  # A number, or one for each row of `varying`. None and NaN are undefined, and give no series.
    labels: Labels = _NO_LABELS
    varying: LabelRows = _ONE_SERIES
    suffix: str = ""  # Of a histogram's parts.

    @staticmethod
    def by(metric: Metric, label: str, values: Mapping[str, float], labels: Labels = _NO_LABELS) -> "Vector":
        return Vector(metric, list(values.values()), labels, LabelRows.along(label, tuple(values)))

    def defined(self) -> tuple[list[bool], list[float]]:
        """Which rows have a series, and the values of those."""
        values = self.values
        if isinstance(values, np.ndarray) and values.size > _FEW:
            is_defined = np.isfinite(values)
            return is_defined.tolist(), (values[is_defined] * 1).tolist()  # Booleans become numbers.
        if isinstance(values, np.ndarray | np.generic):
            values = values.tolist()
        values = values if isinstance(values, list) else [nan if values is None else values]
        return list(map(isfinite, values)), [value * 1 for value in values if isfinite(value)]


def by_metric(vectors: Iterable[Vector]) -> dict[Metric, list[Vector]]:
    """Every output needs all the series of a metric together."""
    grouped: dict[Metric, list[Vector]] = {}
    for vector in vectors:
        grouped.setdefault(vector.metric, []).append(vector)
    return grouped
