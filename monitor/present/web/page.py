"""The page at `/`. Its address holds the whole view, so any view can be linked to."""

from collections.abc import Mapping
from math import ceil
from typing import Any
from urllib.parse import urlencode

from monitor.engine.snapshot import ModelSnapshot, Snapshot
from monitor.engine.verdict import VersionVerdict
from monitor.present import blindness
from monitor.present.blindness import CounterHistory
from monitor.present.incidents import newest_first
from monitor.present.web.alerts import LEVELS, by_class, firing_alerts, segments_of, spans_of
from monitor.present.web.charts import Charts
from monitor.present.web.model_view import ModelView, select, windows_of
from monitor.present.web.status import ago, label_status, message_status, model_status, source_status
from monitor.present.web.templating import render
from monitor.present.web.times import TimeFormat

ROWS_PER_PAGE = 25
_PARAMETERS = ("model", "version", "segment_by", "segment", "window", "class", "find", "sort", "page")


def page_html(
    snapshot: Snapshot | None, history: CounterHistory, query: Mapping[str, str], *, shows_ids: bool = False
) -> str:
    if snapshot is None:
        return render("waiting.html", live=True)
    now_ms, health, times = snapshot.now_ms, snapshot.health, TimeFormat()
    firing = {model.name: firing_alerts(model) for model in snapshot.models}
    blind = list(blindness.of_monitor(snapshot, history))
    model = _chosen_model(snapshot, query.get("model"))
    if model is None:  # Another model's figures could be taken for those that were asked for.
        missing = query.get("model")
        return render("waiting.html", live=True, missing=missing, blind=blind, firing=firing, link=_Link({}))

    blind_in = blindness.of_models(snapshot, history)
    blind += blind_in.pop(model.name)
    selection = select(model, now_ms, query)
    view = ModelView(selection, is_blind=bool(blind) or not selection.scores.counts.support.any())
    chosen = {"model": model.name, "window": selection.window, **selection.stream._asdict()}
    link = _Link({**query, **chosen})
    spans = spans_of([*(each.alert for each in model.incidents), *model.detector.dips])
    return render(
        "page.html",
        live=True,
        link=link,
        # Until the first event, the model's name may be a stand-in, so the address is left open.
        address=link(page=query.get("page")) if model.counts.streams else "",
        view=view,
        charts=Charts(view, now_ms, times, spans),
        listing=_listing(view, query),
        opened=view.row(view.labels.index(query["class"])) if query.get("class") in view.labels else None,
        firing=firing,
        incidents=newest_first(model.incidents),
        shows_ids=shows_ids,
        describe_position=snapshot.describe_position,
        challengers=_challengers(model),
        firing_elsewhere={
            name: found[0].tone for name, found in firing.items() if found and name != model.name
        },
        segments_of=segments_of,
        cards=by_class(view.firing),
        health=health,
        blind=blind,
        blind_elsewhere=[name for name, found in blind_in.items() if any(b.tone != "unknown" for b in found)],
        windows=windows_of(model),
        status=[
            *source_status(health, now_ms),
            *message_status(health),
            label_status(model, now_ms),
            *model_status(model),
        ],
        times=times,
        now_ms=now_ms,
        ago=lambda time_ms: ago(time_ms, now_ms),
    )


def _chosen_model(snapshot: Snapshot, name: str | None) -> ModelSnapshot | None:
    """Unless one is named, the one with the most severe alert."""

    def severity_rank(model: ModelSnapshot) -> int:
        return min((LEVELS.index(each.alert.level) for each in firing_alerts(model)), default=len(LEVELS))

    if name:
        return next((model for model in snapshot.models if model.name == name), None)
    return min(snapshot.models, key=severity_rank, default=None)


def _challengers(model: ModelSnapshot) -> list[tuple[str, VersionVerdict]]:
    """The newest first. One that has been taken out of service is left out."""
    serving = model.detector.last_served_ms or model.verdicts
    return [
        (version, found)
        for version, found in reversed(list(model.verdicts.items()))
        if found.champion is not None and (version in serving or model.settings.is_shadow(version))
    ]


def _listing(view: ModelView, query: Mapping[str, str]) -> dict[str, Any]:
    """One page of the class table. A refresh sends `rows` to keep those that somebody is reading."""
    sort, find = query.get("sort") or view.default_sort, query.get("find", "")
    wanted = find.strip().casefold()
    found = [number for number in view.order(sort).tolist() if wanted in view.labels[number].casefold()]
    pages = max(ceil(len(found) / ROWS_PER_PAGE), 1)
    page = min(max(_whole_number(query.get("page", "")), 1), pages)
    held = map(_whole_number, query.get("rows", "").split(",")[:ROWS_PER_PAGE])
    numbers = [number for number in dict.fromkeys(held) if 0 <= number < len(view.labels)]
    rows = list(map(view.row, numbers or found[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]))
    return {"rows": rows, "found": len(found), "page": page, "pages": pages, "sort": sort, "find": find}


def _whole_number(text: str) -> int:
    return int(text[:9]) if text.isdecimal() else -1


class _Link:
    """Addresses are relative, so that the page works under any prefix of a proxy."""

    def __init__(self, query: Mapping[str, object]) -> None:
        self.query = {
            name: query[name] for name in _PARAMETERS if query.get(name) is not None and name != "page"
        }

    def __call__(self, **changes: object) -> str:
        """The present view with some changes. None takes a parameter away."""
        return self.fresh(**(self.query | changes))

    @staticmethod
    def fresh(**query: object) -> str:
        return "?" + urlencode({name: v for name, v in query.items() if v is not None}, errors="replace")
