"""The errors and warnings that labelchain gives."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from numbers import Integral
from typing import Any

# Calls between partial_dependence and a chain at the end of a Pipeline.
_CALLERS = 10


class InputError(ValueError):
    """A file, option or argument cannot be used. The message is written for the user."""


class NonFiniteLogits(InputError):
    """X holds NaN or infinity, or values so large that the scores overflow."""


class NotANumber(InputError):
    """A feature is not a number, where the model or the file's format allows nothing else."""


class UnsupportedFloor(InputError):
    """The held-out rows cannot certify a floor."""


class NoCompleteRow(InputError):
    """No row states all its labels, so the model cannot be calibrated."""


class PastLimits(InputError):
    """The data is too large or too small for a learner, and another may still take it."""


def missing_extra(purpose: str, extra: str) -> InputError:
    """labelchain is not on PyPI, so the command is for a clone."""
    return InputError(
        f'{purpose} needs the `{extra}` extra. In a clone of labelchain: pip install ".[{extra}]"'
    )


def refuse_partial_dependence() -> None:
    """scikit-learn refuses all multi-label models there, with no hint, and offers no other hook."""
    for frame, _ in islice(traceback.walk_stack(inspect.currentframe()), _CALLERS):
        if frame.f_code.co_name == "partial_dependence" and "sklearn" in frame.f_code.co_filename:
            raise InputError(
                "partial_dependence takes one label at a time. Pass it labelchain.OneLabel(model, "
                "label), or see all labels with labelchain.inspect(model, X, Y)."
            )


def check_count(name: str, value: object, lowest: int, highest: int) -> int:
    """Return `value` as an int, or refuse it by name."""
    if type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool)):
        count = int(value)
        if lowest <= count <= highest:
            return count
    raise InputError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value!r}.")


class SearchBudgetWarning(UserWarning):
    """Some rows used up the node budget, so their answers are not proved best.

    Parameters
    ----------
    method : str
    n_unproved, n_rows : int
        How many rows ran out, and of how many if that is known.

    Examples
    --------
    >>> import labelchain as lc
    >>> lc.SearchBudgetWarning("exact", 2, 100).n_unproved
    2
    """

    _outcome = (
        "used up the search budget of {}. They have the best set found, which is not proved best."
    )

    def __init__(self, method: str, n_unproved: int, n_rows: int | None = None) -> None:
        super().__init__(method, n_unproved, n_rows)
        self.method, self.n_unproved, self.n_rows = method, n_unproved, n_rows

    def __str__(self) -> str:
        among = "" if self.n_rows is None else f" of {self.n_rows:,}"
        return f"{self.n_unproved:,}{among} rows {self._outcome.format(self.method)}"


class ErrorBoundWarning(SearchBudgetWarning):
    """Under their conditions, some rows' probabilities are rougher than `n_samples` promises."""

    _outcome = (
        "did not reach the error bound of {}: their constraints or given labels are too unlikely. "
        "Their probabilities, and what is decided or drawn from them, may be far off. "
        "A larger n_samples may help."
    )


@contextmanager
def one_budget_warning() -> Iterator[None]:
    """Add up the budget warnings of a job that searches many times, and give one a method."""
    totals: dict[tuple[type[SearchBudgetWarning], str], int] = {}
    show = warnings.showwarning

    def collect(message: Warning | str, *details: Any) -> None:
        if isinstance(message, SearchBudgetWarning):
            key = type(message), message.method
            totals[key] = totals.get(key, 0) + message.n_unproved
        else:
            show(message, *details)

    with warnings.catch_warnings(action="always", category=SearchBudgetWarning):
        warnings.showwarning = collect  # type: ignore[assignment]
        yield
    for (kind, method), total in totals.items():
        warnings.warn(kind(method, total), stacklevel=3)
