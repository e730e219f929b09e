"""TensorFlow's file formats, without TensorFlow: records, `tf.train.Example` and label maps."""

import struct
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.media.disk import read_file
from indexer.parsing.text import decode

Feature = bytes | str | int | float | np.ndarray

# Only field numbers and types reach a record. A protobuf map is, on the wire, a list of keys with values.
_MESSAGES = """
name: "framedex.proto"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type {
  name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT options { packed: true } }
}
message_type {
  name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 options { packed: true } }
}
message_type {
  name: "Feature"
  field { name: "bytes" number: 1 type: TYPE_MESSAGE type_name: ".Bytes" }
  field { name: "floats" number: 2 type: TYPE_MESSAGE type_name: ".Floats" }
  field { name: "integers" number: 3 type: TYPE_MESSAGE type_name: ".Integers" }
}
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".Feature" }
}
message_type {
  name: "Features" field { name: "entry" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Entry" }
}
message_type { name: "Example" field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" } }
message_type {
  name: "Item" field { name: "name" number: 1 type: TYPE_STRING } field { name: "id" number: 2 type: TYPE_INT32 }
}
message_type {
  name: "LabelMap" field { name: "item" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Item" }
}
"""
_CHECKSUM_MASK = 0xA282EAD8
_ITEM = "item { id: 1 name: 'car' }"


def encode_example(features: Mapping[str, Feature]) -> bytes:
    example = _message("Example")()
    for key, value in features.items():
        feature = example.features.entry.add(key=key).value
        if isinstance(value, bytes | str):
            feature.bytes.value.append(value.encode() if isinstance(value, str) else value)
        else:
            numbers = np.ravel(value)
            values = feature.floats if numbers.dtype.kind == "f" else feature.integers
            values.SetInParent()  # An empty list keeps its type.
            values.value.extend(numbers.tolist())
    return example.SerializeToString()


def write_record(file: BinaryIO, record: bytes) -> None:
    length = struct.pack("<Q", len(record))
    file.writelines([length, _checksum(length), record, _checksum(record)])


def read_label_map(path: Path) -> dict[str, int]:
    """Read each class's id from a label map. Other fields, such as `display_name`, are passed over."""
    text = decode(read_file(str(path), limit=limits.BYTES_PER_LINE), str(path))
    try:
        items = text_format.Parse(text, _message("LabelMap")(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as error:
        reason = f"this is no label map ({error}); write each class as {_ITEM}"
        raise UnreadableFile(str(path), "damaged_file", reason) from None
    ids = {item.name: item.id for item in items if item.name and item.HasField("id")}
    if not ids or len(ids) < len(items):
        reason = f"every item needs an id and a name of its own; write each class as {_ITEM}"
        raise UnreadableFile(str(path), "damaged_file", reason)
    return ids


def label_map_text(ids: Mapping[str, int]) -> str:
    items = [{"name": name, "id": number} for name, number in ids.items()]
    return text_format.MessageToString(_message("LabelMap")(item=items))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CHECKSUM_MASK) % 2**32)


@cache
def _message(name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()  # A private one, which cannot clash with TensorFlow's in one process.
    pool.Add(text_format.Parse(_MESSAGES, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
