"""Protobuf payloads as JSON.

Fields keep the names that they have in the .proto file. A field that is not on the wire has its default, as
a reader in any language would see it; only one that can be unset (`optional`, a message, a `oneof`) is null.

The library's own JSON form is not used: it is slow, writes 64-bit numbers as text, and refuses a whole
message for one `Any` or far-off timestamp in a field that nobody maps.
"""

from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import msgspec
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from monitor.core.health import Reason
from monitor.sources.messages import MAX_MESSAGE_BYTES
from monitor.sources.registry.client import MAX_UNPACKED_BYTES, OBJECT_BYTES, BadPayload, UnusableSchema

_WELL_KNOWN = ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
_UNPUBLISHED = ("google.type.", "confluent.")  # Registries have these types built in, and do not serve them.
_MAX_INDEXES = 100  # The depth to which Protobuf nests.

Convert = Callable[[Any], Any]


class ProtobufReader:
    def __init__(self, imports: Mapping[str, str], serialized: str) -> None:
        """Each file is a descriptor in Base64. Each import, by its name, comes after those that it needs."""
        try:
            self._file = _build(imports, serialized)
        except (ValueError, DecodeError):
            raise UnusableSchema(
                "is Protobuf, and the registry does not give it with format=serialized"
            ) from None
        except TypeError as error:
            raise UnusableSchema(f"is not valid Protobuf: {str(error)[:200]}") from None
        self._converters: dict[Any, Convert] = {}
        self._types: dict[tuple[int, ...], tuple[Any, Convert, int]] = {}

    def to_json(self, payload: bytes) -> bytes:
        indexes, start = ((0,), 1) if payload[:1] == b"\0" else _read_indexes(payload)
        kind, convert, max_bytes = self._types.get(indexes) or self._find_type(indexes)
        if len(payload) > max_bytes:
            raise BadPayload(Reason.TOO_LARGE, f"{len(payload):,} bytes; the limit is {max_bytes:,}")
        try:
            text = msgspec.json.encode(convert(kind.FromString(payload[start:])))
        except DecodeError:
            raise BadPayload(Reason.INVALID_PROTOBUF, f"it is not a {kind.DESCRIPTOR.full_name}") from None
        if len(text) > MAX_MESSAGE_BYTES:
            raise BadPayload(Reason.TOO_LARGE, f"{len(text):,} bytes as JSON")
        return text

    def _find_type(self, indexes: tuple[int, ...]) -> tuple[Any, Convert, int]:
        choices = list(self._file.message_types_by_name.values())
        for index in indexes:
            if index >= len(choices):
                raise BadPayload(Reason.INVALID_PROTOBUF, f"it has no message type at {list(indexes)}")
            descriptor = choices[index]
            choices = descriptor.nested_types
        max_bytes = min(MAX_MESSAGE_BYTES, MAX_UNPACKED_BYTES // _growth(descriptor))
        self._types[indexes] = GetMessageClass(descriptor), self._message_converter(descriptor), max_bytes
        return self._types[indexes]

    def _convert(self, descriptor: Any, message: Any) -> Any:
        """Converters are made on first use, as a type may contain itself."""
        if descriptor not in self._converters:
            self._converters[descriptor] = self._message_converter(descriptor)
        return self._converters[descriptor](message)

    def _message_converter(self, descriptor: Any) -> Convert:
        fields = {field.name: self._field_converter(field) for field in descriptor.fields}
        match descriptor.file.name, descriptor.name:
            case "google/protobuf/timestamp.proto", _:
                return lambda time: 1000 * time.seconds + time.nanos // 10**6
            case "google/protobuf/struct.proto", "Value":
                return lambda value: fields[kind](value) if (kind := value.WhichOneof("kind")) else None
            case "google/protobuf/struct.proto" | "google/protobuf/wrappers.proto", _:
                return next(iter(fields.values()))  # Each only wraps its one field.
        return lambda message: {name: get(message) for name, get in fields.items()}

    def _field_converter(self, field: Any) -> Convert:
        """From a message to the field's plain value."""
        name, get = field.name, attrgetter(field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            value = self._value_converter(field.message_type.fields_by_name["value"])
            return lambda message: {_as_key(key): value(each) for key, each in get(message).items()}
        value = self._value_converter(field)
        if field.is_repeated:
            return lambda message: get(message)[:] if value is _same else list(map(value, get(message)))
        if field.has_presence:
            return lambda message: value(get(message)) if message.HasField(name) else None
        return get if value is _same else lambda message: value(get(message))

    def _value_converter(self, field: Any) -> Convert:
        if field.message_type:
            return partial(self._convert, field.message_type)
        if field.enum_type:
            is_null = field.enum_type.full_name == "google.protobuf.NullValue"
            names = {each.number: None if is_null else each.name for each in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        return _same


def _same(value: Any) -> Any:
    return value


def _as_key(key: Any) -> Any:
    return str(key).lower() if isinstance(key, bool) else key


def _build(imports: Mapping[str, str], serialized: str) -> Any:
    files = [import_module(f"google.protobuf.{name}_pb2").DESCRIPTOR for name in _WELL_KNOWN]
    pool, names = DescriptorPool(), {file.name for file in files}
    for file in files:
        pool.AddSerializedFile(file.serialized_pb)
    for name, text in [*imports.items(), ("the schema itself", serialized)]:
        if name in names:
            continue
        file = FileDescriptorProto.FromString(b64decode(text, validate=True))
        # The registry keeps no file names, so each file gets the one by which it is imported.
        file.name, file.dependency[:] = name, [each for each in file.dependency if each in names]
        file.public_dependency[:] = range(len(file.dependency))
        del file.weak_dependency[:], file.service[:], file.extension[:]
        for field in _all_fields(file.message_type):
            if field.type_name.removeprefix(".").startswith(_UNPUBLISHED) and not _has(pool, field.type_name):
                field.type = FieldDescriptorProto.TYPE_BYTES
                field.ClearField("type_name")
        built = pool.AddSerializedFile(file.SerializeToString())
        names.add(name)
    return built


def _all_fields(messages: Sequence[Any]) -> Iterator[Any]:
    for message in messages:
        yield from message.field
        yield from _all_fields(message.nested_type)


def _has(pool: Any, type_name: str) -> bool:
    with suppress(KeyError):
        return bool(pool.FindFileContainingSymbol(type_name.removeprefix(".")))
    return False


def _read_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """Which message type of the file was written, and where the message starts.

    A count comes first, and then the type's index at each level of nesting, all as zigzag varints.
    """
    numbers: list[int] = []
    zigzag = shift = 0
    for at, byte in enumerate(payload[: 3 * _MAX_INDEXES], 1):
        zigzag, shift = zigzag | (byte & 127) << shift, shift + 7
        if byte < 128:
            if zigzag & 1:
                break
            numbers.append(zigzag >> 1)
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]) or (0,), at
            zigzag = shift = 0
    raise BadPayload(Reason.INVALID_PROTOBUF, "its message indexes are missing or damaged")


def _growth(root: Any) -> int:
    """The most memory that a byte of payload can turn into.

    An empty message takes two bytes on the wire and all its fields in memory. That matters for the types of
    which a payload may hold many: those under a repeated field, and those that are used twice.
    """
    growth, seen, many = OBJECT_BYTES, set(), set()
    stack = [(root, False)]
    while stack:
        descriptor, is_many = stack.pop()
        if descriptor in many:
            continue
        if is_many := is_many or descriptor in seen:
            many.add(descriptor)
            growth = max(growth, sum(OBJECT_BYTES + len(field.name) for field in descriptor.fields) // 2)
        seen.add(descriptor)
        for field in descriptor.fields:
            if field.message_type:
                stack.append((field.message_type, is_many or field.is_repeated))
            elif field.enum_type:
                growth = max(growth, *(len(value.name) for value in field.enum_type.values))
    return growth
