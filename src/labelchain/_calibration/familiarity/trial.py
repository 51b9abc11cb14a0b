"""Putting the training rows to a test as if they were new."""

from typing import NamedTuple

import numpy as np

from labelchain._calibration.cells import Cells


class Trial(NamedTuple):
    """The training rows, to fit a test to. `units` keep a copy from vouching for a row."""

    cells: Cells
    units: np.ndarray
    # Each row's fold, which its unit shares.
    fold: np.ndarray
    # The columns of `cells.others` that are categories, and that matter to some label.
    telling: list[int]
    # The name of the model that reads the columns of pictures.
    picture_model: object = None

    def n_units_with(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For pairs of a row and a value, count the units that have the pair's value."""
        pairs = np.unique(values * len(self.units) + self.units[rows])
        return np.bincount(pairs // len(self.units))[values]


def limit_of(strangeness: np.ndarray, share: float, least: float) -> float:
    """Return the value that at most `share` of the rows exceed, or `least` if that is higher."""
    if not len(strangeness):
        return least
    place = len(strangeness) - 1 - int(share * len(strangeness))
    return max(float(np.partition(strangeness, place)[place]), least)
