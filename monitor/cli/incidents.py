"""`recall-monitor incidents`."""

import json
import time
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from monitor.cli import options
from monitor.core.errors import ConfigError
from monitor.core.text import printable

_SHOWN_MISSES = 5


@options.with_option_groups
def incidents(
    flags: options.StateFlags,
    since: Annotated[str | None, Option(metavar="DURATION", help="Only those of the last 7d, say.")] = None,
    as_json: options.JsonLines = False,
) -> None:
    """List past and present alerts from the saved state, newest first, also while a monitor runs."""
    from monitor.present import incidents as shown
    from monitor.runtime.state.incidents import read_incidents

    try:
        since_ms = shown.start_of(since, int(1000 * time.time()))
    except ValueError as error:
        raise ConfigError(f"--since: {error}") from None
    kept, places = read_incidents(flags.state_folder())
    kept = shown.newest_first(kept, since_ms)
    for incident in kept:
        fields = shown.as_json(incident, places.describe, with_ids=True)
        print(
            json.dumps(fields) if as_json else "\n".join(map(printable, _lines(incident.alert.level, fields)))
        )
    if not kept and not as_json:
        print(f"There has been no incident{f' in the last {since}' if since else ''}.")


def _lines(level: str, fields: dict[str, Any]) -> Iterator[str]:
    end = f"to {fields['ended']}" if fields["ended"] else "until now"
    yield f"{fields['began']} {end}  {fields['alert']}: a {level} at {fields['fired']} ({fields['rule']})"
    yield f"  {fields['summary']}"
    for miss in fields["misses"][:_SHOWN_MISSES]:
        confidence = "" if miss["confidence"] is None else f" with confidence {miss['confidence']:.2f}"
        name = "" if miss["id"] is None else f"{miss['id']}, "
        yield f"    {name}at {miss['position']}: taken for {miss['prediction']}{confidence}"
    if len(fields["misses"]) > _SHOWN_MISSES:
        yield f"    --json lists {len(fields['misses'])} of the misses."
