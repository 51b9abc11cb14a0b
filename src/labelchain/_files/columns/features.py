"""A table's feature columns as a DataFrame: numbers, categories, text and vectors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._files.cells import END_OF_WORDS
from labelchain._files.columns.numbers import NumberReader
from labelchain._files.columns.pictures import read_pictures
from labelchain._files.rows import Rows, category_name, distinct, is_string, matches
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import shown

# The keys in `DataFrame.attrs` of the columns read as text and as pictures, which no dtype shows.
TEXT_COLUMNS, PICTURE_COLUMNS = "labelchain_text_columns", "labelchain_picture_columns"
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf|null|none)|\.\.\."
_VECTOR = rf"[\[({{]\s*(?:{_NUMBER})(?:[\s,]+(?:{_NUMBER}))*[\s,]*[\])}}]"
_WORD = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WORDS = rf"\[\s*(?:(?:{_WORD})[\s,]*)+\]"
_EMPTY = r"\[\s*\]"
_SAMPLE = 200


def feature_frame(
    rows: Rows,
    kinds: dict[str, str],
    numbers: NumberReader,
    names: list[str] | None = None,
    lengths: dict[str, int] | None = None,
    folder: Path | None = None,
) -> pd.DataFrame:
    """Read the columns of `kinds`, and call them `names`.

    A vector whose length is in `lengths` is spread over that many columns. Any other stays whole.
    The names of pictures count from `folder`.
    """
    # scikit-learn refuses names of mixed types, as a repeated header's are.
    name_of = dict(zip(kinds, map(str, names or kinds), strict=True))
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
            elements = [f"{name}[{at}]" for at in range(length)]
            parts.append(pd.DataFrame(read_vectors(rows, column, length), columns=elements))
            order += elements
            continue
        order.append(name)
        if kind == "vector":
            others[name] = list(read_vectors(rows, column))
        elif kind == "categorical":
            others[name] = categories(rows, column)
        elif kind == "pictures":
            others[name] = pd.Series(read_pictures(rows, column, folder), dtype=object)
        elif kind == "text":
            others[name] = pd.array(_words_as_text(rows, column), pd.StringDtype("pyarrow"))
    frame = pd.concat([*parts, pd.DataFrame(others, frame.index)], axis=1)
    if frame.columns.has_duplicates:
        twice = shown(frame.columns[frame.columns.duplicated()][0])
        raise InputError(
            f"{rows.path}: column {twice} has the name of a vector's element. Rename it."
        )
    frame = frame[order]
    frame.attrs[TEXT_COLUMNS] = [name_of[c] for c, kind in kinds.items() if kind == "text"]
    if pictures := [name_of[c] for c, kind in kinds.items() if kind == "pictures"]:
        frame.attrs[PICTURE_COLUMNS] = pictures
    return frame


def categories(rows: Rows, name: str) -> pd.Categorical:
    values, codes = distinct(rows.strings(name))
    names = list(map(category_name, values))
    known = pd.Index(sorted(set(names)), dtype=object)
    return pd.Categorical.from_codes(np.append(known.get_indexer(names), -1)[codes], known)


def is_list(column: pa.Array) -> bool:
    kinds = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(is_kind(column.type) for is_kind in kinds)


def list_kind(column: pa.Array) -> str | None:
    """Return "vector", "text" or "empty" for a column of lists, typed or printed; else None."""
    if is_list(column):
        items = column.flatten()
        if not len(items):
            return "empty"
        if is_string(items) or pa.types.is_string_view(items.type):
            return "text"
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
        return "vector" if any(is_kind(items.type) for is_kind in kinds) else None
    if not is_string(column):
        return None
    cells = column.drop_null()
    if not len(cells) or not matches(cells[:_SAMPLE], r"(?s:\s*[\[({].*)").mean() > 0.5:
        return None
    cells = pc.utf8_trim_whitespace(cells)
    sample = cells.filter(~matches(cells, _EMPTY))[:_SAMPLE]
    if not len(sample):
        return "empty"
    if matches(sample, _WORDS).all():
        return "text"
    if matches(sample, _VECTOR).mean() <= 0.5:
        return None
    lengths = pc.list_value_length(_split(sample.filter(matches(sample, _VECTOR)))).to_numpy()
    # Whole numbers in lists of several lengths are codes, such as token ids. (5) is a number.
    is_regular = np.ptp(lengths) == 0 or matches(sample, r"(?s:.*\..*)").any()
    return "vector" if is_regular and lengths.max() > 1 else None


def _words_as_text(rows: Rows, name: str) -> pa.Array:
    """A column of text, in which a list of words is joined by spaces."""
    column = rows[name]
    if is_list(column) and list_kind(column) in ("text", "empty"):
        lists = column.to_pylist()
    elif is_string(column) and pc.any(pc.ends_with(column, END_OF_WORDS)).as_py():
        pairs = zip(column.to_pylist(), rows.strings(name).to_pylist(), strict=True)
        lists = [
            json.loads(raw[:-1]) if (raw or "").endswith(END_OF_WORDS) else [text]
            for raw, text in pairs
        ]
    else:
        return rows.strings(name)
    texts = [" ".join(filter(None, words or ())) or None for words in lists]
    return pa.array(texts, pa.large_string())


def read_vectors(rows: Rows, name: str, length: int | None = None) -> np.ndarray:
    """The column as a matrix, with a row of NaN for an empty cell."""
    lists = rows[name] if is_list(rows[name]) else _parsed(rows, name)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    filled = lengths > 0
    length = length or int(lengths[filled.argmax()])
    if (too_long := lengths > limits.MAX_VECTOR_LENGTH).any():
        raise rows.cell_error(
            name, too_long, f"is past the limit of {limits.MAX_VECTOR_LENGTH:,} numbers."
        )
    if len(rows) * length > limits.MAX_LABEL_CELLS:
        raise InputError(
            f"{rows.path}: column {shown(name)} has {len(rows):,} vectors of {length:,} numbers; "
            f"the limit is {limits.MAX_LABEL_CELLS:,} in all."
        )
    if (odd := filled & (lengths != length)).any():
        cause = f"has {lengths[odd.argmax()]:,} numbers, where other vectors have {length:,}."
        raise rows.cell_error(name, odd, f"{cause} Correct it, or use --text or --ignore.")
    try:
        numbers = lists.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise rows.cell_error(name, filled, "is not a list of numbers.") from None
    matrix = np.full((len(rows), length), np.nan)
    matrix[filled] = numbers.reshape(filled.sum(), length)
    if (infinite := np.isinf(matrix).any(axis=1)).any():
        raise rows.cell_error(name, infinite, "has a number that is not finite.")
    return matrix


def _parsed(rows: Rows, name: str) -> pa.Array:
    cells = rows.strings(name)
    present = ~matches(cells.fill_null(""), f"|{_EMPTY}|nan|null|none|n/?a|\\?")
    if (wrong := present & ~matches(cells, _VECTOR)).any():
        raise rows.cell_error(name, wrong, "is not a list of numbers such as [0.5, 2].")
    if (cut := pc.match_substring(cells, "...").fill_null(False).to_numpy(False)).any():
        raise rows.cell_error(
            name, cut, "was shortened when it was printed. Save it with tolist()."
        )
    cells = pc.replace_substring_regex(pc.if_else(present, cells, None), "(?i)null|none", "nan")
    return _split(cells)


def _split(cells: pa.Array) -> pa.Array:
    return pc.ascii_split_whitespace(
        pc.utf8_trim(pc.replace_substring(cells, ",", " "), "[](){} \t\r\n")
    )
