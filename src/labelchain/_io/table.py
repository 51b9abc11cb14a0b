"""From a table's rows to a data set: the role and kind of each column."""

import re
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, shown
from labelchain._io.columns.features import categories, feature_frame
from labelchain._io.columns.kinds import judge
from labelchain._io.columns.labels import label_column, label_columns, read_tags
from labelchain._io.columns.numbers import NumberReader
from labelchain._io.dataset import Dataset, described_dataset
from labelchain._io.label_matrix import whole_if_known
from labelchain._io.options import Dialect, Roles
from labelchain._io.rows import Rows, is_string, matches
from labelchain._io.schema import KINDS, Schema

_TAGS_NAME = re.compile("tag|label|topic|categor|genre|class|keyword", re.IGNORECASE)
_ADVICE = ", or name the column in --categorical, --text or --ignore"


def table_dataset(rows: Rows, roles: Roles, dialect: Dialect) -> Dataset:
    role_of = roles.assign(rows.names, rows.path)
    named = defaultdict(list)
    for name in rows.names:
        named[role_of.get(name)].append(name)
    _check_label_options(rows, named["labels"], named["tags"], dialect)
    notes = dict.fromkeys(named["labels"], "label") | dict.fromkeys(named["group"], "group")
    notes |= dict.fromkeys(named["ignore"], "ignored")

    tags_column = next(iter(named["tags"]), None)
    if tags_column:
        Y, label_names, separator = _from_tags(rows, tags_column, dialect.tag_separator)
        notes[tags_column] = f"tags (split on {separator!r})" if separator else "tags"
    else:
        Y, label_names, separator = label_columns(rows, named["labels"]), named["labels"], None
        check_blank_for_no(rows, Y, label_names)
        for name, unknown in zip(label_names, np.isnan(Y).sum(axis=0), strict=True):
            notes[name] += f" ({unknown:,} unknown)" if unknown else ""

    kinds = {}
    for name in rows.names:
        kind, reason = (role_of[name], "") if name in role_of else judge(rows, name)
        if kind in KINDS:
            kinds[name] = str(kind)
        elif kind is None:
            notes[name] = f"ignored: {reason}"
    if not kinds:
        unused = "".join(f" {shown(name)} is {notes[name]}." for name in named[None][:5])
        advice = " Use --numeric, --categorical or --text to keep a column." if unused else ""
        raise InputError(f"{rows.path} has no feature columns.{unused}{advice}")
    numbers = NumberReader(dialect.decimal, advice=_ADVICE)
    X = feature_frame(rows, kinds, numbers)
    notes |= {name: _describe(X[name], kind) for name, kind in kinds.items()}
    schema = Schema(
        len(kinds),
        label_names,
        list(kinds),
        list(kinds.values()),
        tags_column=tags_column,
        tag_separator=separator,
        decimal=numbers.decimal,
        units=numbers.units,
    )
    groups = _groups(rows, named["group"][0]) if named["group"] else None
    notes = {name: notes[name] for name in rows.names}
    return described_dataset(schema, X, whole_if_known(Y), groups=groups, notes=notes)


def _check_label_options(rows: Rows, labels: list[str], tags: list[str], dialect: Dialect) -> None:
    if labels and tags:
        raise InputError("Give --labels or --tags, not both.")
    if labels and dialect.tag_separator:
        raise InputError("--tag-separator applies only with --tags.")
    if labels or tags:
        return
    likely_labels = [name for name in rows.names if _could_be_label(rows, name)]
    likely_tags = [n for n in rows.names if n not in likely_labels and _could_be_tags(rows, n)]
    hints = [f"Likely --labels: {listed(likely_labels)}."] if likely_labels else []
    hints += [f"Likely --tags: {listed(likely_tags)}."] if likely_tags else []
    raise InputError(
        f"Say where the labels of {rows.path} are: --labels for 0/1 columns, or --tags for one "
        f"column that lists them. {' '.join(hints) or f'Its columns are {listed(rows.names)}.'}"
    )


def _could_be_label(rows: Rows, name: str) -> bool:
    try:
        cells = label_column(rows.part(0, 1000), name)
    except InputError:
        return False
    known = cells[~np.isnan(cells)]
    return len(known) > 0 and bool(np.isin(known, (0, 1)).all())


def _could_be_tags(rows: Rows, name: str) -> bool:
    column = rows[name][:1000]
    if not is_string(column):
        return bool(pa.types.is_nested(column.type))
    return bool(_TAGS_NAME.search(name) or matches(column, r"[^.]{1,40}[;|][^.]*|\[.*\]").any())


def check_blank_for_no(rows: Rows, Y: np.ndarray, names: list[str]) -> None:
    """A sheet with only ticks and blanks means no by a blank, where we would read unknown."""
    has_blank, has_one, has_zero = (cells.any(axis=0) for cells in (np.isnan(Y), Y == 1, Y == 0))
    if has_blank.any() and has_one.any() and not has_zero.any():
        raise rows.error(
            int(np.isnan(Y).any(axis=1).argmax()),
            "a label is empty, which means unknown, and no label in the file is 0. "
            "Write 0 where a label does not apply.",
        )
    if (ticked := has_blank & has_one & ~has_zero).any():
        warnings.warn(
            f"{rows.path} has only ones and blanks for {listed(np.array(names)[ticked])}. "
            "A blank means unknown, so write 0 where a label does not apply.",
            stacklevel=4,
        )


def _from_tags(
    rows: Rows, name: str, separator: str | None
) -> tuple[np.ndarray, list[str], str | None]:
    tags = read_tags(rows, name, separator)
    names = tags.names
    if not names:
        raise InputError(f"{rows.path}: the --tags column {shown(name)} has no tags.")
    spellings = defaultdict(list)
    for tag in names:
        spellings[tag.casefold()].append(tag)
    if alike := [tag for same in spellings.values() if len(same) > 1 for tag in same]:
        message = (
            f"{rows.path}: tags that differ only in case are separate labels: {listed(alike)}."
        )
        warnings.warn(message, stacklevel=4)
    return tags.matrix(rows, names), names, tags.separator


def _groups(rows: Rows, name: str) -> np.ndarray:
    groups = categories(rows, name)
    if (missing := groups.isna()).any():
        raise rows.error(int(missing.argmax()), f"the --group column {shown(name)} is empty.")
    return np.asarray(groups, object)


def _describe(column: pd.Series, kind: str) -> str:
    details = [f"{missing:,} missing"] if (missing := int(column.isna().sum())) else []
    if kind == "categorical":
        count = len(column.cat.categories)
        details.insert(0, f"{count:,} value{'s' * (count != 1)}")
    word = {"numeric": "number", "categorical": "category", "text": "text"}[kind]
    return f"{word} ({', '.join(details)})" if details else word
