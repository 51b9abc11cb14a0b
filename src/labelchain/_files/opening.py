"""Opening an input file: its compression and its text."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import Malformed, line_error

# zipfile reports a compression method that it lacks as not implemented.
_UNPACKING_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)
# A model file is a zip whose first member has this name.
_MODEL_MEMBER = b"labelchain.json"
# Files that labelchain does not read: what each is, and what loads it.
_LOADERS = {
    (".mat",): ("a MATLAB file", "scipy.io.loadmat"),
    (".npz",): ("a NumPy archive", "numpy.load, or scipy.sparse.load_npz for a sparse matrix"),
    (".npy",): ("a NumPy array", "numpy.load"),
    (".h5", ".hdf5"): ("an HDF5 file", "h5py or pandas.read_hdf"),
    (".feather", ".arrow"): ("an Arrow file", "pandas.read_feather"),
    (".pkl", ".pickle", ".joblib"): ("a pickle", "pandas.read_pickle, if you trust its source"),
    (".sav",): ("an SPSS file", "pandas.read_spss"),
    (".dta",): ("a Stata file", "pandas.read_stata"),
    (".sqlite", ".sqlite3"): ("an SQLite database", "pandas.read_sql"),
}


def _only_member(packed: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(packed)
    members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise zipfile.BadZipFile("it must hold exactly one file, with no password")
    return archive.open(members[0])


_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _UNPACKERS


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if is_compressed(path) else path


class Unpacked(io.RawIOBase):
    """A file's bytes after decompression, up to the limit on their number."""

    def __init__(self, path: Path, packed: IO[bytes]) -> None:
        unpack = _UNPACKERS.get(path.suffix.lower())
        self._path = path
        self._packed = packed
        self._source = unpack(packed) if unpack else packed
        self._size = path.stat().st_size
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(len(buffer))
        buffer[: len(data)] = data
        self._count += len(data)
        if self._source is not self._packed and self._count > limits.MAX_UNPACKED_BYTES:
            raise InputError(
                f"{self._path} unpacks to more than {limits.MAX_UNPACKED_BYTES:,} bytes. "
                "Unpack it first."
            )
        return len(data)

    @property
    def done(self) -> float:
        """The fraction of the file read so far."""
        return min(1.0, self._packed.tell() / self._size)


@contextmanager
def open_bytes(path: Path) -> Iterator[Unpacked]:
    try:
        with path.open("rb") as packed:
            yield Unpacked(path, packed)
    except (OSError, *_UNPACKING_ERRORS) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from error


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[tuple[IO[str], Unpacked]]:
    """Yield the text, with every line ending as `\\n`, and the bytes under it."""
    with open_bytes(path) as unpacked:
        text = io.TextIOWrapper(io.BufferedReader(unpacked, 2**16), codec_of(encoding))
        try:
            yield text, unpacked
        except UnicodeError as error:
            raise _not_text(path, encoding) from error


def codec_of(encoding: str | None) -> str:
    """The codec for `--encoding`. UTF-8 may start with a byte-order mark."""
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        io.TextIOWrapper(io.BytesIO(), codec)  # Some codecs, such as base64, do not give text.
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding.") from None
    return "utf-8-sig" if codec == "utf-8" else codec


def _not_text(path: Path, encoding: str | None) -> InputError:
    return InputError(
        f"{path} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding, "
        "such as cp1252 or utf-16."
    )


@contextmanager
def numbered_lines(
    path: Path, encoding: str | None, blanks: str | None = None
) -> Iterator[Iterator[tuple[int, str]]]:
    """Yield the lines, stripped of `blanks` or all white space, each with its number from 1.

    Overlong and binary lines are refused. A `Malformed` from the block becomes an error about the
    line that was read last.
    """
    number = 0

    def lines(text: IO[str]) -> Iterator[tuple[int, str]]:
        nonlocal number
        while line := text.readline(limits.MAX_LINE_BYTES + 1):
            number += 1
            if len(line) > limits.MAX_LINE_BYTES:
                raise Malformed(f"longer than {limits.MAX_LINE_BYTES:,} characters.")
            if "\0" in line:
                raise _not_text(path, encoding)
            yield number, line.strip(blanks)

    with open_text(path, encoding) as (text, _):
        try:
            yield lines(text)
        except Malformed as cause:
            raise line_error(path, number, cause) from None


def refuse_foreign(path: Path, suffix: str) -> None:
    """Name a binary format, where reading it as text would only blame its encoding."""
    with open_bytes(path) as unpacked:
        head = unpacked.read(4096) or b""
    if head.startswith(b"PK") and head[30:].startswith(_MODEL_MEMBER):
        raise InputError(
            f"{path} is a labelchain model file, not data. A command takes MODEL before DATA; "
            "in Python, open it with labelchain.load."
        )
    for suffixes, (what, loader) in _LOADERS.items():
        if suffix in suffixes and (b"\0" in head or head.startswith(b"\x80")):
            raise InputError(
                f"{path} is {what}, which labelchain does not read. Load it in Python with "
                f"{loader}, and pass X and Y to fit; or save it as Parquet or CSV."
            )
