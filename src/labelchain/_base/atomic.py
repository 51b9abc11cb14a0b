"""Replacing a file so that readers see the old one or the new one, never a part."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from labelchain._base.errors import InputError


def check_writable(path: Path) -> None:
    """Refuse an output path now, before the work whose result it would lose."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")


def would_replace(output: Path, source: str | Path) -> bool:
    """Whether two paths name one file. Only the disk knows of links and of letter case."""
    source = Path(source).expanduser()
    return any(
        path.exists() and source.exists() and path.samefile(source)
        for path in (output, output.expanduser())
    )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path, and move the draft onto `path` if the block ends well."""
    check_writable(path)
    if path.exists() and not path.is_file():
        yield path  # A pipe or device must be written to, not replaced.
        return
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        # A full disk names no file, and the draft's name would mean nothing to the user.
        if error.errno and error.filename in (None, str(draft)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)
