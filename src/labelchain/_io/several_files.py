"""Several files' data sets as one, where later files may know labels that earlier ones do not."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, warn
from labelchain._base.types import Table
from labelchain._io.ancestors import laid_out
from labelchain._io.dataset import Dataset, described_dataset, schema_of
from labelchain._io.label_matrix import check_label_count, with_classes, without_classes
from labelchain._io.schema import Schema
from labelchain._io.table import feature_notes
from labelchain._io.units import common_units, fraction_limits


def stacked(
    parts: Sequence[Dataset], paths: Sequence[Path], lead: Schema, unknown_if_absent: bool
) -> Dataset:
    """Stack data sets whose features are all those of the `lead` schema."""
    schemas = list(map(schema_of, parts))
    units = common_units(schemas, paths)
    targets = list(dict.fromkeys(name for own in schemas for name in own.targets))
    names = list(dict.fromkeys(name for own in schemas for name in own.binary_labels))
    if clash := set(targets) & set(names):
        raise InputError(
            f"{listed(clash)} is a label in one file and has classes in another. Use --targets."
        )
    if len({own.tags_by_position and len(own.label_names) for own in schemas}) > 1:
        raise InputError(
            "The files give their labels by position, but not the same number of them."
        )
    if lead.first_index is not None and all(map(str.isdecimal, names)):
        names.sort(key=int)
    elif lead.tags_column and not lead.tags_by_position:
        names.sort()
    check_label_count(paths[-1], sum(len(part.Y) for part in parts), len(names))
    hierarchy = {child: up for own in schemas for child, up in (own.hierarchy or {}).items()}
    blocks = []
    for part, own, path in zip(parts, schemas, paths, strict=True):
        stated = without_classes(part.Y, len(own.targets))
        Y = laid_out(stated, own.binary_labels, names, None, path)
        absent = ~np.isin(names, own.binary_labels)
        if own.tags_column:
            Y[np.isnan(stated).all(axis=1)] = np.nan
        if unknown_if_absent or own.has_open_tags:
            Y[:, absent] = np.nan
        elif absent.any():
            warn(
                f"{path} never mentions {listed(np.array(names)[absent])}, which counts as no in "
                "all its rows. If it was labelled before they existed, use --unknown-if-absent."
            )
        if lacking := [name for name in targets if name not in own.targets]:
            warn(f"{path} has no column {listed(lacking)}, which is unknown there.")
        blocks.append(Y)
    classes = [np.concatenate([_classes(part, name) for part in parts]) for name in targets]
    X = stacked_features([part.X for part in parts])
    schema = replace(
        lead,
        label_names=targets + names,
        targets=targets,
        hierarchy=hierarchy or None,
        implied_labels=sorted({name for own in schemas for name in own.implied_labels}),
        tag_separator=next((own.tag_separator for own in schemas if own.tag_separator), None),
    )
    notes = {name: note for part in parts for name, note in part.notes.items()}
    if schema.kinds:
        schema = replace(schema, units=units, fraction_limits=fraction_limits(X, units))
        # Counts of one file's cells would be wrong for all of them.
        notes = {name: note.partition(" (")[0] for name, note in notes.items()}
        notes |= feature_notes(X, schema)
    groups = [part.groups for part in parts if part.groups is not None]
    Y = with_classes(classes, np.vstack(blocks))
    return described_dataset(
        schema, X, Y, groups=np.concatenate(groups) if groups else None, notes=notes
    )


def _classes(part: Dataset, target: str) -> np.ndarray:
    if target in part.targets:
        return part.Y[:, part.targets.index(target)]
    return np.full(len(part.Y), None)


def stacked_features(parts: Sequence[Any]) -> Table:
    """Put rows under rows, in the first part's form."""
    first = parts[0]
    if isinstance(first, pd.DataFrame):
        categories = dict.fromkeys(first.select_dtypes("category").columns, "category")
        X = pd.concat(parts, ignore_index=True).astype(categories)
        X.attrs = first.attrs
        return X
    if sparse.issparse(first):
        return sparse.vstack(list(map(sparse.csr_matrix, parts)), format="csr")
    return np.vstack([part.toarray() if sparse.issparse(part) else part for part in parts])
