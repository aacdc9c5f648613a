"""Refuses at start the settings that would outgrow the process's memory limit once their caps fill up."""

import resource
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from pathlib import Path

from monitor.core.errors import ConfigError
from monitor.core.model_settings import ModelSettings

_CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Peaks as measured, while saving and serving.
_BASE_BYTES = 150 * 2**20
_BYTES_PER_MODEL = 100_000
_BYTES_PER_CLASS = 7_000  # In the whole model, and again in each segment value.
_BYTES_PER_CLASS_AND_VERSION = 550  # The evidence on versions that serve together.
_BYTES_PER_STREAM = 1_500


def check_memory(models: Mapping[str, ModelSettings]) -> None:
    needs = {name: _bytes_of(settings) for name, settings in models.items()}
    needed, limit = _BASE_BYTES + sum(needs.values()), _limit_bytes()
    if needs and needed > limit:
        largest = max(needs, key=needs.__getitem__)
        raise ConfigError(
            f"the models may need {needed / 2**30:,.1f} GiB of memory, and this process is limited to "
            f'{limit / 2**30:,.1f} GiB. Model "{largest}" needs most: lower its max_segment_values or '
            "max_versions, give it fewer segments or labels, or raise the limit"
        )


def _bytes_of(settings: ModelSettings) -> int:
    scopes = 1 + len(settings.segments) * settings.max_segment_values
    per_class = _BYTES_PER_CLASS + _BYTES_PER_CLASS_AND_VERSION * settings.max_versions
    per_scope = per_class * len(settings.labels) + _BYTES_PER_STREAM * settings.max_versions
    return _BYTES_PER_MODEL + scopes * per_scope


def _limit_bytes() -> float:
    """That of `ulimit`, or of the container."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # It says "max" if there is none.
            limits.append(int(path.read_text()))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=inf)
