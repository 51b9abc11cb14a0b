"""The warning about rows that a search could not prove."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class SearchBudgetWarning(UserWarning):
    """Some rows used up the node budget, so their answers are not proved best."""

    def __init__(self, method: str, n_unproved: int, n_rows: int | None = None) -> None:
        super().__init__(method, n_unproved, n_rows)
        self.method, self.n_unproved, self.n_rows = method, n_unproved, n_rows

    def __str__(self) -> str:
        among = "" if self.n_rows is None else f" of {self.n_rows:,}"
        return (
            f"{self.n_unproved:,}{among} rows used up the search budget of {self.method}. "
            "They have the best set found, which is not proved best."
        )


@contextmanager
def one_budget_warning() -> Iterator[None]:
    """Add up the budget warnings of a job that searches many times, and give one a method."""
    totals: dict[str, int] = {}
    show = warnings.showwarning

    def collect(message: Any, *details: Any) -> None:
        if isinstance(message, SearchBudgetWarning):
            totals[message.method] = totals.get(message.method, 0) + message.n_unproved
        else:
            show(message, *details)

    with warnings.catch_warnings(action="always", category=SearchBudgetWarning):
        warnings.showwarning = collect  # type: ignore[assignment]
        yield
    for method, total in totals.items():
        warnings.warn(SearchBudgetWarning(method, total), stacklevel=3)
