"""A table's feature columns as a DataFrame."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.messages import shown
from labelchain._io.columns.numbers import NumberReader
from labelchain._io.columns.vectors import element_names, read_vectors, words_as_text
from labelchain._io.rows import Rows, distinct, tidy

# The key in `DataFrame.attrs` of the columns read as text, which no dtype tells from categories.
TEXT_COLUMNS = "labelchain_text_columns"
_WHOLE = re.compile(r"(-?\d+)\.0+")
_EXPONENT = re.compile(r"-?\d(?:\.\d+)?e\+(?:1\d|20)")


def category_name(value: object) -> str:
    """One spelling of a category, whether a format holds it as 3, 3.0, 3e+10, True or TRUE."""
    text = tidy(str(value))
    if _EXPONENT.fullmatch(text):
        return format(Decimal(text), "f")
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def categories(rows: Rows, name: str) -> pd.Categorical:
    values, codes = distinct(rows.strings(name))
    names = list(map(category_name, values))
    known = pd.Index(sorted(set(names)), dtype=object)
    return pd.Categorical.from_codes(np.append(known.get_indexer(names), -1)[codes], known)


def feature_frame(
    rows: Rows,
    kinds: dict[str, str],
    numbers: NumberReader,
    names: list[str] | None = None,
    lengths: dict[str, int] | None = None,
) -> pd.DataFrame:
    """Read the columns of `kinds`, and call them `names`.

    A vector whose length is in `lengths` is spread over that many columns. Any other stays whole.
    """
    name_of = dict(zip(kinds, names or kinds, strict=True))
    numeric = [column for column, kind in kinds.items() if kind == "numeric"]
    frame = pd.DataFrame(
        numbers.read(rows, numeric), columns=[name_of[c] for c in numeric], copy=False
    )
    if len(numeric) == len(kinds):
        return frame
    parts, order = [frame], []
    others: dict[str, Any] = {}
    for column, kind in kinds.items():
        name = name_of[column]
        if kind == "vector" and (length := (lengths or {}).get(name)):
            elements = element_names(name, length)
            parts.append(pd.DataFrame(read_vectors(rows, column, length), columns=elements))
            order += elements
            continue
        order.append(name)
        if kind == "vector":
            others[name] = list(read_vectors(rows, column))
        elif kind == "categorical":
            others[name] = categories(rows, column)
        elif kind == "text":
            others[name] = pd.array(words_as_text(rows, column), pd.StringDtype("pyarrow"))
    frame = pd.concat([*parts, pd.DataFrame(others, frame.index)], axis=1)
    if frame.columns.has_duplicates:
        twice = shown(frame.columns[frame.columns.duplicated()][0])
        raise InputError(
            f"{rows.path}: column {twice} has the name of a vector's element. Rename it."
        )
    frame = frame[order]
    frame.attrs[TEXT_COLUMNS] = [name_of[c] for c, kind in kinds.items() if kind == "text"]
    return frame
