"""How the published files of each benchmark become one data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from labelchain._io.dataset import Dataset
from labelchain._io.formats.arff.dataset import arff_dataset
from labelchain._io.formats.arff.labels import declared_labels, label_values
from labelchain._io.formats.arff.rows import Arff, parse_arff, parse_rows
from labelchain._io.label_matrix import whole_if_known
from labelchain._io.options import Roles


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
