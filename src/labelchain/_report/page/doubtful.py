"""The rows whose stated labels the model can least believe."""

import math
from itertools import compress
from numbers import Integral

import numpy as np
import pandas as pd

from labelchain._base.types import Table
from labelchain._evaluation.diagnostics import doubtful_rows
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Evaluation
from labelchain._report.page.markup import Html, Number, Rows, chips, joined, section, table, tag
from labelchain._report.text import shortened

_MOST_ROWS, _MOST_CHIPS = 20, 12
_LONGEST_TEXT, _MOST_CELLS, _LONGEST_CELL = 280, 5, 40


def doubtful_section(evaluation: Evaluation, variant: Variant) -> Html:
    """List likely labelling mistakes, with the model's own answer beside each."""
    predictions, answers = evaluation.predictions, evaluation.predictions.answers[variant]
    places = doubtful_rows(predictions, variant)[:_MOST_ROWS]
    if answers.probabilities is None or not len(places):
        return Html()
    rows: Rows = []
    names, ids = np.array(predictions.label_names, object), evaluation.ids
    for at in places:
        truth, suggested, row = predictions.truth[at], answers.labels[at], predictions.rows[at]
        place = row if evaluation.file_rows is None else evaluation.file_rows[row]
        rows.append(
            [
                Number(place, str(place)),
                "" if ids is None else _id(ids[row], row),
                _excerpt(evaluation.X, row),
                _set(names, truth, suggested, "missed", answers.probabilities.truth_log_proba[at]),
                _set(names, suggested, truth, "added", answers.log_proba[at]),
            ]
        )
    filled = list(map(any, zip(*rows, strict=True)))
    headers = list(compress(["row", "id", "input", "stated", "suggested"], filled))
    return section(
        "Rows to check",
        "These rows' inputs speak most against their stated labels, so labelling mistakes gather "
        "here. Colour marks where the two sets differ. Rows count from 0.",
        table(headers, [list(compress(row, filled)) for row in rows], "stacking"),
    )


def _id(value: object, row: int) -> str:
    """A default index only repeats the row."""
    is_idle = value is None or (isinstance(value, Integral) and value == row)
    return "" if is_idle else tag("bdi", shortened(str(value), _LONGEST_CELL))


def _set(
    names: np.ndarray, own: np.ndarray, other: np.ndarray, style: str, log_proba: float
) -> Html:
    differing = names[(own == 1) & (other == 0)][:_MOST_CHIPS]
    agreeing = names[(own == 1) & (other != 0)][: _MOST_CHIPS - len(differing)]
    n_on = int((own == 1).sum())
    rest = (
        f" and {n_on - _MOST_CHIPS:,} more" if n_on > _MOST_CHIPS else "" if n_on else "no labels"
    )
    chance = math.exp(log_proba)
    note = tag("small", f"probability {chance:{'.2g' if chance >= 1e-4 else '.0e'}}")
    return joined([chips(differing, style), chips(agreeing), rest, note])


def _excerpt(X: Table, row: int) -> Html:
    """Quote a row's longest text, and a few of its other cells. Bare numbers would say little."""
    if not isinstance(X, pd.DataFrame):
        cell = X.iloc[row] if isinstance(X, pd.Series) else X[row] if X.ndim == 1 else None
        return joined([shortened(cell, _LONGEST_TEXT)] if isinstance(cell, str) else [])
    cells = {str(name): cell for name, cell in X.iloc[row].dropna().items()}
    texts = [name for name, cell in cells.items() if isinstance(cell, str)]
    text = cells.pop(max(texts, key=lambda name: len(cells[name]))) if texts else ""
    others = [
        shortened(f"{name}: {f'{cell:g}' if isinstance(cell, float) else cell}", _LONGEST_CELL)
        for name, cell in list(cells.items())[:_MOST_CELLS]
    ]
    return joined([tag("bdi", shortened(text, _LONGEST_TEXT)), tag("small", " · ".join(others))])
