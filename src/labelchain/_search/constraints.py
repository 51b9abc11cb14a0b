"""Constraints, as the user states them."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Integral

from labelchain._base.errors import InputError, check_count
from labelchain._base.limits import MAX_LABELS
from labelchain._base.state import stored_as

Label = int | str


@stored_as("constraints")
@dataclass(frozen=True, kw_only=True)
class Constraints:
    """Rules that every predicted label set obeys. Labels go by name or by column index.

    Parameters
    ----------
    min_labels, max_labels : int, optional
        Bounds on the number of labels in a set.
    implies : sequence of pairs, optional
        For each `(a, b)`, a set that has `a` also has `b`.
    excludes : sequence of groups, optional
        A set has at most one label of each group.
    seen_only : bool
        Allow only the label sets of fully labelled training rows.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2], [3]] * 5, [[0, 0], [0, 0], [1, 0], [1, 1]] * 5
    >>> chain = lc.ProbabilisticClassifierChain(constraints=lc.Constraints(min_labels=1))
    >>> chain.fit(X, Y).predict([[1]]).tolist()
    [[1, 0]]
    """

    min_labels: int | None = None
    max_labels: int | None = None
    implies: Sequence[Sequence[Label]] | None = None
    excludes: Sequence[Sequence[Label]] | None = None
    seen_only: bool = False

    def __post_init__(self) -> None:
        for name in ("min_labels", "max_labels"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_count(name, count, 0, MAX_LABELS))
        if self.max_labels is not None and (self.min_labels or 0) > self.max_labels:
            raise InputError(
                f"The constraints cannot be met: min_labels={self.min_labels} is more than "
                f"max_labels={self.max_labels}."
            )
        if self.seen_only not in (True, False):
            raise InputError(f"seen_only must be True or False, not {self.seen_only!r}.")
        pairs = self.implies.items() if isinstance(self.implies, Mapping) else self.implies
        object.__setattr__(self, "seen_only", bool(self.seen_only))
        object.__setattr__(self, "implies", _groups("implies", pairs))
        object.__setattr__(self, "excludes", _groups("excludes", self.excludes))
        for pair in self.implies or ():
            if len(pair) != 2:
                raise InputError(f"implies takes pairs of labels, not {pair!r}.")

    def __repr__(self) -> str:
        return f"Constraints({', '.join(f'{k}={v!r}' for k, v in stated(self).items())})"


def stated(constraints: Constraints) -> dict[str, object]:
    """Return the rules that restrict anything, by name."""
    return {
        name: value
        for name, value in vars(constraints).items()
        if value or (name == "max_labels" and value is not None)
    }


def _groups(name: str, groups: object) -> tuple[tuple[Label, ...], ...] | None:
    def items(value: object) -> tuple[object, ...]:
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise InputError(f"{name} takes a list such as [('a', 'b')], not {groups!r}.")
        return tuple(value)

    def label(value: object) -> Label:
        if isinstance(value, bool) or not isinstance(value, str | Integral):
            raise InputError(f"{name} takes label names or indices, not {value!r}.")
        return str(value) if isinstance(value, str) else int(value)

    if groups is None:
        return None
    listed = items(groups)
    if name == "implies" and any(isinstance(pair, Set) for pair in listed):
        raise InputError("implies takes ordered pairs such as ('a', 'b'), not sets.")
    return tuple(tuple(map(label, items(group))) for group in listed) or None
