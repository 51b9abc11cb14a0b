"""The public benchmark data sets: their names, their download and their layouts."""

import json
import os
from dataclasses import replace
from importlib import resources
from pathlib import Path

import numpy as np

from labelchain._files.dataset import Dataset
from labelchain._files.formats.arff import arff_dataset, declared_labels, label_values
from labelchain._files.formats.arff_parser import Arff, parse_arff, parse_rows
from labelchain._files.labels import LabelMap, with_classes
from labelchain._files.options import Dialect, Roles
from labelchain._files.outputs import replacing
from labelchain._util.errors import InputError

SOURCES = json.loads(resources.files(__package__).joinpath("catalogue.json").read_text("utf-8"))
NAMES: tuple[str, ...] = tuple(SOURCES)
CREDITS: dict[str, str] = {name: source["credit"] for name, source in SOURCES.items()}


def fetch_dataset(name: str) -> Dataset:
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
    key = str(name).lower()
    if key not in SOURCES:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(NAMES)}.")
    paths = [_fetch_file(key, **file) for file in SOURCES[key]["files"]]
    files = (parse_arff(path) for path in paths if path.suffix == ".arff")
    if key in ("image", "reuters"):
        return _from_bags(next(files), side_by_side=key == "image")
    parts = [arff_dataset(arff, Roles(), Dialect()) for arff in files]
    if len(parts) == 1:
        return parts[0]
    return replace(parts[0], X=np.vstack([p.X for p in parts]), Y=np.vstack([p.Y for p in parts]))


def _fetch_file(name: str, file: str, url: str, sha256: str) -> Path:
    """Return the path NAME/FILE in the data folder, after downloading it if need be."""
    import pooch
    from rich.console import Console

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
        path.parent.mkdir(parents=True, exist_ok=True)
        with Console(stderr=True).status(f"Downloading {file}"), replacing(path) as draft:
            pooch.HTTPDownloader(chunk_size=2**16)(url, draft, None)
            if pooch.file_hash(str(draft)) != sha256:
                raise InputError(
                    f"The download of {url} does not match its checksum, and was discarded. "
                    f"Try again, or save the right file as {path}."
                )
    except OSError as error:
        raise InputError(
            f"Cannot download {name} ({error.strerror or type(error).__name__}). Save {url} as "
            f"{path}, or set LABELCHAIN_DATA to a folder that holds {name}/{file}."
        ) from error
    return path


def _from_bags(arff: Arff, side_by_side: bool) -> Dataset:
    """Flatten a multi-instance file: a row a bag, or a row an instance with its bag's labels."""
    column, bag = next((c, a) for c, a in enumerate(arff.attributes) if a.kind == "relational")
    bags = [bag.values[int(code)].splitlines() for code in arff.dense([column]).ravel()]
    instances = ((line, row) for line, rows in zip(arff.lines, bags, strict=True) for row in rows)
    X = parse_rows(instances, bag.inner, arff.path).cells
    labels = declared_labels(arff)
    Y = with_classes([], label_values(arff, labels, LabelMap()))
    names = [attribute.name for attribute in bag.inner]
    if side_by_side:
        X = X.reshape(len(bags), -1)
        names = [f"{name}_{part + 1}" for part in range(len(bags[0])) for name in names]
    else:
        Y = np.repeat(Y, [len(rows) for rows in bags], axis=0)
    return Dataset(X, Y, names, [arff.attributes[label].name for label in labels])
