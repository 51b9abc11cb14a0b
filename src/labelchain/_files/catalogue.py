"""The public benchmark data sets: their names, their download and their layouts."""

import json
import os
import shutil
import tempfile
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from labelchain._files.dataset import Dataset
from labelchain._files.formats.arff import arff_dataset, declared_labels, label_values
from labelchain._files.formats.arff_parser import Arff, parse_arff, parse_rows
from labelchain._files.labels import whole_if_known
from labelchain._files.options import Roles
from labelchain._files.outputs import replacing
from labelchain._util.errors import InputError

if TYPE_CHECKING:
    from labelchain._files.dataset import Dataset


# Getting a catalogue file into the data folder, checked against its SHA-256.


def fetch_file(name: str, file: str, url: str, sha256: str) -> Path:
    """Return the path NAME/FILE in the data folder, after downloading it if need be."""
    import pooch

    root = Path(os.environ.get("LABELCHAIN_DATA") or pooch.os_cache("labelchain")).expanduser()
    path = root / name / file
    try:
        if path.is_file():
            if pooch.file_hash(str(path)) == sha256:
                return path
            # The user may have put it there, so it is not ours to overwrite.
            raise InputError(
                f"{path} does not match the checksum of the published file. "
                f"Delete it, or replace it with {url}"
            )
        _download(url, sha256, path)
    except OSError as error:
        raise InputError(
            f"Cannot download {name} ({error.strerror or type(error).__name__}). Save {url} as "
            f"{path}, or set LABELCHAIN_DATA to a folder that holds {name}/{file}."
        ) from error
    return path


def _download(url: str, sha256: str, path: Path) -> None:
    import pooch
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    path.parent.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as ui:
        downloader = pooch.HTTPDownloader(progressbar=_Bar(ui, path.name), chunk_size=2**16)
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as private, replacing(path) as draft:
                # pooch's own file is for its owner alone; a copy gets the mode of the umask.
                got = pooch.retrieve(
                    url, f"sha256:{sha256}", path.name, private, downloader=downloader
                )
                shutil.copyfile(got, draft)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"The download of {url} does not match its checksum, and was discarded. "
                f"Try again, or save the right file as {path}."
            ) from error


class _Bar:
    """A Rich task with the methods that pooch asks of a progress bar."""

    def __init__(self, progress: Any, description: str) -> None:
        self.total = 0
        self._progress = progress
        self._task = progress.add_task(description, total=None)

    def update(self, size: int) -> None:
        self._progress.update(self._task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)


# How the published files of each benchmark become one data set.


def assemble(name: str, paths: list[Path]) -> Dataset:
    if name in ("image", "reuters"):
        return _from_bags(parse_arff(paths[0]), side_by_side=name == "image")
    first, *rest = parts = [arff_dataset(parse_arff(path), Roles()) for path in paths]
    if not rest:
        return first
    return replace(first, X=np.vstack([p.X for p in parts]), Y=np.vstack([p.Y for p in parts]))


def _from_bags(arff: Arff, side_by_side: bool) -> Dataset:
    """Flatten a multi-instance file: a row a bag, or a row an instance with its bag's labels."""
    column, bag = next((c, a) for c, a in enumerate(arff.attributes) if a.kind == "relational")
    bags = [bag.values[int(code)].splitlines() for code in arff.dense([column]).ravel()]
    instances = ((line, row) for line, rows in zip(arff.lines, bags, strict=True) for row in rows)
    X, _ = parse_rows(instances, bag.inner, arff.path)
    labels = declared_labels(arff)
    Y = whole_if_known(label_values(arff, labels))
    names = [attribute.name for attribute in bag.inner]
    if side_by_side:
        X = X.reshape(len(bags), -1)
        names = [f"{name}_{part + 1}" for part in range(len(bags[0])) for name in names]
    else:
        Y = np.repeat(Y, [len(rows) for rows in bags], axis=0)
    return Dataset(X, Y, names, [arff.attributes[label].name for label in labels])


# The public benchmark data sets, by name.

SOURCES = json.loads(resources.files(__package__).joinpath("catalogue.json").read_text("utf-8"))
NAMES: tuple[str, ...] = tuple(SOURCES)
CREDITS: dict[str, str] = {name: source["credit"] for name, source in SOURCES.items()}


def fetch_dataset(name: str) -> "Dataset":
    """Return a benchmark data set, downloading it on first use.

    Files are kept as NAME/FILE in the folder `$LABELCHAIN_DATA` if that is set, and otherwise
    in the user's cache folder.

    Parameters
    ----------
    name : str
        Such as "yeast", in any letter case. The error for an unknown name lists them all.

    Returns
    -------
    Dataset
    """
    # Imported here so that listing the names does not load NumPy and SciPy.

    key = str(name).lower()
    if key not in SOURCES:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(NAMES)}.")
    paths = [fetch_file(key, **file) for file in SOURCES[key]["files"]]
    return assemble(key, [path for path in paths if path.suffix == ".arff"])
