"""Which of the training data's categories the service may show to its clients."""

import re

from labelchain._estimators.columns import Column

_MOST_LISTED = 20
# One word with no digit, such as `team` or `in_progress`, or a short code, such as `q1`. An
# address, a telephone number and a full name are neither.
_PLAIN = re.compile(r"[^\W\d]+(-[^\W\d]+)*|\w{1,3}")


def listed_categories(column: Column) -> list[str] | None:
    """Return the categories if they are few and all plain, and otherwise None."""
    categories = column.categories
    if categories is None or len(categories) > _MOST_LISTED:
        return None
    return categories if all(map(_PLAIN.fullmatch, categories)) else None


def public_column(column: Column) -> dict[str, object]:
    """Describe a column for clients, who get a count of its categories in any case."""
    count = None if column.categories is None else len(column.categories)
    return column._asdict() | {"categories": listed_categories(column), "n_categories": count}
