"""From a parsed ARFF file to a data set."""

from typing import Any

import numpy as np
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_LABEL_CELLS
from labelchain._base.messages import line_error, shown
from labelchain._base.types import Matrix
from labelchain._io.ancestors import completed
from labelchain._io.columns.labels import class_column
from labelchain._io.dataset import Dataset, described_dataset
from labelchain._io.formats.arff.clus import tree_labels
from labelchain._io.formats.arff.header import Attribute
from labelchain._io.formats.arff.labels import (
    declared_labels,
    declares_labels,
    label_values,
    multi_class,
)
from labelchain._io.formats.arff.rows import Arff
from labelchain._io.label_map import LabelMap
from labelchain._io.label_matrix import with_classes
from labelchain._io.options import Roles
from labelchain._io.rows import each_column, refuse_unchosen_repeats
from labelchain._io.schema import Schema

_BITS = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0}


def arff_dataset(arff: Arff, roles: Roles, label_map: LabelMap | None = None) -> Dataset:
    names = arff.names
    role_of = roles.assign(names, arff.path)
    labels, targets = (
        [column for column, name in enumerate(names) if role_of.get(name) == role]
        for role in ("labels", "targets")
    )
    if not labels and (not targets or declares_labels(arff)):
        labels = [column for column in declared_labels(arff) if names[column] not in role_of]
        targets = sorted(targets + multi_class(arff, labels, label_map))
        labels = sorted(set(labels) - set(targets))
    taken = {*labels, *targets}
    refuse_unchosen_repeats(names, {*role_of, *(names[column] for column in taken)}, arff.path)
    unread = roles.unchosen(names, role_of, arff.path)
    unread |= {name for name, role in role_of.items() if role != "features"}
    features = [c for c, name in enumerate(names) if c not in taken and name not in unread]
    if not features or not taken:
        raise InputError(f"{arff.path} has no {'features' if taken else 'labels'} left to read.")
    attributes = {names[column]: arff.attributes[column] for column in features}
    each_column(attributes, lambda name: _check_feature(arff, attributes[name]))
    codings, lookups = {}, {}
    for position, attribute in enumerate(attributes.values()):
        if attribute.kind == "nominal" and set(attribute.values) <= _BITS.keys():
            lookups[position] = np.array([_BITS[value] for value in attribute.values])
        elif attribute.kind == "nominal":
            codings[str(attribute.name)] = attribute.values
    group = [names.index(name) for name, role in role_of.items() if role == "group"]
    Y, label_names, style = _binary_labels(arff, labels, roles.hierarchy, label_map)
    rows = arff.as_rows(targets)
    schema = Schema(
        len(features),
        list(map(str, rows.names + label_names)),
        list(map(str, attributes)),
        codings=codings,
        units={},
        targets=list(map(str, rows.names)),
        label_map=dict(label_map or {}) or None,
        **style,
    )
    X = recoded(arff, features, lookups)
    Y = with_classes([class_column(rows, name) for name in rows.names], Y)
    return described_dataset(schema, X, Y, groups=_groups(arff, group[0]) if group else None)


def _binary_labels(
    arff: Arff, columns: list[int], mark: str | None, label_map: LabelMap | None
) -> tuple[np.ndarray, list[str], dict[str, Any]]:
    """Return Y, its names, and the schema's fields."""
    if any(arff.attributes[column].tree for column in columns):
        if len(columns) > 1:
            raise InputError(
                f"{arff.path}: a hierarchical attribute must be the only one in --labels."
            )
        return tree_labels(arff, columns[0])
    Y, names = label_values(arff, columns, label_map), [arff.attributes[c].name for c in columns]
    if mark is None:
        return Y, names, {}
    Y, full, parents = completed(Y, names, mark, arff.path)
    implied = sorted({*full} - {*names})
    return Y, full, {"hierarchy": parents, "hierarchy_mark": mark, "implied_labels": implied}


def _check_feature(arff: Arff, attribute: Attribute) -> None:
    if attribute.kind not in ("numeric", "nominal"):
        raise InputError(
            f"{arff.path}: {shown(attribute.name)} is a {attribute.kind} attribute, and only "
            "numeric and nominal ones are features. Leave it out with --ignore or --features"
            + ("." if attribute.kind == "relational" else ", or save the data as CSV.")
        )


def _groups(arff: Arff, column: int) -> np.ndarray:
    attribute, cells = arff.attributes[column], arff.dense([column]).ravel()
    if len(unknown := np.flatnonzero(np.isnan(cells))):
        cause = f"the --group column {shown(attribute.name)} is missing."
        raise line_error(arff.path, arff.lines[unknown[0]], cause)
    return np.array(attribute.values, object)[cells.astype(int)] if attribute.values else cells


def recoded(arff: Arff, columns: list[int], lookups: dict[int, np.ndarray]) -> Matrix:
    """Some columns, with the codes at each position in `lookups` replaced through its table."""
    arff.check(columns)
    X = arff.cells[:, columns] if sparse.issparse(arff.cells) else arff.cells.take(columns, axis=1)
    changed = [at for at, table in lookups.items() if (table != np.arange(len(table))).any()]
    if not changed:
        return X
    # A value that a sparse row leaves out is the first one declared, which may not become 0.
    if sparse.issparse(X) and len(changed) * X.shape[0] > MAX_LABEL_CELLS:
        raise InputError(f"{arff.path} is too large to recode. Declare {{0,1}}, not {{1,0}}.")
    new = arff.dense([columns[at] for at in changed])
    for at, cells in zip(changed, new.T, strict=True):
        known = ~np.isnan(cells)
        cells[known] = lookups[at][cells[known].astype(int)]
    if not sparse.issparse(X):
        X[:, changed] = new
        return X
    order = np.arange(X.shape[1])
    order[changed] = X.shape[1] + np.arange(len(changed))
    return sparse.hstack([X, sparse.csr_matrix(new)], format="csr")[:, order].sorted_indices()
