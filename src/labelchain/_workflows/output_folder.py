"""A folder of predictions, whose files are marked so that a later run can tell them from others."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from labelchain._base.errors import InputError
from labelchain._base.folders import folder_contents, is_parquet
from labelchain._io.write import as_table, write_blocks

# Its value is the file's path in its folder, so a copy that the user keeps there is the user's.
_MARK = b"labelchain.part"


def write_part(folder: Path, part: Path, frames: Iterable[pd.DataFrame]) -> None:
    mark = {_MARK: bytes(part)}
    write_blocks(folder / part, (as_table(frame).replace_schema_metadata(mark) for frame in frames))


def earlier_parts(folder: Path) -> Iterator[Path]:
    """Yield an earlier run's files. Refuse any other that a reader would take for predictions."""
    for path in filter(is_parquet, folder_contents(folder) if folder.exists() else ()):
        if path.is_dir():
            continue
        if _mark_of(path) != bytes(path.relative_to(folder)):
            raise InputError(
                f"{path} is not marked as a part of earlier predictions in {folder}, and would be "
                "lost or mixed with the new ones. Move it away, or give -o another folder."
            )
        yield path


def _mark_of(path: Path) -> bytes | None:
    try:
        return (pyarrow.parquet.read_schema(path).metadata or {}).get(_MARK)
    except (pa.ArrowException, OSError):
        return None
