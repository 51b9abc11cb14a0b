"""Floors on single labels' recall and precision: as the user states them, and as certified."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.field_types import check_field_types
from labelchain._base.state import damaged, stored_as
from labelchain._base.types import State
from labelchain._decisions.by_label import ByLabel, by_column, checked_numbers
from labelchain._search.allowed import AllowedSets
from labelchain._search.constraints import Constraints
from labelchain._search.kernels.steps import FREE

# Up to this many labels with floors, every combination of them is tried against the constraints.
_TRIED_IN_FULL = 6


@stored_as("floors")
@dataclass(frozen=True)
class Floors:
    """Figures that single labels reach on new rows, each with 95% confidence.

    A floor only raises its figure. For a recall, the label is turned on where its marginal reaches
    a threshold; for a precision, it is turned off below one. The other labels are then decided
    given it. `fit` certifies the thresholds by cross-fitting, and `calibrate` does it anew on its
    own rows. Both refuse a floor that their rows cannot support.

    Parameters
    ----------
    recall, precision : dict from label names or indices to numbers between 0 and 1, optional

    Examples
    --------
    >>> import labelchain as lc
    >>> data = lc.read_dataset("examples/tickets.csv", tags="tags")
    >>> floors = lc.Floors(recall={data.label_names.index("billing"): 0.8})
    >>> chain = lc.ProbabilisticClassifierChain(transformer=lc.TableFeatures(), floors=floors)
    >>> len(chain.fit(data.X, data.Y).thresholds_)
    1
    """

    recall: ByLabel | None = None
    precision: ByLabel | None = None

    def __post_init__(self) -> None:
        for name, stated in list(vars(self).items()):
            wanted = "between 0 and 1, such as 0.9"
            numbers = checked_numbers(name, stated, lambda share: 0 < share < 1, wanted)
            object.__setattr__(self, name, numbers)


@stored_as("certified_floors")
@dataclass(frozen=True, eq=False)
class CertifiedFloors:
    """Thresholds that keep the `floors`, on marginals under `constraints`.

    A label is on from one threshold and off below another, and between them the loss decides.
    Without a floor, they are infinity and 0. `search_rule` is the one that training chose, or a
    weaker one if that could clash with them.
    """

    floors: Floors
    constraints: Constraints | None
    on_from: np.ndarray
    off_below: np.ndarray
    search_rule: Constraints | None

    def __post_init__(self) -> None:
        low, high = self.off_below, self.on_from
        if low.shape != high.shape or not ((low >= 0) & (low <= np.minimum(high, 1))).all():
            raise damaged("off_below")

    @classmethod
    def from_state(cls, state: State) -> "CertifiedFloors":
        if (both := state.pop("thresholds", None)) is not None:
            # In format 3 one threshold decided, and the calibration is of those answers.
            state["on_from"] = np.where(np.isnan(both), np.inf, both)
            state["off_below"] = np.where(np.isnan(both), 0, both)
        check_field_types(cls, state)
        return cls(**state)

    @property
    def has_floor(self) -> np.ndarray:
        return (self.on_from < np.inf) | (self.off_below > 0)

    def applied(self, marginals: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the `labels` that a loss chose, as the thresholds overrule them."""
        return (marginals >= self.on_from) | ((labels == 1) & (marginals >= self.off_below))


def check_floors(floors: object) -> Floors | None:
    """Refuse anything but Floors or None. Floors that state nothing are None."""
    if not isinstance(floors, Floors | None):
        raise InputError(f"floors must be a Floors object or None, not {floors!r}.")
    return floors if floors and (floors.recall or floors.precision) else None


def floors_by_column(floors: Floors, names: list[str]) -> np.ndarray:
    """Return each label's floors (labels, 2) on recall and on precision, with 0 for none."""
    return np.column_stack([by_column(name, own, names, 0.0) for name, own in vars(floors).items()])


def ruled_out(allowed_sets: AllowedSets, columns: np.ndarray) -> np.ndarray | None:
    """Return values of these labels that no allowed set has, if there are any.

    Thresholds set each label on its own, so they may call for any combination.
    """
    count, state = len(columns), np.full(allowed_sets.n_labels, FREE, np.int8)
    # A rule about a pair of labels, or about their number, shows in one of the extreme cases.
    extremes = np.vstack([np.ones(count), np.zeros(count), np.eye(count)])
    is_full = count <= _TRIED_IN_FULL or allowed_sets.seen is not None
    for values in product((1, 0), repeat=count) if is_full else extremes:
        state[columns] = values
        if allowed_sets.any_member(state) is None:
            return state[columns]
    return None
