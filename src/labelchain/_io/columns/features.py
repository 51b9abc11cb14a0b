"""A table's feature columns as a DataFrame whose dtypes give their kinds."""

import re
from typing import Any

import numpy as np
import pandas as pd

from labelchain._io.columns.numbers import NumberReader
from labelchain._io.rows import Rows, distinct, tidy

_WHOLE = re.compile(r"(-?\d+)\.0+")


def category_name(value: object) -> str:
    """One spelling of a category, whether a format holds it as 3, 3.0, True or TRUE."""
    text = tidy(str(value))
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def categories(rows: Rows, name: str) -> pd.Categorical:
    values, codes = distinct(rows.strings(name))
    names = list(map(category_name, values))
    known = pd.Index(sorted(set(names)), dtype=object)
    return pd.Categorical.from_codes(np.append(known.get_indexer(names), -1)[codes], known)


def feature_frame(rows: Rows, kinds: dict[str, str], numbers: NumberReader) -> pd.DataFrame:
    numeric = [name for name, kind in kinds.items() if kind == "numeric"]
    frame = pd.DataFrame(numbers.read(rows, numeric), columns=numeric, copy=False)
    if len(numeric) == len(kinds):
        return frame
    others: dict[str, Any] = {
        name: categories(rows, name)
        if kind == "categorical"
        else pd.array(rows.strings(name), pd.StringDtype("pyarrow"))
        for name, kind in kinds.items()
        if kind != "numeric"
    }
    return pd.concat([frame, pd.DataFrame(others)], axis=1)[list(kinds)]
