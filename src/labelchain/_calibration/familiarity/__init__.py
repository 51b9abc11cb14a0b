"""Telling which new rows are familiar, that is, like the training rows. No other row is accepted.

There is a test for each kind of cell, and one for blanks. Each training row is put to a test as if
it were new, and the test is made just so strict that few of them fail. So the share of ordinary
rows that will be flagged is known.
"""

import numpy as np

from labelchain._calibration.cells import Cells
from labelchain._calibration.familiarity.categories import (
    KnownBlanks,
    KnownCategories,
    telling_columns,
)
from labelchain._calibration.familiarity.numbers import KnownNumbers, KnownVectors, NotProbabilities
from labelchain._calibration.familiarity.pictures import KnownPictures
from labelchain._calibration.familiarity.text import KnownScripts, KnownText
from labelchain._calibration.familiarity.trial import Trial
from labelchain._labels.training_data import N_FOLDS

# The share of ordinary rows that all the tests together may flag as unfamiliar.
FLAGGED = 0.02
# The part of that which is kept for the tests that measure how strange a row is.
_KEPT_FOR_MEASURES = 0.005

Test = (
    KnownBlanks
    | KnownCategories
    | KnownScripts
    | KnownVectors
    | KnownText
    | KnownNumbers
    | KnownPictures
    | NotProbabilities
)


def fit_tests(
    cells: Cells, units: np.ndarray, Y: np.ndarray, picture_model: object = None
) -> tuple[list[Test], np.ndarray]:
    """Return the tests that suit these columns, and which rows would pass them all if new."""
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % N_FOLDS
    trial = Trial(cells, units, fold, telling_columns(cells, Y), picture_model)
    tests: list[Test] = []
    familiar, has_text = np.ones(len(units), bool), bool(cells.text_columns)
    # These flag what training never had, and so seldom use up their share.
    kinds: list[type[KnownBlanks | KnownCategories | KnownScripts]] = [KnownBlanks, KnownCategories]
    for kind in [*kinds, KnownScripts] if has_text else kinds:
        left = FLAGGED - _KEPT_FOR_MEASURES - np.mean(~familiar)
        test, passes = kind.fit(trial, max(left, 0))
        if test is not None:
            tests.append(test)
            familiar &= passes
    suits: dict[type[KnownText | KnownNumbers | KnownVectors | KnownPictures], object] = {
        KnownText: has_text,
        KnownNumbers: cells.numbers.shape[1],
        KnownVectors: cells.vectors,
        KnownPictures: cells.pictures,
    }
    measures = [measure for measure, is_needed in suits.items() if is_needed]
    left = FLAGGED - np.mean(~familiar)
    for measure in measures:
        fitted, passes = measure.fit(trial, left / len(measures))
        tests.append(fitted)
        familiar &= passes
    if cells.are_scores and (cells.numbers.min() < 0 or cells.numbers.max() > 1):
        passes = NotProbabilities().passes(cells)
        if np.mean(~(familiar & passes)) <= FLAGGED:
            return [*tests, NotProbabilities()], familiar & passes
    return tests, familiar
