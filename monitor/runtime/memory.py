"""Refuses at start the settings that would outgrow the process's memory limit once their caps fill up.

It is an estimate, since counts also grow with the traffic. docs/state.md says which traffic it allows for.
"""

import resource
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from pathlib import Path

from monitor.core.errors import ConfigError
from monitor.core.model_settings import ANY_MODEL, ModelSettings
from monitor.core.streams import OVERFLOW
from monitor.engine.engine import MAX_UNNAMED_MODELS

_CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Peaks as measured, while saving and serving.
_BASE_BYTES = 150 * 2**20
_BYTES_PER_MODEL = 100_000
_BYTES_PER_CLASS = 7_000  # In the whole model, and again in each segment value.
_BYTES_PER_CLASS_AND_VERSION = 550  # The evidence on versions that serve together.
_BYTES_PER_STREAM = 1_500
# Counts fill for a day or more, so they are allowed for only in the versions that serve for that long.
_LASTING_VERSIONS = 2
_COUNTS_BYTES_PER_CLASS_AND_VERSION = 10_000  # Half in `last_100`, and half in the time windows.


def check_memory(models: Mapping[str, ModelSettings]) -> None:
    needs = {name: _bytes_of(settings) for name, settings in models.items()}
    needed, limit = _BASE_BYTES + sum(needs.values()), _limit_bytes()
    if needs and needed > limit:
        largest = max(needs, key=needs.__getitem__)
        raise ConfigError(
            f"the models may need {needed / 2**30:,.1f} GiB of memory, and this process is limited to "
            f'{limit / 2**30:,.1f} GiB. Model "{largest}" needs most: lower its max_segment_values to '
            "the number of values that its segments have, lower its max_versions, give it fewer segments or "
            "labels, or raise the limit"
        )


def max_unnamed_models(models: Mapping[str, ModelSettings]) -> int:
    """How many models `ANY_MODEL` may stand for, beside the one that pools the rest. At least one."""
    if ANY_MODEL not in models:
        return MAX_UNNAMED_MODELS
    spare = _limit_bytes() - _BASE_BYTES - sum(map(_bytes_of, models.values()))
    return int(min(max(spare / _bytes_of(models[ANY_MODEL]), 1), MAX_UNNAMED_MODELS))


def describe_pooling(places: int) -> str:
    text = f'those past {places} are pooled as "{OVERFLOW}"'
    if places == MAX_UNNAMED_MODELS:
        return text
    return (
        f"{text}, as the memory limit has room for no more; "
        f'lower max_segment_values or max_versions of "{ANY_MODEL}", or raise the limit'
    )


def _bytes_of(settings: ModelSettings) -> int:
    classes, versions = len(settings.labels), settings.max_versions
    values = len(settings.segments) * settings.max_segment_values
    evidence = _BYTES_PER_CLASS_AND_VERSION * versions
    lasting = min(versions, _LASTING_VERSIONS) * (
        _BYTES_PER_CLASS_AND_VERSION + _COUNTS_BYTES_PER_CLASS_AND_VERSION
    )
    per_class = (1 + values) * _BYTES_PER_CLASS + evidence + values * max(evidence, lasting)
    return _BYTES_PER_MODEL + classes * per_class + (1 + values) * versions * _BYTES_PER_STREAM


def _limit_bytes() -> float:
    """That of `ulimit`, or of the container."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # It says "max" if there is none.
            limits.append(int(path.read_text()))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=inf)
