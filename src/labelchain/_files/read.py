"""Reading labelled files of any format, one or several, as a data set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._files.audit.doubts import Options, settled
from labelchain._files.audit.features import check_features
from labelchain._files.audit.labels import check_absent_labels, check_labels
from labelchain._files.columns.numbers import common_units, fraction_limits
from labelchain._files.dataset import KINDS, Dataset, Schema, described_dataset, schema_of
from labelchain._files.formats import format_of, labels_table
from labelchain._files.formats.base import Format, TableFormat
from labelchain._files.labels import check_label_count, laid_out, with_classes, without_classes
from labelchain._files.matching import Matcher
from labelchain._files.options import Columns, Dialect, Roles
from labelchain._files.rows import Request, category_name
from labelchain._files.table import TableReader, feature_notes
from labelchain._files.tidying import Renames, Tidying
from labelchain._util import limits
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, warn


def read_dataset(
    path: str | Path | Sequence[str | Path],
    *,
    labels: Columns = None,
    tags: Columns = None,
    ignore: Columns = None,
    group: str | None = None,
    numeric: Columns = None,
    categorical: Columns = None,
    text: Columns = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    sheet: str | int | None = None,
    tag_separator: str | None = None,
    header: bool = True,
    id: str | Literal[False] | None = None,
    labels_file: str | Path | None = None,
    label_map: Mapping[Any, Any] | str | None = None,
    targets: Columns = None,
    hierarchy: str | None = None,
    unknown_if_absent: bool | None = None,
    features: Columns = None,
    first_index: int | None = None,
    time: str | Literal[False] | None = None,
    header_rows: int | None = None,
    label_threshold: float | None = None,
    rename: Renames = None,
    drop_tags: Columns = None,
    min_count: int | None = None,
    pictures: Columns = None,
    picture_folder: str | Path | None = None,
) -> Dataset:
    """Read ARFF, LIBSVM, CSV, TSV, Parquet, Excel, JSON or fastText, plain or compressed.

    Columns are given as a list, or a comma-separated string, of names or patterns such as
    `"label_*"`. A member of nested objects has a path, such as `fields.text`.
    Features and labels keep the file's order; tags are sorted.

    Parameters
    ----------
    path : path, or list of paths
        A file, a folder of Parquet files, or several of these with the same features.
    labels : columns
        The 0/1 columns. An ARFF file's Mulan XML or MEKA `-C` names them by default.
    tags : columns
        Instead of `labels`, a column that lists each row's labels.
    ignore : columns
        Columns to leave out.
    group : str
        A column that fills `Dataset.groups` and is not a feature.
    numeric, categorical, text : columns
        Columns to read as that kind, whatever they look like.
    separator, decimal, tag_separator : str
        The marks between cells, before decimals and between tags. Found by default.
    encoding : str
        UTF-8 by default.
    skip_rows : int
        The number of lines above the header. By default, titles are skipped.
    sheet : str or int
        A workbook's sheet, by name or by position from 1.
    header : bool
        Without a header, the columns are named 1, 2, ...
    id : str or False
        The column that identifies an item. Rows that share it are merged, with all their tags.
        False says that each row is an item, even if it looks otherwise.
    labels_file : path
        A second table that holds the labels, joined by `id`.
    label_map : dict or str
        What other codes mean: 0, 1, or None for unknown. "blank" stands for an empty cell or a
        left-out key, and "*" for any other, as in `{"blank": 0, "-1": None}` or `"blank=0,*=1"`.
    targets : columns
        Columns that each hold one of several classes. They combine with `labels` or `tags`.
    hierarchy : str
        The mark between the levels of a label's name, as "/" is in `billing/refund`.
    unknown_if_absent : bool
        Whether a label that one of several files never mentions is unknown there, and not 0.
        Also lets `labels_file` lack ids.
    features : columns
        The only columns to read as features.
    first_index : 0 or 1
        The number of a LIBSVM file's first feature.
    time : str or False
        A column of dates or numbers that fills `Dataset.times`. By default, a file's one column of
        dates is taken if the rows are sorted by it, or if its name says creation.
    header_rows : int
        The rows of the header. Those of a column are joined, as in `question.option`.
    label_threshold : float
        The share of votes from which a label is on.
    rename : dict
        Each tag's or class's new name. Tags with one new name merge, and a list splits a tag.
    drop_tags : tags
        Tags to leave out.
    min_count : int
        Leave out the tags that fewer rows have.
    pictures : columns
        Columns of pictures' file names. One whose pictures exist is found unasked.
    picture_folder : path
        The folder that those names count from; by default the table's.

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If the file is malformed or ambiguous, or an option does not apply to its format. One
        refusal lists all that is in doubt, and ends with the options that settle it.
    """
    options = dict(locals())
    return settled(partial(_audited, _paths(options.pop("path"))), options)


def _audited(paths: list[Path], options: Options) -> Dataset:
    roles = Roles(**{role.name: options[role.name] for role in fields(Roles)})
    tidying = Tidying.stated(options["rename"], options["drop_tags"], options["min_count"])
    tidying = replace(tidying, mark=roles.hierarchy)
    # What is rare in one file may be common in all, so a reader drops nothing from one of several.
    own = tidying if len(paths) == 1 else replace(tidying, min_count=0)
    dialect = Dialect.of(options, header=None if options["header"] else False, tidying=own)
    formats = {path: format_of(path, dialect.encoding) for path in paths}
    data = _read(formats, roles, dialect, options["labels_file"], options["unknown_if_absent"])
    source = " or ".join(map(str, paths))
    if dialect.picture_folder and not schema_of(data).of_kind("pictures"):
        found = f"no column of {source} names pictures in {dialect.picture_folder}"
        raise InputError(f"--picture-folder: {found}. Name that column with --pictures.")
    if dialect.label_map:
        dialect.label_map.warn_if_unused(options["labels_file"] or source)
    renamed = [name for name, new in tidying.renamed.items() if name in new]
    check_labels(data, {*renamed, *tidying.dropped_among(data.label_names)}, source)
    can_choose = all(known.takes("ignore") for known in formats.values())
    check_features(data, roles.stated("features", *KINDS[:-1]) if can_choose else None, source)
    return tidying.applied(data, source)


def _read(
    formats: dict[Path, Format],
    roles: Roles,
    dialect: Dialect,
    labels_file: str | Path | None,
    unknown_if_absent: bool | None,
) -> Dataset:
    paths = list(formats)
    if unknown_if_absent and len(paths) == 1 and labels_file is None:
        raise InputError(
            "--unknown-if-absent applies only to several files, or with --labels-file."
        )
    if labels_file is not None and len(paths) > 1:
        raise InputError("--labels-file goes with one file of features, not several.")
    _refuse_inapplicable(formats, roles, dialect, labels_file)
    tables = {p: f for p, f in formats.items() if isinstance(f, TableFormat) and not f.own_roles}
    if len(tables) == len(formats):
        tags = roles.stated("tags")
        rows = [known.whole(Request(path, dialect, tags=tags)) for path, known in tables.items()]
        labelled = None if labels_file is None else labels_table(labels_file, dialect, tags)
        parts = TableReader(rows, roles, dialect, labelled).datasets(bool(unknown_if_absent))
        lead = schema_of(parts[0])
    else:
        parts = [known.dataset(path, roles, dialect) for path, known in formats.items()]
        # A sparse file shows only the features that it uses, so all take those of the widest.
        lead = max(map(schema_of, parts), key=lambda own: (own.first_index == 0, own.n_features))
        for at, (path, known) in enumerate(formats.items()):
            if schema_of(parts[at]) is not lead:
                matcher = Matcher(path, lead, dialect, None, None)
                (block,) = known.blocks(matcher, matcher.request())
                parts[at] = replace(parts[at], X=block.X)
    return parts[0] if len(parts) == 1 else _stacked(parts, paths, lead, unknown_if_absent)


def _paths(stated: str | Path | Sequence[str | Path]) -> list[Path]:
    several = [stated] if isinstance(stated, str | os.PathLike) else stated
    paths = [Path(path).expanduser() for path in several]
    if not 0 < len(paths) <= limits.MAX_FILES:
        raise InputError(f"Give from 1 to {limits.MAX_FILES:,} files, not {len(paths):,}.")
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice.")
        seen.add(path.resolve())
    return paths


def _refuse_inapplicable(
    formats: dict[Path, Format], roles: Roles, dialect: Dialect, labels_file: str | Path | None
) -> None:
    """Every file must take the roles. An option such as --sheet need suit only one of them."""
    every = list(formats.values())
    if labels_file is not None:
        every.append(format_of(Path(labels_file).expanduser(), dialect.encoding))
    stated = vars(dialect) | {"label_map": dict(dialect.label_map) or None, "tidying": None}
    unused = {name: one for name, one in stated.items() if not any(f.takes(name) for f in every)}
    for path, known in formats.items():
        known.refuse_inapplicable(path, **vars(roles), **unused, labels_file=labels_file)


def _stacked(
    parts: Sequence[Dataset], paths: Sequence[Path], lead: Schema, unknown_if_absent: bool | None
) -> Dataset:
    """Stack data sets that have the features of `lead`, and may each know other labels."""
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
    blocks, is_absent = [], []
    for part, own, path in zip(parts, schemas, paths, strict=True):
        stated = without_classes(part.Y, len(own.targets))
        Y = laid_out(stated, own.binary_labels, names, None, path)
        absent = ~np.isin(names, own.binary_labels)
        if own.tags_column:
            Y[np.isnan(stated).all(axis=1)] = np.nan
        if unknown_if_absent or own.has_open_tags:
            Y[:, absent] = np.nan
        is_absent.append(absent & (part.review_weights is None))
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
    if unknown_if_absent is None:
        check_absent_labels(np.array(is_absent), blocks, schema, paths)
    notes = {name: note for part in parts for name, note in part.notes.items()}
    if schema.kinds:
        schema = replace(schema, units=units, fraction_limits=fraction_limits(X, units))
        # Counts of one file's cells would be wrong for all of them.
        timed = schema.time_column
        notes = {n: note if n == timed else note.partition(" (")[0] for n, note in notes.items()}
        notes |= feature_notes(X, schema)
    groups = [part.groups for part in parts if part.groups is not None]
    if len({own.dtype for own in groups}) > 1:  # ARFF's number 7 is a table's group "7".
        groups = [np.array(list(map(category_name, own)), object) for own in groups]
    Y = with_classes(classes, np.vstack(blocks))
    times, weights = stacked_times_and_weights(parts)
    is_log = [part.review_weights is not None for part in parts]
    return described_dataset(
        schema,
        X,
        Y,
        groups=np.concatenate(groups) if groups else None,
        notes=notes,
        times=times,
        review_weights=weights,
        _signs=max(part._signs for part in parts),
        _is_logged=np.repeat(is_log, [len(part.Y) for part in parts]),
    )


def stacked_times_and_weights(
    parts: Sequence[Dataset],
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Times need every part to have them. Beside a review log, another file's rows weigh 1."""
    times = [part.times for part in parts if part.times is not None]
    is_dated = len(times) == len(parts) and len({own.dtype for own in times}) == 1
    all_times = np.concatenate(times) if is_dated else None
    if all(part.review_weights is None for part in parts):
        return all_times, None
    weights = [np.ones(len(p.Y)) if p.review_weights is None else p.review_weights for p in parts]
    return all_times, np.concatenate(weights)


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
