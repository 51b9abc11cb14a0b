"""Writing outputs so that no input is lost, and readers see the old ones or the new ones."""

import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from labelchain._util.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
_STANDARD_INPUT = "-"
# A device and a file's number on it. Only the disk knows of links and of letter case.
_Identity = tuple[int, int]


def check_writable(path: Path) -> None:
    """Refuse an output path now, before the work whose result it would lose."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuse to write over an input or a part of one, or to write two outputs to one file."""
    paths = list(filter(None, outputs))
    for source in filter(None, inputs):
        name = "standard input" if source == _STANDARD_INPUT else f"the input {source}"
        own = _identities(source)
        if path := next((path for path in paths if _changes(path, own)), None):
            raise InputError(
                f"The output {path} would overwrite, or become a part of, {name}. "
                "Choose another path."
            )
        if _identity(sys.stdout) in own:
            raise InputError(f"Standard output is redirected into {name}. Choose another path.")
    taken: dict[Path, Path] = {}
    for path in paths:
        if (target := path.resolve()) in taken:
            raise InputError(f"The outputs {taken[target]} and {path} are the same file.")
        taken[target] = path


def _changes(output: Path, source: set[_Identity]) -> bool:
    touched = [output, output.expanduser()]
    if is_parquet(output):
        # Even a new Parquet file changes a folder, since it is read with the others next time.
        touched += [folder for path in touched for folder in path.resolve().parents]
    return any(_identity(path) in source for path in touched)


def _identities(source: str | Path) -> set[_Identity]:
    """Identify an input, and the subfolders and Parquet files of one that is a folder."""
    if source == _STANDARD_INPUT:
        return set(filter(None, [_identity(sys.stdin)]))
    top = Path(source).expanduser()
    paths = [top]
    if top.is_dir():
        paths += [path for path in folder_contents(top) if is_parquet(path) or path.is_dir()]
    return set(filter(None, map(_identity, paths)))


def _identity(file: Path | IO[str]) -> _Identity | None:
    """Return None for what holds nothing to lose: a terminal, a pipe, or a path not yet in use."""
    try:
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
    except (OSError, ValueError, AttributeError):  # A stream may be closed, or be no file.
        return None
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_stored else None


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


@contextmanager
def replacing_files(folder: Path, stale: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a draft folder. If the block ends well, move all its files into `folder`, or none.

    The `stale` files of `folder` are removed in the same step, and all its others stay.
    """
    is_new = not folder.exists()
    # Inside the folder, the work is on the same disk, and within reach of a cluster's workers.
    work = folder / f".{uuid.uuid4().hex}.part"
    draft, aside = work / "new", work / "old"
    try:
        draft.mkdir(parents=True)
        yield draft
        written = [path for path in draft.rglob("*") if path.is_file()]
        arrivals = {path: folder / path.relative_to(draft) for path in written}
        for path, target in arrivals.items():
            if target.exists():
                check_writable(target)
                shutil.copymode(target, path)
        # The old files leave first, so that not even a crash mixes them with new ones.
        old = {*stale, *filter(Path.exists, arrivals.values())}
        _move_all({path: aside / str(number) for number, path in enumerate(old)} | arrivals)
        for path in old:
            with suppress(OSError):
                os.removedirs(path.parent)  # Stops at the first folder that is not empty.
    finally:
        shutil.rmtree(work, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _move_all(moves: dict[Path, Path]) -> None:
    """Move files in order, and move them back after an error or an interruption."""
    begun = []
    try:
        for source, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.replace(source)
        raise


# What belongs to a folder of Parquet files, for those who read it and those who write near it.


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES


def folder_contents(folder: Path) -> Iterator[Path]:
    """Yield the files and subfolders at any depth, through links, without the hidden ones."""
    return _contents(folder, (folder.resolve(),))


def _contents(folder: Path, entered: tuple[Path, ...]) -> Iterator[Path]:
    """`entered` are the real paths of the folders on the way here, from the top one."""
    for path in folder.iterdir():
        if _is_hidden(path.name):
            continue
        if not path.is_dir():
            yield path
        elif not (path.is_symlink() and _leads_back(path, entered)):
            yield path
            yield from _contents(path, (*entered, path.resolve()))


def _is_hidden(name: str) -> bool:
    """Spark and Dask give such names to their logs and their unfinished work."""
    return name.startswith((".", "_"))


def _leads_back(link: Path, entered: tuple[Path, ...]) -> bool:
    """Whether a link is a loop, or a second name such as `latest` for a subfolder."""
    target, top = link.resolve(), entered[0]
    if any(folder.is_relative_to(target) for folder in entered):
        return True
    if "=" in link.name or not target.is_relative_to(top):
        return False
    return not any(map(_is_hidden, target.relative_to(top).parts))
