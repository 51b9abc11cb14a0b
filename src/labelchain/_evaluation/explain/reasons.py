"""The words and columns that raise and lower each predicted label of one row.

They are measured on the label's marginal, by asking the model about altered rows. A link's own
weights would mislead: they leave out whatever acts through the earlier labels.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._features.text import IDEOGRAPHS, SIGNS, UNSPACED
from labelchain._files.dataset import Schema
from labelchain._labels.values import UNKNOWN
from labelchain._model.adapters import Transform
from labelchain._model.query import Query
from labelchain._model.records import InputColumns
from labelchain._util.arrays import Table, is_sparse, take_rows

# The usual value of each column: in order, or by name.
TypicalRow = np.ndarray | dict[str, Any]

# Chinese and Japanese go by characters, and other scripts without spaces by four at a time.
# Accents and Indic vowel signs stay with their words.
_WORD = re.compile(
    rf"[{IDEOGRAPHS}]|[{UNSPACED}]{{1,4}}|[a-zA-Z]{SIGNS}"
    rf"|(?:[^\W{IDEOGRAPHS}{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+"
)
_MOST_ALTERATIONS, _ROWS_AT_ONCE = 2000, 250
# Less would show as nothing, and is within the error of a sampled marginal.
_SMALLEST_EFFECT = 0.002


class Reason(NamedTuple):
    """`effect` is the label's marginal, less what it would be without this word or value."""

    column: str
    value: Any
    effect: float
    is_word: bool


class Subject(NamedTuple):
    """One row as the user has it, what a Pipeline's steps do to it, and the labels to explain."""

    X: Table
    transform: Transform | None = None
    labels: Sequence[int] = ()


def reasons(query: Query, subject: Subject, predicted: tuple[str, ...]) -> dict[str, list[Reason]]:
    """Return the reasons of some labels, by default the predicted or else the likeliest one."""
    fitted, given, (X, transform, labels) = query.fitted, query.given, subject
    schema, typical = InputColumns(fitted, fitted.reader).schema, fitted.findings.typical_row
    if transform is not None:
        # What the chain knows is of the steps' output.
        schema = typical = None
    kinds = {}
    if schema and schema.feature_names and schema.kinds:
        kinds = dict(zip(schema.feature_names, schema.kinds, strict=False))
    changes = list(islice(alterations(X, typical, kinds), _MOST_ALTERATIONS + 1))
    if len(changes) > _MOST_ALTERATIONS:
        changes.pop()
        warnings.warn(f"Only the first {len(changes):,} words and columns are tried.", stacklevel=1)
    marginals = query.marginals()[0]
    effects = np.empty((len(changes), len(marginals)))
    for start in range(0, len(changes), _ROWS_AT_ONCE):
        rows = _altered(X, changes[start : start + _ROWS_AT_ONCE])
        known = None if given is None else given.repeat(rows.shape[0], axis=0)
        rows = rows if transform is None else transform(rows)
        without = Query.of(fitted, query.settings, rows).knowing(known).marginals()
        effects[start : start + _ROWS_AT_ONCE] = marginals - without
    if isinstance(X, pd.DataFrame):
        columns = [str(X.columns[change.place]) for change in changes]
    else:
        columns = ["text" if X.ndim == 1 else feature_name(schema, c.place) for c in changes]
    explained = _worth_explaining(query, marginals, np.isin(fitted.label_names, predicted))
    return {
        fitted.label_names[label]: [
            Reason(columns[at], changes[at].value, float(effects[at, label]), changes[at].is_word)
            for at in np.argsort(-effects[:, label], kind="stable")
            if abs(effects[at, label]) >= _SMALLEST_EFFECT
        ]
        for label in labels or explained
    }


def feature_name(schema: Schema | None, place: int) -> str:
    """Name a column of a matrix. LIBSVM files go by number, from 0 or from 1."""
    if schema and schema.feature_names:
        return schema.feature_names[place]
    return f"x{place + ((schema and schema.first_index) or 0)}"


def _worth_explaining(query: Query, marginals: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    is_open = np.ones(len(marginals), bool) if query.given is None else query.given[0] == UNKNOWN
    ranked = np.flatnonzero(is_open)[np.argsort(-marginals[is_open], kind="stable")]
    return ranked[predicted[ranked]] if predicted[ranked].any() else ranked[:1]


class Alteration(NamedTuple):
    """Put `cell` in the column at `place`. `value` is the word taken out, or the cell replaced."""

    place: int
    cell: Any
    value: Any
    is_word: bool = False


def alterations(
    X: Table, typical: TypicalRow | None, kinds: dict[str, str]
) -> Iterator[Alteration]:
    """List the changes to the one row of X. With no `typical` row, cells become empty or 0."""
    if isinstance(X, pd.DataFrame):
        yield from _of_table(X, typical, kinds)
    elif X.ndim == 1:
        if isinstance(text := next(iter(X)), str):
            yield from _without_words(0, text)
    else:
        row = X[0] if isinstance(X, np.ndarray) else X.toarray()[0]
        usual = np.zeros(len(row)) if typical is None else _in_order(typical)
        if sparse.issparse(X) or row.dtype.kind in "biuf":
            for place in np.flatnonzero((row != usual) & ~(np.isnan(row) & pd.isna(usual))):
                yield Alteration(int(place), usual[place], row[place].item())


def _altered(X: Table, changes: Sequence[Alteration]) -> Table:
    """Return a copy of X's one row for each change."""
    copies = take_rows(X, np.zeros(len(changes), np.intp))
    if isinstance(copies, pd.DataFrame) and isinstance(X, pd.DataFrame):
        for place in {change.place for change in changes}:
            cells = [c.cell if c.place == place else X.iat[0, place] for c in changes]
            copies.isetitem(place, _column_like(X.iloc[:, place], cells))
        return copies
    if X.ndim == 1:
        texts = [change.cell for change in changes]
        return (
            pd.Series(texts, name=X.name) if isinstance(X, pd.Series) else np.array(texts, object)
        )
    rows = copies.astype(np.float64).tolil() if is_sparse(copies) else copies.astype(np.float64)
    rows[np.arange(len(changes)), [c.place for c in changes]] = [c.cell for c in changes]
    return rows.tocsr() if is_sparse(rows) else rows


def _in_order(typical: TypicalRow) -> np.ndarray:
    return np.array(list(typical.values())) if isinstance(typical, dict) else typical


def _of_table(
    X: pd.DataFrame, typical: TypicalRow | None, kinds: dict[str, str]
) -> Iterator[Alteration]:
    names = list(map(str, X.columns))
    if isinstance(typical, np.ndarray):
        typical = dict(zip(names, typical, strict=False))
    for place, (name, cell) in enumerate(zip(names, X.astype(object).iloc[0], strict=True)):
        is_category = isinstance(X.dtypes.iloc[place], pd.CategoricalDtype)
        is_phrase = isinstance(cell, str) and not is_category and len(_WORD.findall(cell)) > 1
        if kinds.get(name) == "text" if kinds else is_phrase:
            if isinstance(cell, str):
                yield from _without_words(place, cell)
        elif pd.api.types.is_scalar(cell) and not pd.isna(cell):
            usual = (typical or {}).get(name)
            if pd.isna(usual):
                # Only a table's own features are sure to take an empty cell.
                usual = None if kinds else 0 if isinstance(cell, int | float) else cell
            if usual != cell:
                yield Alteration(place, usual, cell)


def _without_words(place: int, text: str) -> Iterator[Alteration]:
    """A word goes from everywhere in the text, in any letter case."""
    for word in words_of(text):
        yield Alteration(place, without_word(word, text), word, is_word=True)


def words_of(text: str) -> list[str]:
    return list(dict.fromkeys(map(str.lower, _WORD.findall(text))))


def without_word(word: str, text: str) -> str:
    return _WORD.sub(lambda found: "" if found[0].lower() == word else found[0], text)


def _column_like(column: pd.Series, cells: list[Any]) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Series(cells, dtype=object).astype("category")
    is_number = pd.api.types.is_numeric_dtype(column.dtype)
    return pd.Series(cells, dtype=np.float64 if is_number else column.dtype)
