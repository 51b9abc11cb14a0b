"""Values as JSON and blobs. Every JSON object has one key, which says what it holds."""

import io
import zipfile
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._storage.records import records

# Ours that can sit inside a foreign estimator. Their `__module__` is the public one.
_OUR_TYPES = ["labelchain.LogisticLinks", "labelchain.RbfFeatures", "labelchain.TableFeatures"]
_DTYPES = {"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"}


class UntrustedTypes(InputError):
    """The file holds foreign estimators that the user has not vouched for."""


class Encoder:
    """Turns values into JSON, adding their arrays and foreign estimators to `blobs`."""

    def __init__(self) -> None:
        self.blobs: list[bytes] = []
        self._records = {record.kind: (name, record) for name, record in records().items()}
        # Records by identity, each with its number, and kept alive so that the identity holds.
        self._written: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        elif isinstance(value, PurePath):
            value = str(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) is list:
            return [self.encode(item) for item in value]
        if type(value) in (tuple, range):
            return {"tuple": self.encode(list(value))}
        if type(value) is dict:
            if all(isinstance(key, str) for key in value):
                return {"dict": self._fields(value)}
            return {"mapping": self.encode([list(pair) for pair in value.items()])}
        if isinstance(value, np.ndarray):
            if (dtype := value.dtype.newbyteorder("<")).str in _DTYPES:
                blob = self._add(value.astype(dtype, copy=False).tobytes())
                return {"array": {"blob": blob, "dtype": dtype.str, "shape": value.shape}}
        elif type(value) in self._records:
            return self._record(value)
        elif hasattr(value, "tolist"):
            return self.encode(value.tolist())
        return {"skops": self._add(_dump_foreign(value))}

    def _record(self, value: object) -> object:
        """A part that several chains share is written once."""
        if id(value) in self._written:
            return {"same": self._written[id(value)][0]}
        name, record = self._records[type(value)]
        stored = {name: self._fields(record.fields(value))}
        self._written[id(value)] = len(self._written), value
        return stored

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in fields.items()}

    def _add(self, blob: bytes) -> int:
        self.blobs.append(blob)
        return len(self.blobs) - 1


def _dump_foreign(value: object) -> bytes:
    import skops.io  # Slow to import, and the built-in learners never need it.

    try:
        blob = skops.io.dumps(value)
        # skops writes some things that it cannot read, such as a lambda.
        skops.io.loads(blob, trusted=skops.io.get_untrusted_types(data=blob))
    except Exception as error:
        raise InputError(f"This {type(value).__name__} cannot be saved: {error}") from error
    return blob


class Decoder:
    """Rebuilds values. Each blob is used once, so memory stays in step with the file's size."""

    def __init__(self, blobs: list[bytes], trusted: Collection[str]) -> None:
        self._blobs, self._trusted = dict(enumerate(blobs)), [*trusted, *_OUR_TYPES]
        self._records = records()
        self._built: list[Any] = []

    def check_trust(self) -> None:
        """Name all the untrusted types at once, before any is built."""
        foreign = [blob for blob in self._blobs.values() if _is_skops(blob)]
        if not foreign:
            return
        import skops.io

        found = {name for blob in foreign for name in skops.io.get_untrusted_types(data=blob)}
        if untrusted := sorted(found.difference(self._trusted)):
            raise UntrustedTypes(
                f"This model holds types that are not trusted by default: {', '.join(untrusted)}. "
                "If you trust where it came from, name each in load(trusted=[...]) or --trust."
            )

    def decode(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.decode(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((name, content),) = stored.items()
        if name == "tuple":
            return tuple(self.decode(content))
        if name == "mapping":
            return dict(self.decode(content))
        if name == "same":
            return self._built[content]
        if name == "array":
            return self._array(**content)
        if name == "skops":
            return self._foreign(self._blobs.pop(content))
        fields = {key: self.decode(value) for key, value in content.items()}
        if name == "dict":
            return fields
        self._built.append(self._records[name].build(**fields))
        return self._built[-1]

    def _array(self, blob: int, dtype: str, shape: list[int]) -> np.ndarray:
        if dtype not in _DTYPES or 0 in shape[1:]:
            raise InputError("An array is malformed.")
        return np.frombuffer(self._blobs.pop(blob), dtype).reshape(shape).copy()

    def _foreign(self, blob: bytes) -> object:
        if not _is_skops(blob):
            raise InputError("A stored estimator is malformed.")
        import skops.io

        return skops.io.loads(blob, trusted=self._trusted)


def _is_skops(blob: bytes) -> bool:
    """skops writes an uncompressed zip. A compressed one could unpack to any size."""
    if not (blob.startswith(b"PK\3\4") and zipfile.is_zipfile(io.BytesIO(blob))):
        return False
    with zipfile.ZipFile(io.BytesIO(blob)) as archive:
        return sum(member.file_size for member in archive.infolist()) <= len(blob)
