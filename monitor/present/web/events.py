"""`POST /events`: who may post, how much may wait, and the answer. `sources/http.py` reads the bodies.

A web page cannot post. Browsers mark each post with an `Origin`, which is refused, and so are the types of
content that a form can send.
"""

import asyncio
import json
import socket
from collections.abc import Callable
from dataclasses import asdict, dataclass
from http import HTTPStatus
from ipaddress import ip_address
from typing import Any

from tornado.web import RequestHandler, stream_request_body

from monitor.config.schema import Config
from monitor.config.server import split_address
from monitor.core.errors import ConfigError
from monitor.present.web.access import has_token, token_source
from monitor.present.web.routes import Route
from monitor.sources.http import (
    CSV,
    JSON,
    JSON_LINES,
    MAX_BODY_BYTES,
    Request,
    RequestError,
    Requests,
    check_size,
)

MAX_WAITING_BYTES = 64 * 2**20
_LEAST_BYTES = 4096  # The least that a request is charged, so that the number of them is bounded too.
_MAX_DRAINED_BYTES = 16 * MAX_BODY_BYTES
_SAVE_TIMEOUT_S = 30.0
_MEDIA_TYPES = {
    JSON: JSON,
    CSV: CSV,
    "text/tab-separated-values": CSV,
    **dict.fromkeys([JSON_LINES, "application/jsonl", "application/jsonlines"], JSON_LINES),
    **dict.fromkeys(["application/ndjson", "application/x-jsonlines"], JSON_LINES),
}


@dataclass(slots=True)
class _Endpoint:
    requests: Requests
    token: Callable[[], bytes] | None
    waiting_bytes: int = 0  # Of requests that are being uploaded, or are not yet saved.

    def release(self, size: int) -> None:
        self.waiting_bytes -= size


def events_routes(config: Config, requests: Requests) -> list[Route]:
    """There is none unless `source.http` is set."""
    if not (config.source and config.source.http):
        return []
    server = config.server
    token, readers_token = token_source(config.source.http), token_source(server)
    if token is None and (readers_token or server.allowed_hosts or not _is_loopback(server.listen)):
        raise ConfigError(
            "other machines can reach this server, so posting events needs a token; set "
            "source.http.token_file or RECALL_MONITOR_SOURCE__HTTP__TOKEN"
        )
    if token and readers_token and token() == readers_token():
        raise ConfigError("source.http has the same token as server, so any reader could post; make another")
    return [("/events", _EventsHandler, {"endpoint": _Endpoint(requests, token)})]


def _is_loopback(listen: str) -> bool:
    try:
        return all(ip_address(each[4][0]).is_loopback for each in socket.getaddrinfo(*split_address(listen)))
    except OSError:
        return False


@stream_request_body
class _EventsHandler(RequestHandler):
    SUPPORTED_METHODS = ("POST",)

    def initialize(self, endpoint: _Endpoint) -> None:
        self._endpoint = endpoint
        self._chunks: list[bytes] = []
        self._size = self._reserved = 0
        self._error: RequestError | None = None

    def prepare(self) -> None:
        # A refused body is read and dropped: a client that is cut off while it sends never sees the answer.
        connection: Any = self.request.connection
        connection.set_max_body_size(_MAX_DRAINED_BYTES)
        try:
            self._check_sender()
            self._check_content()
        except RequestError as error:
            self._error = error
            if "Expect" in self.request.headers or self._length > _MAX_DRAINED_BYTES:
                self._refuse(error)

    def data_received(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._error is None:
            try:
                self._reserve(self._size)
                self._chunks.append(chunk)
            except RequestError as error:
                self._error = error
                self._release()

    async def post(self) -> None:
        try:
            if self._error:
                raise self._error
            self._reserve(self._size)
            async with asyncio.timeout(_SAVE_TIMEOUT_S):
                receipt = await asyncio.shield(self._submit())
        except RequestError as error:
            self._refuse(error)
        except TimeoutError:
            reason = "the events are not saved yet; try again with the same Idempotency-Key"
            self._refuse(RequestError(HTTPStatus.SERVICE_UNAVAILABLE, reason))
        else:
            is_all_bad = receipt.rejected and not receipt.accepted
            self._answer(HTTPStatus.UNPROCESSABLE_ENTITY if is_all_bad else HTTPStatus.OK, receipt)

    def on_finish(self) -> None:
        self._release()

    def on_connection_close(self) -> None:
        self._release()
        super().on_connection_close()

    def write_error(self, status_code: int, **_: Any) -> None:
        self.set_header("Allow", "POST")
        self._refuse(RequestError(HTTPStatus(status_code), HTTPStatus(status_code).phrase.lower()))

    @property
    def _length(self) -> int:
        length = self.request.headers.get("Content-Length", "")
        return int(length) if length.isdecimal() and len(length) < 20 else 0

    @property
    def _media_type(self) -> str | None:
        given = self.request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        return JSON if given.endswith("+json") else _MEDIA_TYPES.get(given)

    @property
    def _encoding(self) -> str:
        return self.request.headers.get("Content-Encoding", "identity").strip().lower()

    def _check_sender(self) -> None:
        headers, token = self.request.headers, self._endpoint.token
        if "Origin" in headers:
            raise RequestError(HTTPStatus.FORBIDDEN, "a web page cannot post events; send them from a server")
        self.settings["access"].check_host(self.request.host_name)
        if token and not has_token(headers.get("Authorization", ""), token()):
            reason = "send the token of source.http as `Authorization: Bearer TOKEN`"
            raise RequestError(HTTPStatus.UNAUTHORIZED, reason)

    def _check_content(self) -> None:
        if self._media_type is None:
            reason = f"send a Content-Type of {JSON}, {JSON_LINES} or {CSV}"
            raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, reason)
        if self._encoding not in ("identity", "gzip"):
            raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "the only Content-Encoding taken is gzip")
        check_size(self._length)

    def _reserve(self, size: int) -> None:
        check_size(size)
        more = max(size, _LEAST_BYTES) - self._reserved
        if self._endpoint.waiting_bytes + more > MAX_WAITING_BYTES:
            raise RequestError(HTTPStatus.TOO_MANY_REQUESTS, "too many events wait to be saved; try again")
        self._endpoint.waiting_bytes += more
        self._reserved += more

    def _release(self) -> None:
        self._endpoint.release(self._reserved)
        self._chunks, self._reserved = [], 0

    def _submit(self) -> "asyncio.Future[Any]":
        """Its bytes stay reserved until the source is done with it, even if the client leaves."""
        body, key = b"".join(self._chunks), self.request.headers.get("Idempotency-Key") or None
        request = Request(body, self._media_type or JSON, self._encoding == "gzip", key)
        endpoint, size, self._chunks, self._reserved = self._endpoint, self._reserved, [], 0
        answer = asyncio.wrap_future(request.answer)
        answer.add_done_callback(lambda _: endpoint.release(size))
        endpoint.requests.put(request)
        return answer

    def _refuse(self, error: RequestError) -> None:
        if error.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
            self.set_header("Retry-After", 1)
        if error.status == HTTPStatus.UNAUTHORIZED:
            self.set_header("WWW-Authenticate", 'Bearer realm="recall-monitor"')
        self._answer(error.status, {"error": str(error)})

    def _answer(self, status: HTTPStatus, content: Any) -> None:
        self.set_status(status)
        self.set_header("Content-Type", JSON)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.finish(json.dumps(content, default=asdict) + "\n")
