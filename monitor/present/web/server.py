"""The HTTP server. One event loop in the background holds every connection, so a slow one costs no thread."""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from ipaddress import ip_address
from ssl import SSLContext
from threading import Thread
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPConnection, HTTPMessageDelegate
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets

from monitor.config.server import ServerSettings, split_address
from monitor.core.errors import ConfigError
from monitor.engine.snapshot import Snapshot
from monitor.present.web.access import Access, server_tls_context
from monitor.present.web.responses import Renderer, Scrapes
from monitor.present.web.routes import Route, Site, application

MAX_CONNECTIONS = 200  # Under macOS's 256 descriptors, so that clients cannot starve Kafka or the state.
MAX_REQUEST_BYTES = 64 * 1024
_IDLE_S = 150  # Above the usual scrape intervals, so that Prometheus keeps its connection.
_SAMPLE_INTERVAL_S = 5


@contextmanager
def serve(
    settings: ServerSettings, get_snapshot: Callable[[], Snapshot | None], routes: Sequence[Route] = ()
) -> Iterator[str]:
    """Serves in the background, and gives the base URL, which has no slash at its end.

    `get_snapshot` is called for each request, so it must be quick. It gives None until there are figures.
    `routes` come before the server's own. Their handlers find the `Access` in `self.settings["access"]`.
    """
    logging.getLogger("tornado.general").setLevel(logging.ERROR)  # Its warnings quote what clients sent.
    tls = server_tls_context(settings)
    with ExitStack() as stack:
        listeners = [stack.enter_context(listener) for listener in _bind(settings.listen)]
        addresses = [ip_address(listener.getsockname()[0]) for listener in listeners]
        site = Site(
            get_snapshot,
            Access(settings, is_loopback=all(address.is_loopback for address in addresses)),
            scrapes=stack.enter_context(closing(Scrapes(settings.max_series))),
            views=stack.enter_context(closing(Renderer("page"))),
        )
        stopped: Future[None] = Future()
        thread = Thread(
            target=asyncio.run,
            args=[_run(site, routes, listeners, tls, stopped)],
            name="http",
            daemon=True,
        )
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopped.set_result, None)

        host = settings.listen.rpartition(":")[0]
        if addresses[0].is_unspecified:  # Not an address that a browser can open.
            host = "127.0.0.1" if addresses[0].version == 4 else "[::1]"
        yield f"{'https' if tls else 'http'}://{host}:{listeners[0].getsockname()[1]}"


def _bind(listen: str) -> list[socket.socket]:
    host, port = split_address(listen)
    try:
        # To Tornado "::" is IPv6 alone, and no host is both families, which is what [::] means elsewhere.
        return bind_sockets(port, None if host == "::" else host, backlog=socket.SOMAXCONN)
    except OSError as error:
        fix = "choose another address with --listen HOST:PORT or server.listen"
        if error.errno == errno.EADDRINUSE:
            fix = f"stop the program that has the port, or {fix}"
        raise ConfigError(f"cannot listen on {listen}: {error.strerror}; {fix}") from None


async def _run(
    site: Site,
    routes: Sequence[Route],
    listeners: list[socket.socket],
    tls: SSLContext | None,
    stopped: Future[None],
) -> None:
    server = _BoundedServer(
        application(site, routes),
        ssl_options=tls,
        idle_connection_timeout=_IDLE_S,
        body_timeout=_IDLE_S,
        max_header_size=MAX_REQUEST_BYTES,
        max_body_size=MAX_REQUEST_BYTES,
        max_buffer_size=4 * MAX_REQUEST_BYTES,
    )
    server.add_sockets(listeners)
    stopping = asyncio.wrap_future(stopped)
    while not stopping.done():
        site.snapshot()  # Adds to the counters' history even when no request comes.
        await asyncio.wait([stopping], timeout=_SAMPLE_INTERVAL_S)
    server.stop()
    await server.close_all_connections()


class _BoundedServer(HTTPServer):
    """When full, it drops the connection that has gone longest without an answer, never the newcomer."""

    def initialize(self, *arguments: Any, **options: Any) -> None:
        super().initialize(*arguments, **options)
        self._streams: dict[IOStream, None] = {}  # Least recently answered first.

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        if len(self._streams) >= MAX_CONNECTIONS:
            oldest = next(iter(self._streams))
            del self._streams[oldest]
            oldest.close()
        self._streams[stream] = None
        super().handle_stream(stream, address)

    def start_request(self, server_conn: Any, request_conn: HTTPConnection) -> HTTPMessageDelegate:
        if server_conn.stream in self._streams:
            self._streams[server_conn.stream] = self._streams.pop(server_conn.stream)
        return super().start_request(server_conn, request_conn)

    def on_close(self, server_conn: Any) -> None:
        self._streams.pop(server_conn.stream, None)
        super().on_close(server_conn)
