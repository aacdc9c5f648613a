"""Reads the incidents of a saved state, also while a monitor runs on it."""

from pathlib import Path

from monitor.engine.incidents import Incident, incidents_in
from monitor.runtime.state.database import open_for_reading
from monitor.runtime.state.document import Document
from monitor.sources.places import Places


def read_incidents(folder: Path) -> tuple[list[Incident], Places]:
    """With what is needed to say where their misses are in the source."""
    with open_for_reading(folder) as connection:
        saved = Document(connection).read()
    state, places = saved["state"] if saved else {}, Places()
    logs = [model["incidents"] for model in state.get("engine", {}).values() if "incidents" in model]
    if logs:  # Format 1 has none.
        places.restore(state["places"])
    return [incident for log in logs for incident in incidents_in(log)], places
