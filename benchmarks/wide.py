"""What `run` costs on messages and settings other than the plain case, and how that cost grows."""

import argparse
import json
import tempfile
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessages

from benchmarks.kafka.events import CLASSES, MODEL, encoded, events, labels, times_ms
from benchmarks.measuring import ROUNDS, catch_up, print_header, print_row, total_in
from tests.servers import Kafka
from tests.sources.registry.mock import MockRegistry, avro, prefix, record

AVRO = record(
    **dict.fromkeys(["id", "model", "version", "truth", "prediction"], "string"), confidence="double"
)
PROTOBUF = FileDescriptorProto(name="event.proto", syntax="proto3")
PROTOBUF.message_type.add(
    name="Event",
    field=[
        {"name": each["name"], "number": number, "type": f"TYPE_{each['type'].upper()}"}
        for number, each in enumerate(AVRO["fields"], 1)
    ],
)
ProtobufEvent = GetMessages([PROTOBUF])["Event"]
SCORES = {label: [0.81 if other == label else 0.01 for other in labels()] for label in labels()}
UNUSED = {"text": "lorem ipsum " * 100, "features": {f"feature_{n}": n / 7 for n in range(22)}}


@dataclass
class Case:
    change: Callable = lambda row, event, time_ms: event  # To another event, or to bytes.
    model: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    producer: dict = field(default_factory=dict)
    classes: int = CLASSES
    models: int = 1
    partitions: int = 6
    scale: float = 1
    scored_share: float = 1
    is_file: bool = False


def _with(**makers):
    return lambda row, event, time_ms: (
        event | {key: make(row, event, time_ms) for key, make in makers.items()}
    )


def _models(count):
    return Case(_with(model=lambda row, *_: f"{MODEL}{row % count or ''}"), models=count)


def _segments(count):
    return Case(_with(region=lambda row, *_: f"r{row % count}"), model={"segments": ["region"]})


def _half(row, event, _):
    side = "truth" if row % 2 else "prediction"
    return {key: event[key] for key in ("model", "version", side)} | {"id": f"request-{row // 2:016x}"}


CASES = {
    "plain": Case(),
    "ten times the events": Case(scale=10),
    "one record a Kafka batch": Case(producer={"batch_num_messages": 1, "linger_ms": 0}, scale=0.3),
    **{codec: Case(producer={"compression_type": codec}) for codec in ("gzip", "snappy", "lz4", "zstd")},
    "2 KB messages": Case(lambda row, event, _: event | UNUSED, scale=0.3),
    "48 partitions": Case(partitions=48),
    "100 classes": Case(classes=100),
    "1,000 classes": Case(classes=1_000),
    "5 models": _models(5),
    "50 models": _models(50),
    "5 segments": _segments(5),
    "50 segments": _segments(50),
    "multi-label": Case(
        _with(
            truth=lambda row, event, _: [event["truth"], f"class_{row % 7:02}"],
            prediction=lambda row, event, _: [event["prediction"], f"class_{row % 7:02}"],
        ),
        model={"multi_label": True},
    ),
    "score vectors": Case(
        _with(prediction=lambda row, event, _: SCORES[event["prediction"]]), model={"decision": "argmax"}
    ),
    "confidences": Case(config={"fields": {"confidence": "confidence"}}),
    "ISO times": Case(
        _with(at=lambda row, event, time_ms: datetime.fromtimestamp(time_ms / 1000, UTC).isoformat()),
        config={"fields": {"time": "at"}},
    ),
    "1% bad": Case(lambda row, event, _: event if row % 100 else b'{"truth": ', scored_share=0.99),
    "100% bad": Case(lambda row, event, _: json.dumps(event).encode()[:-2], scored_share=0),
    "Avro": Case(lambda row, event, _: prefix(1) + avro(AVRO, event), config={"schema_registry": {}}),
    "Protobuf": Case(
        lambda row, event, _: prefix(2) + b"\0" + ProtobufEvent(**event).SerializeToString(),
        config={"schema_registry": {}},
    ),
    "join": Case(_half, config={"join": {"horizon": "7d"}}, scored_share=0.5),
    "`run --file`": Case(is_file=True),
}


def _source(kafka, folder, case, count):
    times = times_ms(count)
    bodies = map(case.change, range(count), events(count, case.classes), times)
    values = (body if isinstance(body, bytes) else next(encoded([body])) for body in bodies)
    if case.is_file:
        (folder / "events.jsonl").write_bytes(b"\n".join(values))
        return {"file": {"path": "events.jsonl"}}
    topic = kafka.create_topic(partitions=case.partitions)
    kafka.produce(topic, values, times_ms=times, **case.producer)
    return {"kafka": {"brokers": kafka.address, "topics": topic}}


def measure(kafka, registry, case, count):
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), {"labels": labels(case.classes), **case.model}
        config = {"source": _source(kafka, folder, case, count), **case.config}
        config["models"] = {f"{MODEL}{number or ''}": model for number in range(case.models)}
        if "schema_registry" in config:
            config["schema_registry"] = {"url": registry.url}
        (folder / "config.yaml").write_text(json.dumps(config))
        runs = [catch_up(folder / str(n), "run", "--config", folder / "config.yaml") for n in range(ROUNDS)]
    cost, scrape, scrape_s = sorted(runs, key=lambda run: run[0].cpu_s)[ROUNDS // 2]
    if not case.is_file:
        kafka.delete_topic(config["source"]["kafka"]["topics"])
    read, scored = (
        total_in(scrape, "recall_monitor_messages_total", **only) for only in ({}, {"result": "scored"})
    )
    if (read, scored) != (count, round(count * case.scored_share)):
        raise SystemExit(f"of {count} messages, {read} were read and {scored} scored")
    return cost, scrape_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="Parts of their names. Default: all.")
    parser.add_argument("--events", type=int, default=1_000_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Kafka(folder) as kafka, MockRegistry() as registry:
        registry.add(1, AVRO)
        schema = {"schemaType": "PROTOBUF", "schema": b64encode(PROTOBUF.SerializeToString()).decode()}
        registry.add_protobuf(2, uuid4(), "events-value", 1, schema)
        print_header("case", "messages per CPU-second", "cost against plain", "peak MB", "slowest scrape, s")
        each_s = {}
        for name, case in CASES.items():
            if name != "plain" and given.cases and not any(part in name for part in given.cases):
                continue
            count = int(given.events * case.scale)
            start_up, _ = measure(kafka, registry, case, 100)
            cost, scrape_s = measure(kafka, registry, case, count)
            each_s[name] = cost.after(start_up).cpu_s / count
            rate, ratio = f"{round(1 / each_s[name], -3):,.0f}", f"{each_s[name] / each_s['plain']:.1f}×"
            print_row(name, rate, ratio, f"{cost.peak_mb:.0f}", f"{scrape_s:.2f}")


if __name__ == "__main__":
    main()
