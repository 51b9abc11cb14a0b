"""Labels that form a tree: finding each one's parent, and setting the ancestors of a label."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._base import limits
from labelchain._base.errors import InputError
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.messages import shown
from labelchain._io.label_matrix import check_label_count

Parents = dict[str, Any]


def lineage(name: str, mark: str, path: Path) -> list[str]:
    """The full names from a label's root down to itself: `a / b` gives `a` and `a/b`."""
    levels = list(filter(None, map(str.strip, name.split(mark)))) or [name]
    if len(levels) > limits.MAX_HIERARCHY_DEPTH:
        raise InputError(
            f"{path}: {shown(name)} has {len(levels):,} levels; "
            f"the limit is {limits.MAX_HIERARCHY_DEPTH}."
        )
    return [mark.join(levels[:depth]) for depth in range(1, len(levels) + 1)]


def parents_by_path(names: Iterable[str], mark: str, path: Path) -> Parents:
    """Map the labels and all their ancestors, except roots, to their parents."""
    parents: Parents = {}
    for name in names:
        *above, _ = lineage(name, mark, path)
        parents |= dict(zip([*above, name][1:], above, strict=True))
    return parents


def laid_out(
    Y: np.ndarray, names: list[str], wanted: list[str], parents: Parents | None, path: Path
) -> np.ndarray:
    """Lay Y out as the `wanted` labels, and turn on the ancestors of each label that is on.

    An ancestor with no column of its own is off where all its children are.
    """
    check_label_count(path, len(Y), len(wanted))
    column_of = {name: column for column, name in enumerate(wanted)}
    full = np.zeros((len(Y), len(wanted)), order="F")
    full[:, [column_of[name] for name in names]] = Y
    hierarchy, stated = Hierarchy.stated(parents, wanted), set(names)
    for child, parent in reversed(hierarchy.pairs) if hierarchy else ():
        if wanted[parent] not in stated:
            full[np.isnan(full[:, child]) & (full[:, parent] == 0), parent] = np.nan
        full[full[:, child] == 1, parent] = 1
    return full


def completed(
    Y: np.ndarray, names: list[str], mark: str, path: Path
) -> tuple[np.ndarray, list[str], Parents]:
    """Add the ancestors that labels named by their paths imply, each before its first child."""
    parents = parents_by_path(names, mark, path)
    if not parents:
        raise InputError(f"--hierarchy: no label of {path} has {shown(mark)} in its name.")
    stated = set(names)
    wanted = [
        label
        for name in names
        for label in (*(up for up in lineage(name, mark, path)[:-1] if up not in stated), name)
    ]
    wanted = list(dict.fromkeys(wanted))
    return laid_out(Y, names, wanted, parents, path), wanted, parents
