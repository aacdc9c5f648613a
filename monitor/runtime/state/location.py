"""Where state is kept when the user names no folder. `source.json` in each folder says whose it is."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import DecodeError, json

from monitor.config.schema import Config
from monitor.core.errors import ConfigError
from monitor.runtime.state.database import FILE_NAME, explained
from monitor.sources.identity import Identity, identify

log = logging.getLogger(__name__)

_OWNER_FILE = "source.json"


def default_folder(config: Config, *, claim: bool = False) -> Path:
    """With `claim`, the folder is made and its source recorded, which is for `run` alone."""
    home, source = _state_home() / "recall-monitor", identify(config)
    if source is None:
        raise ConfigError("only a Kafka or HTTP source has a default state folder; give --state DIR")
    with explained("find", home):
        owners = {file.parent: _owner_of(file.parent) for file in home.glob(f"*/{FILE_NAME}")}
        folder = _choose(home, owners, source)
        if claim:
            if folder not in owners:
                _warn_of_others(owners, source)
            elif owner := owners[folder]:
                source.cluster_id = source.cluster_id or owner.cluster_id
            _claim(folder, source)
    return folder


def _choose(home: Path, owners: Mapping[Path, Identity | None], source: Identity) -> Path:
    names = source.names()
    # Release 0.1.0 recorded no owner, so its folders are known only by name.
    own = [each for each, owner in owners.items() if (owner.is_same(source) if owner else each.name in names)]
    if own:
        return max(own, key=_saved_at)
    return home / (source.name_by_cluster() if home / names[0] in owners else names[0])


def _warn_of_others(owners: Mapping[Path, Identity | None], source: Identity) -> None:
    for folder, owner in sorted(owners.items()):
        topics = owner.topics if owner else [folder.name.rpartition("-")[0]]
        if not set(topics).isdisjoint(source.topics):
            log.warning(
                "starting with fresh state and baselines; %s has state for other topics or, "
                "as far as is known, another cluster; to go on from that, name it with --state",
                folder,
            )


def _claim(folder: Path, source: Identity) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = folder / f"{_OWNER_FILE}.{os.getpid()}"
    draft.write_bytes(json.encode(source))
    draft.replace(folder / _OWNER_FILE)


def _owner_of(folder: Path) -> Identity | None:
    try:
        return json.decode((folder / _OWNER_FILE).read_bytes(), type=Identity)
    except (FileNotFoundError, DecodeError):
        return None


def _saved_at(folder: Path) -> float:
    return max(file.stat().st_mtime for file in (folder / FILE_NAME, *folder.glob(f"{FILE_NAME}-wal")))


def _state_home() -> Path:
    given = Path(os.environ.get("XDG_STATE_HOME", ""))
    if given.is_absolute():  # The XDG specification says to ignore a relative one.
        return given
    try:
        return Path.home() / ".local/state"
    except RuntimeError:
        raise ConfigError("this user has no home folder to keep state in; give --state DIR") from None
