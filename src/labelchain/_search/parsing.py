"""Strategies from strings such as "beam:3"."""

from dataclasses import MISSING, fields
from functools import lru_cache

from labelchain._base.errors import InputError
from labelchain._search.strategies import STRATEGIES, Strategy

_EXAMPLES = "exact, exact:100000, greedy, exhaustive, epsilon:0.25, beam:3, mc:50 or emc:50"


def as_strategy(inference: object) -> Strategy:
    """Accept a strategy, its string, or None for `Exact()`."""
    if inference is None or isinstance(inference, str):
        return _parse("exact" if inference is None else inference)
    if isinstance(inference, Strategy):
        return inference
    raise InputError(f"inference must be a strategy or a string ({_EXAMPLES}), not {inference!r}.")


@lru_cache(64)
def _parse(text: str) -> Strategy:
    name, *words = (word.strip() for word in text.lower().split(":"))
    if name == "independent":
        raise InputError(
            "independent is a separate model, not a way to search a chain. "
            "`labelchain evaluate` trains it for comparison."
        )
    unreadable = InputError(f"Cannot read the method {text[:80]!r}. Write it like {_EXAMPLES}.")
    if name not in STRATEGIES:
        raise unreadable
    parameters = fields(STRATEGIES[name])
    if not sum(field.default is MISSING for field in parameters) <= len(words) <= len(parameters):
        raise unreadable
    try:
        values = [
            float(word) if field.type is float else int(word)
            for field, word in zip(parameters, words, strict=False)
        ]
    except ValueError:
        raise unreadable from None
    return STRATEGIES[name](*values)
