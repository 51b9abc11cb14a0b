"""Finding labels by name or by index."""

import difflib
from collections.abc import Sequence
from numbers import Integral

from labelchain._base.errors import InputError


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
            hint = f"The labels are {', '.join(names[:20])}{', …' * (len(names) > 20)}."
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
