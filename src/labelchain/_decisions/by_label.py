"""Numbers that the user states for some labels, by name or by index."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.label_names import columns_of

ByLabel = Mapping[str, float] | Mapping[int, float] | Mapping[str | int, float]


def checked_numbers(
    argument: str, stated: object, is_valid: Callable[[float], bool], wanted: str
) -> dict[str | int, float]:
    """Return a plain copy. `wanted` says in words which numbers are valid."""
    if stated is None:
        return {}
    if not hasattr(stated, "items"):
        raise InputError(f"{argument} takes a dict from labels to numbers, not {stated!r}.")
    numbers: dict[str | int, float] = {}
    for label, number in stated.items():
        if isinstance(label, bool) or not isinstance(label, str | Integral):
            raise InputError(f"{argument} takes label names or indices, not {label!r}.")
        if isinstance(number, bool) or not (isinstance(number, Real) and is_valid(float(number))):
            raise InputError(f"{argument} for {label!r} must be {wanted}, not {number!r}.")
        numbers[str(label) if isinstance(label, str) else int(label)] = float(number)
    return numbers


def by_column(argument: str, stated: ByLabel | None, names: list[str], rest: float) -> np.ndarray:
    """Return a number for each label, with `rest` for those that are not stated."""
    numbers, stated = np.full(len(names), rest), stated or {}
    columns = columns_of(list(stated), names, argument)
    if len(set(columns)) < len(columns):
        raise InputError(f"{argument} has a label twice, by its name and by its index.")
    numbers[columns] = list(stated.values())
    return numbers
