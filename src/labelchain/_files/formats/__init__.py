"""The file formats, and finding which one a file has."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from labelchain._files.formats.arff import ARFF
from labelchain._files.formats.base import Format, TableFormat
from labelchain._files.formats.delimited import CSV
from labelchain._files.formats.excel import EXCEL
from labelchain._files.formats.fasttext import FASTTEXT
from labelchain._files.formats.json_records import JSON
from labelchain._files.formats.libsvm import LIBSVM
from labelchain._files.formats.parquet import PARQUET
from labelchain._files.opening import numbered_lines, refuse_foreign, unpacked_name
from labelchain._files.options import Dialect
from labelchain._files.rows import Request, Rows
from labelchain._util.errors import InputError

FORMATS: tuple[Format, ...] = (ARFF, JSON, FASTTEXT, LIBSVM, CSV, EXCEL, PARQUET)


def format_of(path: Path, encoding: str | None, plain: str | None = None) -> Format:
    """Find a file's format from its extension or, for `.txt` and the like, its first lines.

    `plain` names the format of a file that shows none, which is otherwise CSV.
    """
    if path.is_dir():
        return PARQUET
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or device. Save the data to a file first.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    suffix = unpacked_name(path).suffix.lower()
    refuse_foreign(path, suffix)
    if named := next((known for known in FORMATS if suffix in known.suffixes), None):
        return named
    with numbered_lines(path, encoding) as lines:
        head = list(islice((line for _, line in lines if line and line[0] not in "%#"), 20))
    fallback = next((known for known in FORMATS if known.name == plain), CSV)
    return next((known for known in FORMATS if head and known.recognises(head)), fallback)


def labels_table(path: str | Path, dialect: Dialect, tags: Sequence[str] = ()) -> Rows:
    """Read the file of `--labels-file`."""
    path = Path(path).expanduser()
    file_format = format_of(path, dialect.encoding)
    if not isinstance(file_format, TableFormat):
        raise InputError(f"--labels-file takes a table, and {path} is {file_format.name}.")
    return file_format.whole(Request(path, dialect, tags=tags))
