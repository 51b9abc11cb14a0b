"""Floors on single labels' recall and precision, and the thresholds that keep them."""

import math
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from labelchain._calibration.evidence import RISK, Outcomes
from labelchain._calibration.thresholds import Readings, highest_percent, precision_threshold
from labelchain._labels.values import ByLabel, by_column, check_numbers
from labelchain._search.constraints import AllowedSets, Constraints
from labelchain._search.kernels.steps import FREE
from labelchain._util.errors import InputError, UnsupportedFloor
from labelchain._util.messages import listed
from labelchain._util.stored import damaged, stored_as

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
        check_numbers(self, lambda share: 0 < share < 1, "between 0 and 1, such as 0.9")


@stored_as("label_outcomes")
@dataclass(frozen=True, eq=False)
class LabelOutcomes(Outcomes):
    """One label in held-out rows: its marginals, where it is true, and where the loss `chose` it.

    Here a row is complete if it states this label.
    """

    chose: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chose.shape != self.right.shape or self.chose.dtype != bool:
            raise damaged("chose")


# For each label with a floor, in the order of the columns: its samples, as in a `TrackRecord`.
FloorSamples = list[list[LabelOutcomes]]


@stored_as("certified_floors")
@dataclass(frozen=True, eq=False)
class CertifiedFloors:
    """Thresholds that held-out rows have shown to keep the `floors`, under `constraints`.

    A label is on if its marginal reaches `on_from`, and off if that is under `off_below`. In
    between, the loss decides. A label with no floor has infinity and 0. `search_rule` stands in
    for `Findings.search_rule`, which might forbid a set that the thresholds call for.
    """

    floors: Floors
    constraints: Constraints | None
    on_from: np.ndarray
    off_below: np.ndarray
    search_rule: Constraints | None
    samples: FloorSamples = field(default_factory=list)

    def __post_init__(self) -> None:
        low, high = self.off_below, self.on_from
        if low.shape != high.shape or not ((low >= 0) & (low <= np.minimum(high, 1))).all():
            raise damaged("off_below")

    @property
    def has_floor(self) -> np.ndarray:
        return (self.on_from < np.inf) | (self.off_below > 0)

    def applied(self, marginals: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the `labels` that a loss chose, corrected by the thresholds."""
        return (marginals >= self.on_from) | ((labels == 1) & (marginals >= self.off_below))


def check_floors(floors: object) -> Floors | None:
    """Refuse anything but Floors or None. Return None for Floors that are empty."""
    if not isinstance(floors, Floors | None):
        raise InputError(f"floors must be a Floors object or None, not {floors!r}.")
    return floors if floors and (floors.recall or floors.precision) else None


def floors_by_column(floors: Floors, names: list[str]) -> np.ndarray:
    """Return each label's floors (labels, 2) on recall and on precision, with 0 for none."""
    return np.column_stack([by_column(name, own, names, 0.0) for name, own in vars(floors).items()])


def ruled_out(allowed_sets: AllowedSets, columns: np.ndarray) -> np.ndarray | None:
    """Return a combination of 0s and 1s for these labels that no allowed set has, or None.

    Thresholds set each label on its own, so they may call for any combination.
    """
    count, state = len(columns), np.full(allowed_sets.n_labels, FREE, np.int8)
    # With many labels, try only all on, all off, and each on alone. A rule about a pair of labels,
    # or about their number, forbids one of those if it forbids any combination.
    extremes = np.vstack([np.ones(count), np.zeros(count), np.eye(count)])
    is_full = count <= _TRIED_IN_FULL or allowed_sets.seen is not None
    for values in product((1, 0), repeat=count) if is_full else extremes:
        state[columns] = values
        if allowed_sets.any_member(state) is None:
            return state[columns]
    return None


def floored_columns(floors: Floors, names: list[str]) -> np.ndarray:
    return np.flatnonzero(floors_by_column(floors, names).any(axis=1))


def called_for(names: list[str], values: np.ndarray) -> str:
    """Say which labels are on and off, leaving out those that are free."""
    pairs = zip(names, values.tolist(), strict=True)
    return " and ".join(f"{name!r} {'on' if on else 'off'}" for name, on in pairs if on != FREE)


def refuse_conflict(floors: Floors, names: list[str], allowed_sets: AllowedSets) -> None:
    """Refuse floors that might set their labels in a way that the constraints forbid."""
    columns = floored_columns(floors, names)
    if (values := ruled_out(allowed_sets, columns)) is None:
        return
    called = called_for([names[at] for at in columns], values)
    kept: list[int] = []
    for column in columns.tolist():
        if ruled_out(allowed_sets, np.array([*kept, column])) is None:
            kept.append(column)
    others = f" other than on {listed(names[column] for column in kept)}" if kept else ""
    raise InputError(
        f"The floors conflict with the constraints or the hierarchy: they may call for {called}, "
        f"and no allowed set has that. Drop that rule, or the floors{others}."
    )


def certified_thresholds(
    floors: Floors, names: list[str], samples: FloorSamples
) -> tuple[np.ndarray, np.ndarray]:
    """Return `on_from` and `off_below`, which keep the floors on every reading of the samples."""
    on_from, off_below = np.full(len(names), np.inf), np.zeros(len(names))
    stated = floors_by_column(floors, names)
    for column, own in zip(floored_columns(floors, names), samples, strict=True):
        on_from[column], off_below[column] = _thresholds(names[column], own, *stated[column])
    return on_from, off_below


def _thresholds(
    name: str, samples: list[LabelOutcomes], recall: float, precision: float
) -> tuple[float, float]:
    """Return one label's `on_from` and `off_below`, or refuse its floors. 0 stands for no floor."""
    positives, every_row = Readings.of(samples, lambda own: own.right), Readings.of(samples)
    # -inf means that there are too few rows for the recall. That is refused further down.
    on_from = positives.for_recall(recall) if recall else math.inf
    forced_from = on_from if on_from >= 0 else math.inf

    def for_precision(share: float) -> float:
        # The rows that get the label now must have the precision. So must all rows, since the user
        # may later switch to a loss that gives the label to any of them.
        lowest = of_all = every_row.for_precision(share)
        getting_it = Readings.of(samples, lambda own: own.chose | (own.scores >= forced_from))
        for reading in getting_it.tested:
            if (reading.scores >= of_all).any():
                of_own = precision_threshold(reading, share)
                # If all these rows pass, `of_own` is just their lowest marginal, and no limit.
                if of_own > reading.scores[-1]:
                    lowest = max(lowest, of_own)
        return lowest

    off_below, more = for_precision(precision) if precision else 0.0, ""
    if off_below == math.inf:
        figure, floor = "precision", f"{precision:g}"
        most = highest_percent(precision, lambda lower: for_precision(lower) < math.inf)
    elif on_from < off_below:
        beside = f" at a precision of {precision:g}" if precision else ""
        figure, floor = "recall", f"{recall:g}{beside}"
        most = highest_percent(recall, lambda lower: positives.for_recall(lower) >= off_below)
        if on_from < 0:
            more = f" That takes {math.ceil(math.log(RISK) / math.log(recall)):,} such rows."
    else:
        return on_from, off_below
    n_rows = samples[0].evidence.n_units(samples[0].right)
    raise UnsupportedFloor(
        f"{n_rows:,} independent held-out rows have {name!r}, and they cannot show a {figure} of "
        f"{floor} with {1 - RISK:.0%} confidence.{more} "
        + (f"They can support a {figure} of {most:g}." if most else "They can support none.")
    )
