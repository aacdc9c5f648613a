"""What each path answers."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from time import monotonic
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler

from monitor.engine.snapshot import Snapshot
from monitor.present.blindness import CounterHistory, of_source
from monitor.present.web import api
from monitor.present.web.access import Access
from monitor.present.web.responses import (
    Chunks,
    CompressedPrefix,
    PendingBodies,
    Renderer,
    ResponseBody,
    Scrapes,
)
from monitor.sources.http import RequestError

Route = tuple[str, type[RequestHandler], dict[str, Any]]  # As Tornado takes one.

MAX_SNAPSHOT_AGE_S = 60  # Even an idle monitor makes one every few seconds.
_API = {
    "/api/incidents": api.incidents_json,
    "/api/misses": api.misses_json,
    "/api/verdict": api.verdict_json,
}
_TEXT = "text/plain; charset=utf-8"
_STARTING = "the monitor is starting, and has no figures yet"
_FIRST_SNAPSHOT_WAIT_S = 5.0  # Half of Prometheus's default scrape timeout.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page carries the rest of its policy itself.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "recall-monitor",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(slots=True)
class Site:
    get_snapshot: Callable[[], Snapshot | None]
    access: Access
    scrapes: Scrapes
    views: Renderer[ResponseBody]  # Separate from the scrapes, so that a scrape never waits for a page.
    unsent: PendingBodies = field(default_factory=PendingBodies)
    history: CounterHistory = field(default_factory=CounterHistory)
    _latest: Snapshot | None = None
    _latest_since_s: float = 0.0

    def snapshot(self) -> Snapshot | None:
        """The latest. If the thread that makes them hangs, its last one must not go on saying all is well."""
        snapshot = self.get_snapshot()
        if snapshot and snapshot is not self._latest:
            self._latest, self._latest_since_s = snapshot, monotonic()
            self.history = self.history.plus(snapshot)
        if snapshot and monotonic() - self._latest_since_s > MAX_SNAPSHOT_AGE_S:
            problem = f"the monitor has not updated its figures for over {MAX_SNAPSHOT_AGE_S} s"
            return replace(snapshot, health=replace(snapshot.health, source_problem=problem))
        return snapshot


def application(site: Site, other_routes: Sequence[Route]) -> Application:
    handlers: dict[str, type[_Route]] = {
        "/": _Page,
        "/metrics": _Metrics,
        "/healthz": _Alive,
        "/readyz": _Ready,
    }
    handlers |= {**dict.fromkeys(_API, _Api), "/api/gate": _Gate, ".*": _Route}
    routes: list[Any] = [*other_routes, *((path, each, {"site": site}) for path, each in handlers.items())]
    return Application(routes, access=site.access, log_function=lambda _: None)


class _Route(RequestHandler):
    def initialize(self, site: Site) -> None:
        self.site = site

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        """Nothing is cached, so hashing a body would be wasted."""

    async def get(self) -> None:
        paths = ", ".join(["/", "/metrics", "/healthz", "/readyz", *_API, "/api/gate"])
        self.say(HTTPStatus.NOT_FOUND, f"the paths here are {paths} and, with source.http, /events")

    async def head(self) -> None:
        await self.get()

    def write_error(self, status_code: int, **_: Any) -> None:
        self.set_header("Allow", "GET, HEAD")
        self.say(HTTPStatus(status_code), HTTPStatus(status_code).phrase.lower())

    def say(self, status: HTTPStatus, text: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", _TEXT)
        self.write(f"{text}\n".encode(errors="replace"))

    def check_access(self) -> None:
        self.site.access.check(self.request.host_name, self.request.headers.get("Authorization", ""))


class _Alive(_Route):
    async def get(self) -> None:
        self.say(HTTPStatus.OK, "alive")


class _Ready(_Route):
    async def get(self) -> None:
        snapshot = self.site.snapshot()
        if snapshot is None:
            self.say(HTTPStatus.SERVICE_UNAVAILABLE, _STARTING)
        elif blind := next(of_source(snapshot.health), None):
            reason = blind.headline.lower()
            with suppress(RequestError):  # The cause can name brokers, topics and files.
                self.check_access()
                reason += f": {blind.cause}"
            self.say(HTTPStatus.SERVICE_UNAVAILABLE, reason)
        else:
            self.say(HTTPStatus.OK, "ready")


class _Protected(_Route):
    """A path that gives figures, and so needs the token."""

    content_type: str

    async def body(self) -> ResponseBody:
        raise NotImplementedError

    async def get(self) -> None:
        try:
            self.check_access()
            # Only the chunks are held from here on, so that a stalled client keeps no snapshot alive.
            chunks = self._encoded(await self.body())
        except RequestError as error:
            self._refuse(error)
            return
        self.set_header("Content-Type", self.content_type)
        self.set_header("Content-Length", sum(map(len, chunks)))
        connection: Any = self.request.connection
        with self.site.unsent.sending(chunks, connection.stream.close), suppress(StreamClosedError):
            await self.flush()  # Tornado would join headers and body, which copies the body for each client.
            for chunk in chunks:
                self.write(chunk)
                await self.flush()

    def _encoded(self, body: ResponseBody) -> Chunks:
        if "gzip" not in self.request.headers.get("Accept-Encoding", ""):
            return body.plain
        self.set_header("Content-Encoding", "gzip")
        return body.gzipped

    def _refuse(self, error: RequestError) -> None:
        if error.status == HTTPStatus.SERVICE_UNAVAILABLE:
            self.set_header("Retry-After", 1)
        if error.status == HTTPStatus.UNAUTHORIZED:
            if "X-Requested-With" not in self.request.headers:  # A refresh must not open a login box.
                self.add_header("WWW-Authenticate", 'Basic realm="recall-monitor"')
            self.add_header("WWW-Authenticate", 'Bearer realm="recall-monitor"')
        self.say(error.status, str(error))


class _Metrics(_Protected):
    content_type = "text/plain; version=0.0.4; charset=utf-8"

    async def body(self) -> ResponseBody:
        with suppress(TimeoutError):  # Waits a little at the start, so that a restart fails no scrape.
            async with asyncio.timeout(_FIRST_SNAPSHOT_WAIT_S):
                while (snapshot := self.site.snapshot()) is None:
                    await asyncio.sleep(0.05)
        # An empty answer would tell Prometheus that every alert is over.
        return await self.site.scrapes.body(_required(snapshot))


class _View(_Protected):
    """A path whose answer depends on the query."""

    def render_view(self, snapshot: Snapshot | None, query: dict[str, str], history: CounterHistory) -> str:
        """Runs on the renderer's thread."""
        raise NotImplementedError

    async def body(self) -> ResponseBody:
        snapshot, history = self.site.snapshot(), self.site.history
        # Tornado's own getter would blank out control characters, which a name may hold.
        query = {
            name: self.decode_argument(last) for name, (*_, last) in self.request.query_arguments.items()
        }

        def render() -> ResponseBody:
            text = self.render_view(snapshot, query, history)
            return CompressedPrefix().followed_by(text.encode(errors="replace"))

        return await self.site.views.result(snapshot, render, self.request.uri)


class _Page(_View):
    content_type = "text/html; charset=utf-8"

    def render_view(self, snapshot: Snapshot | None, query: dict[str, str], history: CounterHistory) -> str:
        from monitor.present.web.page import page_html  # When first asked for, which keeps start-up quick.

        return page_html(snapshot, history, query, shows_ids=self.site.access.shows_ids)


class _Api(_View):
    content_type = "application/json"

    def render_view(self, snapshot: Snapshot | None, query: dict[str, str], history: CounterHistory) -> str:
        answer = _API[self.request.path](_required(snapshot), query, with_ids=self.site.access.shows_ids)
        return json.dumps(answer) + "\n"


class _Gate(_View):
    """The verdict as a status, for a webhook. Flagger's asks by POST, which here changes nothing."""

    content_type = _TEXT

    async def post(self) -> None:
        await self.get()

    def render_view(self, snapshot: Snapshot | None, query: dict[str, str], history: CounterHistory) -> str:
        snapshot = _required(snapshot)
        if blind := next(of_source(snapshot.health), None):  # A pass may be out of date.
            raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, blind.headline.lower())
        if (verdict := api.verdict_json(snapshot, query)["verdict"]) != "pass":
            raise RequestError(HTTPStatus.PRECONDITION_FAILED, verdict)
        return "pass\n"


def _required(snapshot: Snapshot | None) -> Snapshot:
    if snapshot is None:
        raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, _STARTING)
    return snapshot
