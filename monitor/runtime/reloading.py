"""The settings of a running monitor, which are read again on SIGHUP and when their file changes.

New settings are taken whole or not at all. While they are refused, the old ones stay and `problem` says why.
"""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from monitor.config.schema import Config
from monitor.core.counts import Counts
from monitor.core.errors import ConfigError, InputError
from monitor.runtime.files.baselines import read_baselines
from monitor.runtime.memory import check_memory
from monitor.sources.opening import check_source_fits

log = logging.getLogger(__name__)

# A file is reloaded only once two polls find it the same, since a half-written one could be valid.
_POLL_INTERVAL_MS = 2_000


class Reloader:
    def __init__(self, load: Callable[[], Config], path: Path | None = None) -> None:
        """`load` reads the file at `path`, and applies the flags and the environment."""
        self._load, self._path = load, path
        self._seen = self._loaded = self._content()
        self._polled_ms = 0
        self._is_asked = False
        self.config = load()
        self.config.required_source()
        self.validation: Mapping[str, Counts] = read_baselines(self.config.models)
        self.problem: str | None = None

    def ask(self) -> None:
        """Safe to call from a signal handler."""
        self._is_asked = True

    def reload_if_due(self, now_ms: int) -> bool:
        """True if there are new settings."""
        if not (self._is_asked or self._has_changed(now_ms)):
            return False
        self._is_asked, self._loaded = False, self._content()
        try:
            config = self._load()
            _check_reloadable(self.config, config)
            self.validation = read_baselines(config.models)
        except (ConfigError, InputError) as error:
            self.problem = " ".join(str(error).split())
            return False
        self.config, self.problem = config, None
        log.info("the configuration was reloaded")
        return True

    def _has_changed(self, now_ms: int) -> bool:
        if abs(now_ms - self._polled_ms) < _POLL_INTERVAL_MS:
            return False
        before, self._seen, self._polled_ms = self._seen, self._content(), now_ms
        return before == self._seen != self._loaded

    def _content(self) -> bytes | None:
        try:
            return self._path.read_bytes() if self._path and self._path.is_file() else None
        except OSError:
            return None


def _check_reloadable(old: Config, new: Config) -> None:
    new.required_source()
    for key in ("source", "server", "state"):
        if getattr(old, key) != getattr(new, key):
            raise ConfigError(f"`{key}` has changed, which takes a restart")
    if bool(old.join) != bool(new.join):
        raise ConfigError("`join` was added or removed, which takes a restart")
    if removed := old.models.keys() - new.models.keys():  # A slip in a name must not cost its baselines.
        raise ConfigError(
            f'the model "{min(removed)}" was removed; that drops its state, so it takes a restart'
        )
    check_source_fits(old, new)
    check_memory(new.models)
