"""Saving and loading a model, as an uncompressed zip of one JSON document and numbered blobs.

docs/model-file.md describes the format.
"""

import json
import os
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from labelchain import __version__
from labelchain._files.outputs import replacing
from labelchain._model.adapters import chain_of
from labelchain._model.chain import ChainEnsemble, ProbabilisticClassifierChain
from labelchain._model.multi_target import MultiTargetChain
from labelchain._model.predictor import Predictor
from labelchain._model.storage.codec import Deserialiser, Serialiser, UntrustedTypes
from labelchain._util.errors import InputError

_FORMAT_VERSION = 4
_DOCUMENT = "labelchain.json"
# A zip starts with the name of its first member, after a header of this length.
_NAME_OFFSET = 30
_MODELS = (ProbabilisticClassifierChain, ChainEnsemble, MultiTargetChain)


class Origin(NamedTuple):
    written_by: str | None
    format_version: int


def save(model: Predictor | Pipeline, path: str | os.PathLike[str]) -> None:
    """Write a model to one file: ours as plain arrays and JSON, and other estimators by skops.

    Parameters
    ----------
    model : a fitted chain or ensemble, or a Pipeline that ends in one
    path : str or path
        An earlier file is replaced only once the new one is complete.

    Returns
    -------
    None
    """
    if (last := _last_step(model)) is None:
        raise InputError(f"save takes a chain or an ensemble, not {type(model).__name__}.")
    check_is_fitted(last)
    serialiser = Serialiser()
    origin = {"format_version": _FORMAT_VERSION, "written_by": f"labelchain {__version__}"}
    document = json.dumps({**origin, "model": serialiser.encode(model)})
    # A bare ZipInfo has no time in it, so the same model always gives the same bytes.
    with replacing(Path(path).expanduser()) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for number, blob in enumerate(serialiser.blobs):
            archive.writestr(zipfile.ZipInfo(f"blobs/{number}"), blob)


def load(path: str | os.PathLike[str], *, trusted: Collection[str] = ()) -> Predictor | Pipeline:
    """Read a model that `save` or `labelchain train` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
    trusted : list of type names
        Those that may be rebuilt, beyond what skops trusts. If any is missing, the error lists it.

    Returns
    -------
    the chain, ensemble or Pipeline that was saved
    """
    return read_model(Path(path), trusted)[0]


def read_model(path: Path, trusted: Collection[str]) -> tuple[Predictor | Pipeline, Origin]:
    path = path.expanduser()
    if isinstance(trusted, str | bool):
        raise InputError(f"trusted must be a list of type names, not {trusted!r}.")
    document, blobs = _read_archive(path)
    deserialiser = Deserialiser(blobs, trusted, document["format_version"])
    del blobs
    try:
        deserialiser.check_trust()
        model = deserialiser.decode(document["model"])
        check_is_fitted(_last_step(model))
    except (UntrustedTypes, MemoryError):
        raise
    except ImportError as error:
        raise InputError(f"{path} holds an estimator that is not installed: {error}.") from error
    except Exception as error:  # A wrong value anywhere in the document can raise anything.
        cause = f" {error}" if isinstance(error, InputError) else ""
        raise InputError(f"The model file {path} is damaged.{cause}") from error
    writer = document.get("written_by")
    return model, Origin(writer if isinstance(writer, str) else None, document["format_version"])


def _last_step(model: Predictor | Pipeline) -> Predictor | None:
    last = chain_of(model)
    return last if type(last) in _MODELS else None


def _read_archive(path: Path) -> tuple[dict[str, Any], list[bytes]]:
    """Read a whole archive, or say whether it is foreign, truncated, damaged or too new."""
    with path.open("rb") as file:
        if not _starts_as_a_model(file):
            raise InputError(f"{path} is not a labelchain model file.")
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                if members[0].filename != _DOCUMENT:
                    raise zipfile.BadZipFile
                document = _checked_version(json.loads(_read(archive, members[0])), path)
                # Members that overlap could unpack to far more than the file holds.
                if sum(member.compress_size for member in members) > path.stat().st_size:
                    raise zipfile.BadZipFile
                names = (f"blobs/{number}" for number in range(len(members) - 1))
                return document, [_read(archive, archive.getinfo(name)) for name in names]
        except (InputError, MemoryError):
            raise
        except Exception:  # zipfile and json raise many kinds of error on damaged bytes.
            state = "damaged" if zipfile.is_zipfile(path) else "truncated"
            raise InputError(f"The model file {path} is {state}. Copy or save it again.") from None


def check_replaceable(path: Path) -> None:
    """Refuse to put a model over a file that is not one, as a slip in a command line would."""
    if path.is_file():
        with path.open("rb") as file:
            if not _starts_as_a_model(file):
                raise InputError(
                    f"{path} is not a labelchain model file, and the model would overwrite it. "
                    "Give -o another name, or delete that file first."
                )


def _starts_as_a_model(file: BinaryIO) -> bool:
    """A file that was cut short, even to nothing, still does."""
    head = file.read(_NAME_OFFSET + len(_DOCUMENT))
    return b"PK\3\4".startswith(head[:4]) and _DOCUMENT.encode().startswith(head[_NAME_OFFSET:])


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.compress_type != zipfile.ZIP_STORED or member.file_size != member.compress_size:
        raise zipfile.BadZipFile
    return archive.read(member)


def _checked_version(document: dict[str, Any], path: Path) -> dict[str, Any]:
    version = document["format_version"]
    if type(version) is not int or version < 1:
        raise zipfile.BadZipFile
    if version > _FORMAT_VERSION:
        raise InputError(
            f"{path} was saved by a newer labelchain, in model format {version}. This one reads "
            f"formats up to {_FORMAT_VERSION}. Upgrade labelchain."
        )
    return document
