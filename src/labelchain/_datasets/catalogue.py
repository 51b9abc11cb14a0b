"""The public benchmark data sets, by name."""

import json
from importlib import resources
from typing import TYPE_CHECKING

from labelchain._base.errors import InputError
from labelchain._datasets.download import fetch_file

if TYPE_CHECKING:
    from labelchain._io.dataset import Dataset

SOURCES = json.loads(resources.files(__package__).joinpath("sources.json").read_text("utf-8"))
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
    from labelchain._datasets.layouts import assemble

    key = str(name).lower()
    if key not in SOURCES:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(NAMES)}.")
    paths = [fetch_file(key, **file) for file in SOURCES[key]["files"]]
    return assemble(key, [path for path in paths if path.suffix == ".arff"])
