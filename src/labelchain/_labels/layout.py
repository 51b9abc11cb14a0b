"""Multi-class targets as 0/1 columns, so that all that works on label sets works on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labelchain._labels.values import UNKNOWN
from labelchain._util.limits import MAX_CLASSES
from labelchain._util.stored import damaged, stored_as

# The code of a target whose columns name no class, or several.
NO_CLASS = -2


@stored_as("layout")
@dataclass(frozen=True, eq=False)
class Layout:
    """Target t has `sizes[t]` classes, numbered by their codes.

    Each class has a slot, which holds its logit, and a column, which is 1 where it is the class.
    The class 0 of a yes/no label has no column, so a label keeps the one column that it has.
    """

    sizes: np.ndarray
    is_label: np.ndarray

    def __post_init__(self) -> None:
        sizes, is_label = np.array(self.sizes, np.int64), np.array(self.is_label, bool)
        if sizes.ndim != 1 or sizes.shape != is_label.shape or not len(sizes):
            raise damaged("layout")
        if sizes.min() < 1 or sizes.max() > MAX_CLASSES or (sizes[is_label] != 2).any():
            raise damaged("layout")
        object.__setattr__(self, "sizes", sizes)
        object.__setattr__(self, "is_label", is_label)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each target's first slot, and then the number of slots."""
        return np.append(0, self.sizes.cumsum())

    @cached_property
    def column_starts(self) -> np.ndarray:
        return np.append(0, (self.sizes - self.is_label).cumsum())

    @cached_property
    def owners(self) -> np.ndarray:
        """Each column's target."""
        return np.arange(len(self)).repeat(self.sizes - self.is_label)

    @cached_property
    def column_slots(self) -> np.ndarray:
        return np.delete(np.arange(self.starts[-1]), self.starts[:-1][self.is_label])

    def slots(self, target: int) -> slice:
        return slice(self.starts[target], self.starts[target + 1])

    def columns(self, target: int) -> slice:
        return slice(self.column_starts[target], self.column_starts[target + 1])

    def column_order(self, targets: np.ndarray) -> np.ndarray:
        """Turn an order of the targets into one of the columns."""
        return np.argsort(np.argsort(targets)[self.owners], kind="stable")

    def target_order(self, columns: np.ndarray) -> np.ndarray:
        owners = self.owners[columns]
        return owners[np.diff(owners, prepend=-1) != 0]

    def reordered(self, columns: np.ndarray) -> "Layout":
        targets = self.target_order(columns)
        return Layout(self.sizes[targets], self.is_label[targets])

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        """Turn codes (..., targets) into columns. NO_CLASS gives 0 in all of a target's."""
        own = codes.take(self.owners, axis=-1)
        sets = (own == self.column_slots - self.starts[self.owners]).view(np.int8)
        sets[own == UNKNOWN] = UNKNOWN
        return sets

    def codes(self, sets: np.ndarray) -> np.ndarray:
        """Turn columns (..., columns) into codes."""
        on, firsts = sets == 1, self.column_starts[:-1]
        classes = (self.column_slots - self.starts[self.owners]).astype(np.int32)
        codes, n_on = (np.add.reduceat(a, firsts, -1, np.int32) for a in (on * classes, on))
        codes[(n_on != 1) & ~self.is_label] = NO_CLASS
        codes[(n_on == 0) & np.logical_or.reduceat(sets == UNKNOWN, firsts, -1)] = UNKNOWN
        return codes

    def by_slot(self, by_column: np.ndarray) -> np.ndarray:
        """Spread probabilities (rows, columns) over the slots."""
        proba = np.empty((len(by_column), self.starts[-1]))
        proba[:, self.column_slots] = by_column
        noes = self.starts[:-1][self.is_label]
        proba[:, noes] = 1 - proba[:, noes + 1]
        return proba

    def allowed(self, states: np.ndarray) -> np.ndarray:
        """Mark the slots (rows, slots) that agree with columns of 0, 1 or UNKNOWN."""
        allowed = np.ones((len(states), self.starts[-1]), bool)
        allowed[:, self.column_slots] = states != 0
        codes = self.codes(states).repeat(self.sizes, axis=1)
        classes = np.arange(self.starts[-1]) - self.starts[:-1].repeat(self.sizes)
        return allowed & ((codes == UNKNOWN) | (codes == classes))
