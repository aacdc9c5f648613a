"""The JSON under /api."""

from collections.abc import Mapping
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

from monitor.engine.snapshot import ModelSnapshot, Snapshot
from monitor.present import incidents
from monitor.present.blindness import current_verdicts
from monitor.sources.http import RequestError


def incidents_json(snapshot: Snapshot, query: Mapping[str, str], *, with_ids: bool) -> dict[str, Any]:
    try:
        since_ms = incidents.start_of(query.get("since"), snapshot.now_ms)
    except ValueError as error:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"since: {error}") from None
    models = [_model(snapshot, query)] if "model" in query else snapshot.models
    found = incidents.newest_first((each for model in models for each in model.incidents), since_ms)
    describe = snapshot.describe_position
    return {"incidents": [incidents.as_json(each, describe, with_ids=with_ids) for each in found]}


def misses_json(snapshot: Snapshot, query: Mapping[str, str], *, with_ids: bool) -> dict[str, Any]:
    model, name = _model(snapshot, query), query.get("class", "")
    if name not in model.settings.labels:
        raise RequestError(HTTPStatus.NOT_FOUND, "give one of the model's labels as `class`")
    misses, describe = reversed(model.latest_misses.get(name, ())), snapshot.describe_position
    return {"misses": [incidents.miss_as_json(each, describe, with_ids=with_ids) for each in misses]}


def verdict_json(snapshot: Snapshot, query: Mapping[str, str], *, with_ids: bool = False) -> dict[str, Any]:
    if "version" not in query:
        raise RequestError(HTTPStatus.BAD_REQUEST, "give `version`")
    if (found := current_verdicts(_model(snapshot, query), snapshot).get(query["version"])) is None:
        raise RequestError(HTTPStatus.NOT_FOUND, "there is no such version in any window")
    return {**asdict(found), "waiting_for": found.waiting_for}


def _model(snapshot: Snapshot, query: Mapping[str, str]) -> ModelSnapshot:
    """The only model need not be named."""
    found = [model for model in snapshot.models if model.name == query.get("model", model.name)]
    if len(found) > 1:
        raise RequestError(HTTPStatus.BAD_REQUEST, "there are several models, so give `model`")
    if not found:
        raise RequestError(HTTPStatus.NOT_FOUND, "there is no such model")
    return found[0]
