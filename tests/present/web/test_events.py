"""Who may post, and how much."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from monitor.config.schema import Config
from monitor.config.server import ServerSettings
from monitor.core.errors import ConfigError
from monitor.present.web import events
from monitor.present.web.server import serve
from monitor.sources.http import MAX_BODY_BYTES, Receipt, Requests

JSON = {"Content-Type": "application/json; charset=utf-8"}


@pytest.fixture
def requests():
    return Requests()


@pytest.fixture
def start(requests):
    """Gives a function that posts, and gives a future of the status and the answer."""

    def start(token=None, readers_token=None):
        server = ServerSettings(listen="127.0.0.1:0", token=readers_token)
        routes = events.events_routes(Config(source={"http": {"token": token}}, server=server), requests)
        address = stack.enter_context(serve(server, lambda: None, routes)).removeprefix("http://")

        def post(body, headers, method):
            with closing(HTTPConnection(address, timeout=20)) as connection:
                connection.request(method, "/events", body, headers)
                return (response := connection.getresponse()).status, json.load(response)

        return lambda body=b"{}", headers=JSON, method="POST": threads.submit(post, body, headers, method)

    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        yield start


@pytest.mark.parametrize(("accepted", "rejected", "status"), [(1, 1, 200), (0, 0, 200), (0, 1, 422)])
def test_the_answer_is_the_receipt(start, requests, accepted, rejected, status):
    headers = {"Content-Type": "Text/CSV", "Content-Encoding": "gzip", "Idempotency-Key": "k"}
    answer, request = start()(b"x" * 10**6, headers), requests.get(timeout=20)
    assert (len(request.body), request.media_type, request.is_gzipped, request.key) == (
        10**6,
        "text/csv",
        True,
        "k",
    )
    request.answer.set_result(Receipt(accepted, rejected))
    figures = {"accepted": accepted, "rejected": rejected, "filtered": 0, "duplicate": False, "errors": []}
    assert answer.result() == (status, figures)


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({"headers": JSON | {"Origin": "http://127.0.0.1"}}, 403),
        ({"headers": JSON | {"Host": "rebound.example"}}, 403),
        ({"headers": {"Content-Type": "text/plain"}}, 415),
        ({"headers": {"Content-Type": "application/x-www-form-urlencoded"}}, 415),
        ({"headers": {}}, 415),
        ({"headers": JSON | {"Content-Encoding": "br"}}, 415),
        ({"method": "OPTIONS", "body": None}, 405),
        ({"body": b" " * (MAX_BODY_BYTES + 1)}, 413),
        ({"body": [b" " * 2**20] * 17}, 413),
    ],
    ids=range(9),
)
def test_a_refused_request_reaches_nothing(start, requests, given, status):
    found, answer = start()(**given).result()
    assert (found, list(answer), requests.empty()) == (status, ["error"], True)


def test_only_the_token_for_posting_posts(start, requests):
    post = start("for-posting", "for-reading")
    assert (
        post().result()[0] == post(headers=JSON | {"Authorization": "Bearer for-reading"}).result()[0] == 401
    )
    answer = post(headers=JSON | {"Authorization": "Bearer for-posting"})
    requests.get(timeout=20).answer.set_result(Receipt(1))
    assert answer.result()[0] == 200


@pytest.mark.parametrize(
    ("token", "server", "message"),
    [
        (None, {"listen": "0.0.0.0:9464"}, "needs a token"),
        (None, {"allowed_hosts": "proxy.example"}, "needs a token"),
        (None, {"token": "for-reading"}, "needs a token"),
        ("same", {"token": "same"}, "the same token"),
    ],
)
def test_a_server_that_others_reach_needs_a_token_of_its_own(requests, token, server, message):
    with pytest.raises(ConfigError, match=message):
        events.events_routes(Config(source={"http": {"token": token}}, server=server), requests)


def test_a_backlog_gives_429_until_it_is_saved_even_if_its_client_gave_up(start, requests, monkeypatch):
    monkeypatch.setattr(events, "MAX_WAITING_BYTES", 150_000)
    monkeypatch.setattr(events, "_SAVE_TIMEOUT_S", 0.01)
    post, body = start(), b" " * 100_000
    assert [post(body).result()[0] for _ in range(3)] == [503, 429, 429]
    requests.get(timeout=20).answer.set_result(Receipt(1))
    assert post(body).result()[0] == 503
