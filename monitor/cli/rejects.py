"""`recall-monitor rejects`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from monitor.cli import options
from monitor.core.errors import ConfigError, did_you_mean
from monitor.core.health import Reason
from monitor.core.text import iso_time, printable

if TYPE_CHECKING:
    from monitor.runtime.state.rejects import KeptReject

_SHOWN_CHARACTERS = 300


@options.with_option_groups
def rejects(
    flags: options.StateFlags,
    reason: Annotated[str | None, Option(metavar="NAME", help="Only those with this reason.")] = None,
    as_json: options.JsonLines = False,
) -> None:
    """List the latest rejected messages from the saved state, also while a monitor runs."""
    from monitor.runtime.state.rejects import read_rejects

    if reason and reason not in list(Reason):
        hint = did_you_mean(reason, list(Reason)) or f"; the reasons are {', '.join(Reason)}"
        raise ConfigError(f'"{reason}" is not a reason{hint}')
    kept = [reject for reject in read_rejects(flags.state_folder()) if reason in (None, reject.reason)]
    for reject in kept:
        print(_as_json(reject) if as_json else _as_text(reject))
    if not kept and not as_json:
        print(f"No message has been rejected{f' as {reason}' if reason else ''}.")


def _as_text(reject: "KeptReject") -> str:
    heading = f"{iso_time(reject.read_ms)} {reject.reason} at {reject.place}"
    lines = [heading, f"  {reject.detail}"]
    if reject.start is not None:
        text = reject.start.decode(errors="backslashreplace")
        is_whole = len(text) <= _SHOWN_CHARACTERS and len(reject.start) == reject.size_bytes
        lines.append(
            f"  {text}" if is_whole else f"  {text[:_SHOWN_CHARACTERS]}... ({reject.size_bytes:,} bytes)"
        )
    return "\n".join(map(printable, lines))


def _as_json(reject: "KeptReject") -> str:
    fields = {name: getattr(reject, name) for name in ("reason", "detail", "topic", "partition", "offset")}
    message = None if reject.start is None else reject.start.decode(errors="backslashreplace")
    return json.dumps(
        {"time": iso_time(reject.read_ms), **fields, "size_bytes": reject.size_bytes, "message": message}
    )
