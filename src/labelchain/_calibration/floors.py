"""Floors on single labels' recall and precision, and the thresholds that keep them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from labelchain._calibration.thresholds import RISK, precision_threshold, recall_threshold
from labelchain._labels.values import UNKNOWN, ByLabel, by_column, checked_numbers
from labelchain._search.constraints import AllowedSets, Constraints
from labelchain._search.kernels.steps import FREE
from labelchain._util.errors import InputError, UnsupportedFloor
from labelchain._util.messages import listed
from labelchain._util.stored import damaged, stored_as

# Floors on single labels' recall and precision: as the user states them, and as certified.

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


# Certifying the thresholds that keep floors, or saying what could be had in their place.


class Trial(NamedTuple):
    """A model's marginals, and the `labels` that it gives without floors, beside the truth.

    `counted` picks the independent rows from a mask.
    """

    marginals: np.ndarray
    labels: np.ndarray
    Y: np.ndarray
    counted: Callable[[np.ndarray], np.ndarray]


def floored_columns(floors: Floors, names: list[str]) -> np.ndarray:
    return np.flatnonzero(floors_by_column(floors, names).any(axis=1))


def refuse_conflict(floors: Floors, names: list[str], allowed_sets: AllowedSets) -> None:
    columns = floored_columns(floors, names)
    if (values := ruled_out(allowed_sets, columns)) is None:
        return
    called = " and ".join(
        f"{names[at]!r} {'on' if on else 'off'}" for at, on in zip(columns, values, strict=True)
    )
    kept: list[int] = []
    for column in columns.tolist():
        kept += [column] if ruled_out(allowed_sets, np.array([*kept, column])) is None else []
    others = f" other than on {listed(names[column] for column in kept)}" if kept else ""
    raise InputError(
        f"The floors conflict with the constraints or the hierarchy: they may call for {called}, "
        f"and no allowed set has that. Drop that rule, or the floors{others}."
    )


def certified_thresholds(
    floors: Floors, names: list[str], trials: Sequence[Trial]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the marginal from which each label is on, and that below which it is off.

    They must pass all the `trials`.
    """
    on_from, off_below = np.full(len(names), np.inf), np.zeros(len(names))
    stated = floors_by_column(floors, names)
    for column in floored_columns(floors, names):
        label = _Label(names[column], column, trials)
        on_from[column], off_below[column] = label.thresholds(*stated[column])
    return on_from, off_below


class _Label:
    def __init__(self, name: str, column: int, trials: Sequence[Trial]) -> None:
        self._name, self._positives, self._known = name, [], []
        for marginals, labels, Y, counted in trials:
            proba, truth = marginals[:, column], Y[:, column]
            self._positives.append(proba[counted(truth == 1)])
            rows = counted(truth != UNKNOWN)
            self._known.append((proba[rows], truth[rows] == 1, labels[rows, column] == 1))

    def thresholds(self, recall: float, precision: float) -> tuple[float, float]:
        """A floor of 0 is none."""
        on_from = self._for_recall(recall) if recall else math.inf
        # A recall that cannot be shown turns nothing on, and is refused below.
        forced_from = on_from if on_from >= 0 else math.inf
        off_below = self._for_precision(precision, forced_from) if precision else 0.0
        if off_below == math.inf:
            most = _most(
                precision, lambda lower: self._for_precision(lower, forced_from) < math.inf
            )
            raise self._refusal("precision", f"{precision:g}", most)
        if on_from < off_below:
            most = _most(recall, lambda lower: self._for_recall(lower) >= off_below)
            needed = math.ceil(math.log(RISK) / math.log(recall))
            beside = f" at a precision of {precision:g}" * bool(precision)
            more = f" That takes {needed:,} such rows." * (on_from < 0)
            raise self._refusal("recall", f"{recall:g}{beside}", most, more)
        return on_from, off_below

    def _for_recall(self, recall: float) -> float:
        return min(recall_threshold(proba, recall) for proba in self._positives)

    def _for_precision(self, precision: float, on_from: float) -> float:
        """The threshold must pass on all rows above it, since the loss may change later.

        It must also pass on those of them that get the label now.
        """
        lowest = 0.0
        for proba, is_true, is_chosen in self._known:
            of_all = precision_threshold(proba, is_true, precision)
            gets_it = is_chosen | (proba >= on_from)
            lowest = max(lowest, of_all)
            if (gets_it & (proba >= of_all)).any():
                of_own = precision_threshold(proba[gets_it], is_true[gets_it], precision)
                # If even the least sure of them passes, they call for no higher threshold.
                if of_own > proba[gets_it].min():
                    lowest = max(lowest, of_own)
        return lowest

    def _refusal(self, figure: str, floor: str, most: float, more: str = "") -> InputError:
        return UnsupportedFloor(
            f"{len(self._positives[0]):,} independent held-out rows have {self._name!r}, and they "
            f"cannot show a {figure} of {floor} with {1 - RISK:.0%} confidence.{more} "
            + (f"They can support a {figure} of {most:g}." if most else "They can support none.")
        )


def _most(below: float, is_supported: Callable[[float], bool]) -> float:
    """Return the highest whole percent under `below` that is supported, or 0."""
    shares = (percent / 100 for percent in range(math.ceil(100 * below) - 1, 0, -1))
    return next(filter(is_supported, shares), 0)
