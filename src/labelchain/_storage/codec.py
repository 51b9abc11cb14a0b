"""Values as JSON and blobs. Every JSON object has one key, which says what it holds."""

import io
import zipfile
from collections.abc import Collection
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._storage.records import RECORDS

_NAMES = {record.kind: name for name, record in RECORDS.items()}
# Ours that can sit inside a foreign estimator. Their `__module__` is the public one.
_OUR_TYPES = ["labelchain.LogisticLinks", "labelchain.RbfFeatures", "labelchain.TableFeatures"]
_DTYPES = {"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"}


class UntrustedTypes(InputError):
    """The file holds foreign estimators that the user has not vouched for."""


def encode(value: Any, blobs: list[bytes]) -> Any:
    """Return JSON for `value`, adding its arrays and foreign estimators to `blobs`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is list:
        return [encode(item, blobs) for item in value]
    if type(value) in (tuple, range):
        return {"tuple": encode(list(value), blobs)}
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {"dict": _encode_fields(value, blobs)}
    if isinstance(value, np.ndarray) and (dtype := value.dtype.newbyteorder("<")).str in _DTYPES:
        blobs.append(value.astype(dtype, copy=False).tobytes())
        return {"array": {"blob": len(blobs) - 1, "dtype": dtype.str, "shape": value.shape}}
    if name := _NAMES.get(type(value)):
        return {name: _encode_fields(RECORDS[name].fields(value), blobs)}
    if hasattr(value, "tolist") and not isinstance(value, np.ndarray):
        return encode(value.tolist(), blobs)
    blobs.append(_dump_foreign(value))
    return {"skops": len(blobs) - 1}


def _dump_foreign(value: Any) -> bytes:
    import skops.io  # Slow to import, and the built-in learners never need it.

    try:
        blob = skops.io.dumps(value)
        # skops writes some things that it cannot read, such as a lambda.
        skops.io.loads(blob, trusted=skops.io.get_untrusted_types(data=blob))
    except Exception as error:
        raise InputError(f"This {type(value).__name__} cannot be saved: {error}") from error
    return blob


def _encode_fields(fields: dict[str, Any], blobs: list[bytes]) -> dict[str, Any]:
    return {name: encode(value, blobs) for name, value in fields.items()}


class Decoder:
    """Rebuilds values. Each blob is used once, so memory stays in step with the file's size."""

    def __init__(self, blobs: list[bytes], trusted: Collection[str]) -> None:
        self._blobs, self._trusted = dict(enumerate(blobs)), [*trusted, *_OUR_TYPES]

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
        if name == "array":
            return self._array(**content)
        if name == "skops":
            return self._foreign(self._blobs.pop(content))
        fields = {key: self.decode(value) for key, value in content.items()}
        return fields if name == "dict" else RECORDS[name].build(**fields)

    def _array(self, blob: int, dtype: str, shape: list[int]) -> np.ndarray:
        if dtype not in _DTYPES or 0 in shape[1:]:
            raise InputError("An array is malformed.")
        return np.frombuffer(self._blobs.pop(blob), dtype).reshape(shape).copy()

    def _foreign(self, blob: bytes) -> Any:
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
