"""The errors that labelchain raises for bad input."""

from numbers import Integral


class InputError(ValueError):
    """A file, option or argument cannot be used. The message is written for the user."""


class NonFiniteLogits(InputError):
    """X holds NaN or infinity, or values so large that the scores overflow."""


class NotANumber(InputError):
    """A feature is not a number, where the model or the file's format allows nothing else."""


class UnsupportedFloor(InputError):
    """The held-out rows cannot certify a floor."""


class PastLimits(InputError):
    """The data is too large or too small for a learner, and another may still take it."""


def missing_extra(purpose: str, extra: str) -> InputError:
    """labelchain is not on PyPI, so the command is for a clone."""
    return InputError(
        f'{purpose} needs the `{extra}` extra. In a clone of labelchain: pip install ".[{extra}]"'
    )


def check_count(name: str, value: object, lowest: int, highest: int) -> int:
    """Return `value` as an int, or refuse it by name."""
    if type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool)):
        count = int(value)
        if lowest <= count <= highest:
            return count
    raise InputError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value!r}.")
