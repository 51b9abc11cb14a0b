"""The error and the warning that labelchain raises itself."""

from numbers import Integral


class InputError(ValueError):
    """A file, option or argument cannot be used. The message is written for the user."""


class SearchBudgetWarning(UserWarning):
    """Some rows used up the node budget, so their answers are not proved best."""


def check_count(name: str, value: object, lowest: int, highest: int) -> int:
    """Return `value` as an int, or refuse it by name."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        count = int(value)
        if lowest <= count <= highest:
            return count
    raise InputError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value!r}.")
