"""Posted events, from a request's body to its receipt."""

import gzip
import json

import pytest

from monitor.config.load import validate_config
from monitor.core.errors import StateError
from monitor.runtime.pipeline import Pipeline
from monitor.runtime.state.store import Document, Store
from monitor.sources import http
from monitor.sources.http import CSV, JSON, JSON_LINES, Request, RequestError, Requests
from monitor.sources.registry import Registry, RegistryDown

NOW_MS = 1_800_000_000_000
HIT, MISS = b'{"truth": "A", "prediction": "A"}', b'{"truth": "A", "prediction": "B"}'


class Service:
    def __init__(self, store, **settings):
        given = {"source": {"http": True}, "models": {"docs": {"labels": ["A", "B"]}}, **settings}
        self.config, self.store, self.requests = validate_config(given, "the test"), store, Requests()
        self.restart()

    def restart(self):
        self.pipeline = Pipeline(self.config, NOW_MS, store=self.store, requests=self.requests)

    def send(self, *given, **options):
        self.requests.put(request := Request(*given, **options))
        return request.answer

    def read(self):
        self.pipeline.poll(0)
        self.pipeline.take(NOW_MS)

    def step(self):
        self.read()
        counts = self.pipeline.publish(NOW_MS)[0].models[0].overall("5m").counts
        return int(counts.tp.sum()), int(counts.support.sum())

    def post(self, *given, **options):
        answer = self.send(*given, **options)
        self.step()
        return answer.result(0)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield opened


@pytest.fixture
def service(store):
    return Service(store)


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize(
    ("media_type", "body"),
    [
        (JSON, b"[%b,\n%b]" % (HIT, MISS)),
        (JSON, b'\xef\xbb\xbf [%b, {"truth": "A", "prediction": "B", "age": NaN}]' % HIT),
        (JSON, b"%b\n%b" % (HIT, MISS)),
        (JSON_LINES, b"%b\r\n\r\n%b\r\n" % (HIT, MISS)),
        (CSV, b"truth,prediction\nA,A\nA,B"),
        (CSV, b"\xef\xbb\xbfScores of March\r\nPrediction;Truth\r\nA;A\r\n;\r\nB;A\r\n"),
    ],
)
def test_every_form_of_a_body_gives_the_same_counts(service, media_type, body, is_gzipped):
    receipt = service.post(gzip.compress(body) if is_gzipped else body, media_type, is_gzipped)
    assert (receipt.accepted, receipt.rejected, service.step()) == (2, 0, (1, 2))


def test_gzip_need_not_be_announced(service):
    assert service.post(gzip.compress(HIT)).accepted == 1


def test_one_document_may_span_lines(service):
    assert service.post(json.dumps(json.loads(HIT), indent=2).encode()).accepted == 1


def test_a_list_is_one_message_where_the_mapping_says_so(store):
    service = Service(store, fields={"truth": "[0]", "prediction": "[1]"})
    assert (service.post(b'["A", "B"]').accepted, service.step()) == (1, (0, 1))


def test_each_request_of_a_poll_hears_of_its_own_lines(store):
    service = Service(store, fields={"only": {"truth": "A"}})
    other = b'{"truth": "B", "prediction": "B"}'
    answers = [
        service.send(b"\n".join([HIT, b"", b"{", other]), JSON_LINES),
        service.send(b"truth,prediction\nA,A\nB,B\nB,B\n", CSV),
        service.send(b"[]"),
        service.send(b'[{"truth": "A"}, %b, %b]' % (HIT, HIT)),
    ]
    service.step()
    receipts = [answer.result(0) for answer in answers]
    figures = [(each.accepted, each.rejected, each.filtered) for each in receipts]
    assert figures == [(1, 1, 1), (1, 0, 2), (0, 0, 0), (2, 1, 0)]
    errors = [(error["line"], error["reason"]) for each in receipts for error in each.errors]
    assert errors == [(3, "invalid_json"), (1, "missing_prediction")]


def test_a_posted_truth_joins_a_posted_prediction(store):
    service = Service(store, join={})
    service.post(b'{"id": 7, "prediction": "B"}')
    service.post(b"id,truth\n7,A\n", CSV)
    assert service.step() == (0, 1)


def test_the_answer_waits_for_a_save_that_succeeds(service, monkeypatch):
    def fail(*_):
        raise StateError("the disk is full")

    answers = [service.send(HIT, key="k")]
    with monkeypatch.context() as full:
        full.setattr(Document, "commit", fail)
        service.step()
        answers.append(service.send(HIT, key="k"))
        service.step()
    assert not any(answer.done() for answer in answers)
    assert service.step() == (1, 1)
    assert [answer.result(0).duplicate for answer in answers] == [False, True]


def test_the_answer_waits_while_the_registry_holds_up_decoding(store, monkeypatch):
    def fail(*_):
        raise RegistryDown("the registry does not answer")

    service = Service(store, schema_registry={"url": "http://127.0.0.1:8081"})
    answer = service.send(HIT, key="k")
    with monkeypatch.context() as down:
        down.setattr(Registry, "unwrap_chunks", fail)
        service.step()
    assert not answer.done()
    assert (service.step(), answer.result(0).accepted, service.post(HIT, key="k").accepted) == ((1, 1), 1, 1)


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_retry_counts_once_whenever_the_crash_came(service, is_saved):
    answer = service.send(HIT + b"\n{", JSON_LINES, key="k")
    service.step() if is_saved else service.read()
    service.pipeline.close()
    assert is_saved or answer.exception(0).status == 503
    service.restart()
    receipt = service.post(HIT + b"\n{", JSON_LINES, key="k")
    assert (receipt.accepted, receipt.rejected, receipt.duplicate) == (1, 1, is_saved)
    assert service.step() == (1, 1)


def test_a_retry_in_the_same_poll_counts_once_and_a_request_without_a_key_always(service):
    answers = [service.send(HIT, key=key) for key in ("k", "k", None, None)]
    assert service.step() == (3, 3)
    assert [(each.result(0).accepted, each.result(0).duplicate) for each in answers[:2]] == [
        (1, False),
        (1, True),
    ]


def test_a_key_that_is_used_for_another_body_is_refused(service):
    service.post(HIT, key="k")
    with pytest.raises(RequestError, match="another body"):
        service.post(MISS, key="k")
    assert service.post(gzip.compress(HIT), is_gzipped=True, key="k").duplicate


def test_the_latest_keys_are_remembered_in_bounded_room(service, monkeypatch):
    monkeypatch.setattr(http, "REMEMBERED_KEYS", 40)
    monkeypatch.setattr(http, "_MAX_RUN_KEYS", 16)
    for number in range(100):
        service.post(HIT, key=str(number))
    assert all(service.post(HIT, key=str(number)).duplicate for number in range(60, 100))
    assert not service.post(HIT, key="0").duplicate


@pytest.mark.parametrize(
    ("given", "status", "reason"),
    [
        ((b" \n",), 400, "empty"),
        ((b"[%b," % HIT,), 400, "not valid JSON"),
        ((b"[" * 100_000,), 400, "not valid JSON"),
        ((HIT, JSON, True), 400, "not valid gzip"),
        ((b"colour,size\nred,1\n", CSV), 400, "colour"),
        ((gzip.compress(b" " * (http.MAX_BODY_BYTES + 1)), JSON, True), 413, "16 MiB"),
        ((b"1\n" * 500_001, JSON_LINES), 413, "500,000 messages"),
        ((b"[%b1]" % (b"1," * 500_000),), 413, "500,000 messages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_cannot_be_read_is_refused_whole_and_costs_others_nothing(service, given, status, reason):
    refused, taken = service.send(*given, key="k"), service.send(HIT, key="k")
    assert service.step() == (1, 1)
    assert (refused.exception(0).status, taken.result(0).accepted) == (status, 1)
    assert reason in str(refused.exception(0))
