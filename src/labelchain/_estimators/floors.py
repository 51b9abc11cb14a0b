"""Certifying the thresholds that keep floors, or saying what could be had in their place."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from labelchain._base.errors import InputError, UnsupportedFloor
from labelchain._base.label_values import UNKNOWN
from labelchain._base.messages import listed
from labelchain._decisions.floors import Floors, floors_by_column, ruled_out
from labelchain._decisions.promises import RISK, precision_threshold, recall_threshold
from labelchain._search.allowed import AllowedSets


class Trial(NamedTuple):
    """A model's marginals beside the truth. `counted` picks the independent rows from a mask."""

    marginals: np.ndarray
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


def certified_thresholds(floors: Floors, names: list[str], trials: Sequence[Trial]) -> np.ndarray:
    """Return each label's threshold, or NaN. It must pass all the `trials`."""
    thresholds, stated = np.full(len(names), np.nan), floors_by_column(floors, names)
    for column in floored_columns(floors, names):
        thresholds[column] = _Label(names[column], column, trials).threshold(*stated[column])
    return thresholds


class _Label:
    def __init__(self, name: str, column: int, trials: Sequence[Trial]) -> None:
        self._name, self._positives, self._known = name, [], []
        for marginals, Y, counted in trials:
            proba, truth = marginals[:, column], Y[:, column]
            self._positives.append(proba[counted(truth == 1)])
            rows = counted(truth != UNKNOWN)
            self._known.append((proba[rows], truth[rows] == 1))

    def threshold(self, recall: float, precision: float) -> float:
        """A floor of 0 is none. Under both, precision sets the threshold: recall only gains."""
        lowest = self._for_precision(precision) if precision else 0.0
        if lowest == math.inf:
            most = _most(precision, lambda lower: self._for_precision(lower) < math.inf)
            raise self._refusal("precision", f"{precision:g}", most)
        highest = self._for_recall(recall) if recall else math.inf
        if highest < lowest:
            most = _most(recall, lambda lower: self._for_recall(lower) >= lowest)
            needed = math.ceil(math.log(RISK) / math.log(recall))
            beside = f" at a precision of {precision:g}" * bool(precision)
            more = f" That takes {needed:,} such rows." * (highest < 0)
            raise self._refusal("recall", f"{recall:g}{beside}", most, more)
        return lowest if precision else highest

    def _for_recall(self, recall: float) -> float:
        return min(recall_threshold(proba, recall) for proba in self._positives)

    def _for_precision(self, precision: float) -> float:
        return max(precision_threshold(*known, precision) for known in self._known)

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
