"""The container: an uncompressed zip of one JSON document and numbered blobs."""

import json
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from labelchain._base.atomic import replacing
from labelchain._base.errors import InputError

FORMAT_VERSION = 4
_DOCUMENT = "labelchain.json"
# A zip starts with the name of its first member, after a header of this length.
_NAME_OFFSET = 30


def write_archive(path: Path, document: dict[str, Any], blobs: list[bytes]) -> None:
    """Write atomically. The same model always gives the same bytes."""
    text = json.dumps({"format_version": FORMAT_VERSION, **document})
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for number, blob in enumerate(blobs):
            archive.writestr(zipfile.ZipInfo(f"blobs/{number}"), blob)


def read_archive(path: Path) -> tuple[dict[str, Any], list[bytes]]:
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
        except InputError:
            raise
        except (
            zipfile.BadZipFile,
            EOFError,
            OSError,
            LookupError,
            RuntimeError,
            ValueError,
            OverflowError,
        ):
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


def _checked_version(document: object, path: Path) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise zipfile.BadZipFile
    if type(version := document.get("format_version")) is not int or version < 1:
        raise zipfile.BadZipFile
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} was saved by a newer labelchain, in model format {version}. This one reads "
            f"formats up to {FORMAT_VERSION}. Upgrade labelchain."
        )
    return document
