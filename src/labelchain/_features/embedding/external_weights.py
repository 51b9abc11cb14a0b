"""The names of the files in which an ONNX model keeps weights, which ONNX Runtime does not give."""

import mmap
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from labelchain._base.errors import InputError
from labelchain._features.embedding.sources import is_inside

# The fields of onnx.proto that lead to a tensor, by number.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "external_data"},
}
_KEY, _VALUE = 1, 2
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def external_weights(network: Path) -> list[str]:
    """Return the names, from the network's folder. Weights within the network are not read."""
    with network.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = set(_locations(data, slice(0, len(data)), "model"))
    for name in names:
        if not is_inside(name):
            raise InputError(f"The embedding model keeps weights outside its folder, in {name!r}.")
    return sorted({str(PurePosixPath(name)) for name in names})


def _locations(data: mmap.mmap, message: slice, kind: str) -> Iterator[str]:
    if kind == "external_data":
        entry = {number: data[span] for number, span in _sized_fields(data, message)}
        if entry.get(_KEY) == b"location":
            yield entry.get(_VALUE, b"").decode()
        return
    for number, span in _sized_fields(data, message):
        if child := _CHILDREN[kind].get(number):
            yield from _locations(data, span, child)


def _sized_fields(data: mmap.mmap, message: slice) -> Iterator[tuple[int, slice]]:
    """The strings and messages in a Protocol Buffers message, each with its field's number."""
    at = message.start
    while at < message.stop:
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            size, at = 0, _varint(data, at)[1]
        elif wire_type == _SIZED:
            size, at = _varint(data, at)
        else:
            size = _FIXED_SIZES.get(wire_type, len(data))
        if at + size > message.stop:
            raise ValueError("its network is cut short, or is no ONNX file.")
        if wire_type == _SIZED:
            yield number, slice(at, at + size)
        at += size


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise ValueError("its network is cut short, or is no ONNX file.")
