"""The tests for categories and for blanks, which flag what training never had."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from labelchain._calibration.cells import Cells
from labelchain._calibration.evidence import chance_of_independence
from labelchain._calibration.familiarity.trial import Trial
from labelchain._features.table import OneHot
from labelchain._util.arrays import is_sparse
from labelchain._util.stored import damaged, stored_as

# A column counts as never blank if at most this share of the training rows leave it so.
_SELDOM_BLANK = 0.002
# A column of categories matters if chance alone would seldom tie it so closely to some label.
_MATTERS_BELOW = 0.05


@stored_as("known_blanks")
@dataclass(frozen=True, eq=False)
class KnownBlanks:
    """The test for blanks. A row fails if it leaves blank a column that training had `filled`."""

    filled: np.ndarray

    def __post_init__(self) -> None:
        if self.filled.dtype != bool or self.filled.ndim != 1:
            raise damaged("filled")

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownBlanks | None", np.ndarray]:
        """Return a test that flags up to this `share` of rows, and which pass it as new rows."""
        blanks, most = _blanks(trial.cells), int(_SELDOM_BLANK * (trial.units.max() + 1))
        filled = np.ones(blanks.shape[1], bool)
        filled[: len(trial.cells.others)] = False
        filled[trial.telling] = True
        rows, columns = np.divmod(np.flatnonzero(blanks & filled), len(filled))
        n_blank, passes = trial.n_units_with(rows, columns), np.ones(len(blanks), bool)
        filled[columns[n_blank > most]] = False
        passes[rows[n_blank - 1 <= most]] = False
        return cls(filled) if filled.any() and np.mean(~passes) <= share else None, passes

    def passes(self, cells: Cells) -> np.ndarray:
        blanks = _blanks(cells)
        # The same numbers may come in a sparse matrix, which has no columns of blanks.
        width = min(blanks.shape[1], len(self.filled))
        return ~(blanks[:, :width] & self.filled[:width]).any(axis=1)


def _blanks(cells: Cells) -> np.ndarray:
    """Mark the blank cells of the categories, texts, vectors, pictures and last the numbers."""
    columns = [np.array([not n.strip() for n in names])[at] for names, at in cells.categories]
    columns += [np.array([not text.strip() for text in texts]) for texts in cells.text_columns]
    columns += [np.isnan(vectors).all(axis=1) for vectors in cells.vectors]
    columns += [np.isnan(prints["contrast"]) for prints in cells.fingerprints]
    numbers = np.empty((len(cells), 0)) if is_sparse(cells.numbers) else cells.numbers
    if not columns:
        return np.isnan(numbers)
    return np.concatenate([np.array(columns).T, np.isnan(numbers)], axis=1)


@stored_as("known_categories")
@dataclass(frozen=True, eq=False)
class KnownCategories:
    """The test for categories. A row fails if one of these `columns` has a value not in `known`.

    A column is left out if new values are ordinary there, as they are among customers' names.
    """

    columns: list[int]
    known: list[OneHot]

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownCategories | None", np.ndarray]:
        rows, are_new, known = np.arange(len(trial.units)), {}, {}
        for column in trial.telling:
            names, places = trial.cells.categories[column]
            known[column] = OneHot.of(names)
            values = known[column].places(names)[places]
            are_new[column] = (values >= 0) & (trial.n_units_with(rows, values + 1) == 1)
        columns, is_new = [], np.zeros(len(rows), bool)
        for column in sorted(are_new, key=lambda column: are_new[column].sum()):
            if np.mean(is_new | are_new[column]) <= share:
                columns.append(column)
                is_new |= are_new[column]
        return cls(columns, [known[column] for column in columns]) if columns else None, ~is_new

    def passes(self, cells: Cells) -> np.ndarray:
        passes = np.ones(len(cells), bool)
        for column, known in zip(self.columns, self.known, strict=True):
            if not 0 <= column < len(cells.others):
                raise damaged("columns")
            names, places = cells.categories[column]
            passes &= np.array([not known.is_unseen(name) for name in names])[places]
        return passes


def telling_columns(cells: Cells, Y: np.ndarray) -> list[int]:
    """Find the columns of categories that matter. A model cannot have learned from the others."""
    if not cells.others:
        return []
    is_on = sparse.csr_array(Y == 1, dtype=np.float64)
    # Dates and times are no categories: every new row has a new one.
    return [
        column
        for column, (own, found) in enumerate(zip(cells.others, cells.categories, strict=True))
        if np.asarray(own[:0]).dtype.kind not in "mM"
        and chance_of_independence(found.places, is_on) < _MATTERS_BELOW
    ]
