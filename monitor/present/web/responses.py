"""Response bodies: rendered off the event loop, once however many clients ask, in bounded time and memory."""

import asyncio
import logging
import zlib
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from typing import Generic, NamedTuple, TypeVar

from monitor.engine.snapshot import Snapshot
from monitor.present.metrics.exposition import as_text
from monitor.present.metrics.samples import DetailCut, detail_vectors, summary_vectors
from monitor.sources.http import RequestError

log = logging.getLogger(__name__)

MAX_VIEWS = 16
MAX_UNSENT_BYTES = 64 * 2**20
DETAIL_WAIT_S = 1.0
MAX_DETAIL_AGE_S = 300  # As long as a Prometheus query looks back for a sample.

T = TypeVar("T")
Chunks = tuple[bytes, ...]


class ResponseBody(NamedTuple):
    plain: Chunks
    gzipped: Chunks


class CompressedPrefix:
    """The start of a body. It is compressed once, however many bodies then begin with it."""

    def __init__(self, text: bytes = b"") -> None:
        self._compressor = zlib.compressobj(level=1, wbits=31)  # With gzip's framing.
        self._text, self._gzipped = text, self._compressor.compress(text)

    def followed_by(self, rest: bytes) -> ResponseBody:
        compressor = self._compressor.copy()
        return ResponseBody(
            (self._text, rest), (self._gzipped, compressor.compress(rest) + compressor.flush())
        )


class Renderer(Generic[T]):
    """Has one thread, so that no number of clients takes more than one share of the interpreter."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._results: dict[Hashable, tuple[object, asyncio.Future[T]]] = {}

    def result(self, source: object, render: Callable[[], T], view: Hashable = None) -> asyncio.Future[T]:
        """A client joins a rendering that is under way, even of an older source, so no queue builds up."""
        has_room = len(self._results) < MAX_VIEWS
        self._results = {
            key: (rendered, result)
            for key, (rendered, result) in self._results.items()
            if not result.done() or (rendered is source and (has_room or key == view))
        }
        if view not in self._results:
            if len(self._results) >= MAX_VIEWS:
                raise RequestError(
                    HTTPStatus.SERVICE_UNAVAILABLE, "too many pages are being drawn; try again"
                )
            self._results[view] = source, asyncio.wrap_future(self._thread.submit(render))
        return self._results[view][1]

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


class Scrapes:
    """Alerts travel on the scrape, so it waits only so long for the detail, and then takes the last one."""

    def __init__(self, max_series: int) -> None:
        self._max_series = max_series
        self._details: Renderer[None] = Renderer("detail")
        self._bodies: Renderer[ResponseBody] = Renderer("summary")
        self._detail: tuple[CompressedPrefix, DetailCut] | None = None

    async def body(self, snapshot: Snapshot) -> ResponseBody:
        rendering = self._details.result(snapshot, lambda: self._render_detail(snapshot))
        await asyncio.wait([rendering], timeout=DETAIL_WAIT_S)
        detail, cut = CompressedPrefix(), DetailCut.of_everything(snapshot)
        if self._detail and snapshot.now_ms - (self._detail[1].now_ms or 0) <= 1000 * MAX_DETAIL_AGE_S:
            detail, cut = self._detail
        return await self._bodies.result(
            snapshot, lambda: detail.followed_by(as_text(summary_vectors(snapshot, cut))), cut.now_ms
        )

    def close(self) -> None:
        self._details.close()
        self._bodies.close()

    def _render_detail(self, snapshot: Snapshot) -> None:
        try:
            vectors, cut = detail_vectors(snapshot, self._max_series)
            self._detail = CompressedPrefix(as_text(vectors)), cut
        except Exception:  # Whatever fails here, the alerts must still go out.
            log.exception("the scores could not be exported")
            self._detail = None


class PendingBodies:
    """The bodies that clients have yet to take. A stalled client keeps its body in memory."""

    def __init__(self) -> None:
        # By the function that disconnects each, oldest first.
        self._clients: dict[Callable[[], None], Chunks] = {}

    @contextmanager
    def sending(self, chunks: Chunks, drop: Callable[[], None]) -> Iterator[None]:
        """Drops the clients that have waited longest, until the other bodies in memory fit the limit."""
        while self._bytes_other_than(chunks) > MAX_UNSENT_BYTES:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest()
        self._clients[drop] = chunks
        try:
            yield
        finally:
            self._clients.pop(drop, None)

    def _bytes_other_than(self, chunks: Chunks) -> int:
        sizes = {id(chunk): len(chunk) for held in self._clients.values() for chunk in held}
        return sum(sizes.values()) - sum(sizes.get(id(chunk), 0) for chunk in chunks)
