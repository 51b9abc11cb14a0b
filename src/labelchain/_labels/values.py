"""Labels' values, which are 0, 1 or UNKNOWN, and finding labels by name or by index."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real

import numpy as np

from labelchain._util.errors import InputError

UNKNOWN = -1
NOT_CONSTANT = -1
# Numbers that the user states for some labels, by name or by index.
ByLabel = Mapping[str, float] | Mapping[int, float] | Mapping[str | int, float]


def is_complete(Y: np.ndarray) -> np.ndarray:
    """Tell which rows have no unknown label."""
    return (Y != UNKNOWN).all(axis=1)


def constant_logit(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Return the logit of a link with no inputs.

    Half a row is added to each class, so that a class never seen is unlikely, not impossible.
    """
    return np.log((positive + 0.5) / (negative + 0.5))


def class_weights(Y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the total weight of each label's positive rows, and of its negative rows."""
    return np.einsum("i,ij->j", weight, Y == 1), np.einsum("i,ij->j", weight, Y == 0)


def constant_logits(Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `constant_logit` for each label. One that is never known counts as always 0."""
    # Half a row would outweigh weights that are shares of 1.
    weight = weight / min(1, weight.mean())
    positive, negative = class_weights(Y, weight)
    return constant_logit(positive, np.where(positive + negative > 0, negative, weight.sum()))


def constant_values(Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the only value that each label takes, or NOT_CONSTANT."""
    positive, negative = class_weights(Y, weight)
    return np.select([positive == 0, negative == 0], [0, 1], NOT_CONSTANT).astype(np.int8)


def as_inputs(Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the labels as later links see them: an unknown one is its label's rate."""
    if Y.min() > UNKNOWN:
        return Y
    positive, negative = class_weights(Y, weight)
    rate = np.divide(positive, positive + negative, out=np.zeros(len(positive)), where=positive > 0)
    return np.where(Y == UNKNOWN, rate.astype(np.float32), Y)


def default_names(n_labels: int) -> list[str]:
    """Name the columns of a Y that has no names."""
    return [f"y{column}" for column in range(n_labels)]


def columns_of(labels: Sequence[object], names: list[str], argument: str) -> list[int]:
    """Turn label names or indices into column indices."""
    by_name = {name: column for column, name in enumerate(names)}

    def column_of(label: object) -> int:
        if isinstance(label, str) and label in by_name:
            return by_name[label]
        if isinstance(label, Integral) and not isinstance(label, bool):
            if 0 <= int(label) < len(names):
                return int(label)
            raise InputError(
                f"{argument} names label {label}, but indices end at {len(names) - 1}."
            )
        if names == default_names(len(names)):
            hint = "Fit on a DataFrame Y to give the labels names."
        elif close := difflib.get_close_matches(str(label), names, 1):
            hint = f"Did you mean {close[0]!r}?"
        else:
            hint = f"The labels are {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."
        raise InputError(f"{argument} names {label!r}, which is not a label. {hint}")

    as_names = [by_name.get(str(label)) for label in labels]
    if None not in as_names:
        for label, column in zip(labels, as_names, strict=True):
            if isinstance(label, Integral) and label != column:
                raise InputError(
                    f"In {argument}, {label} could be a label's name or its index. "
                    f"Write names as strings, such as '{label}'."
                )
    return [column_of(label) for label in labels]


def check_numbers(holder: object, is_valid: Callable[[float], bool], wanted: str) -> None:
    """Replace each `ByLabel` field of a frozen dataclass by a plain copy, or refuse it.

    `wanted` says in words which numbers are valid.
    """
    for name, stated in list(vars(holder).items()):
        if stated is not None and not hasattr(stated, "items"):
            raise InputError(f"{name} takes a dict from labels to numbers, not {stated!r}.")
        numbers: dict[str | int, float] = {}
        for label, value in () if stated is None else stated.items():
            if isinstance(label, bool) or not isinstance(label, str | Integral):
                raise InputError(f"{name} takes label names or indices, not {label!r}.")
            if isinstance(value, bool) or not (isinstance(value, Real) and is_valid(float(value))):
                raise InputError(f"{name} for {label!r} must be {wanted}, not {value!r}.")
            numbers[str(label) if isinstance(label, str) else int(label)] = float(value)
        object.__setattr__(holder, name, numbers)


def by_column(argument: str, stated: ByLabel | None, names: list[str], rest: float) -> np.ndarray:
    """Return a number for each label, with `rest` for those that are not stated."""
    numbers, stated = np.full(len(names), rest), stated or {}
    columns = columns_of(list(stated), names, argument)
    if len(set(columns)) < len(columns):
        raise InputError(f"{argument} has a label twice, by its name and by its index.")
    numbers[columns] = list(stated.values())
    return numbers
