"""A table's column of pictures: the names of files, or their bytes."""

# Unlike Path's, the functions of os.path do not raise at a name that is too long or odd.
# ruff: noqa: PTH111, PTH113
import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from labelchain._files.pictures import fingerprints
from labelchain._files.rows import Rows, is_string, matches
from labelchain._util.errors import InputError

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif")
_NAME = rf"(?s:data:image/.*)|.+(?:{'|'.join(_SUFFIXES).replace('.', '[.]')})"
_SAMPLED = 50


def picture_folder(table: Path, stated: str | Path | None) -> Path:
    """A stated folder counts from the working folder, or else from the table's."""
    if stated is None:
        return table.parent.absolute()
    for folder in (Path(stated).expanduser(), table.parent / stated):
        if folder.is_dir():
            return folder.absolute()
    raise InputError(f"--picture-folder: there is no folder {stated}.")


def has_pictures(rows: Rows, name: str, folder: Path) -> bool | None:
    """Tell whether some of the pictures that a column names exist, or None if it names none."""
    if not is_string(rows[name]):
        return None
    cells = rows.strings(name).drop_null()
    cells = cells[:: max(1, len(cells) // _SAMPLED)]
    if not len(cells) or matches(cells, _NAME).mean() <= 0.5:
        return None
    found = (_located(cell, folder) for cell in cells.to_pylist())
    return any(isinstance(one, str) or os.path.isfile(one) for one in found)


def _located(cell: str, folder: Path) -> Path | str:
    """A name may have Windows' backslashes, or lack its extension."""
    if cell.startswith("data:"):
        return cell
    path = folder / os.path.expanduser(cell)
    others = (folder / (cell.replace("\\", "/") + suffix) for suffix in ("", *_SUFFIXES))
    return path if os.path.isfile(path) else next(filter(os.path.isfile, others), path)


def read_pictures(rows: Rows, name: str, folder: Path | None) -> np.ndarray:
    """Return checked pictures. With no `folder`, text is never taken for a path."""
    if name in rows.objects:
        cells = [rows.objects[name][at] for at in rows[name].to_pylist()]
    elif pa.types.is_binary(rows[name].type) or pa.types.is_large_binary(rows[name].type):
        cells = rows[name].to_pylist()
    else:
        cells = rows.strings(name).to_pylist()
        cells = [_located(cell, folder) if cell and folder else cell for cell in cells]
    try:
        fingerprints(cells)
    except InputError as error:
        advice = (
            "\nNames count from the table's folder, or from --picture-folder." if folder else ""
        )
        raise InputError(f"{rows.path}, column {name!r}: {error}{advice}") from None
    return np.fromiter(cells, object, len(cells))
