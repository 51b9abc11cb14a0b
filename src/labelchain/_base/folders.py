"""What belongs to a folder of Parquet files, for those who read it and those who write near it."""

from collections.abc import Iterator
from pathlib import Path

PARQUET_SUFFIXES = (".parquet", ".pq")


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
