"""The inference methods. Each is a small object that both back ends can answer."""

from abc import ABC, abstractmethod
from dataclasses import MISSING, dataclass, fields
from functools import lru_cache
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from labelchain._search.constraints import Unsatisfiable, count_copies
from labelchain._search.kernels.approximate import row_seeds
from labelchain._search.trees import NO_SET, Leaves, ProbabilityTrees, best_distinct
from labelchain._util import limits
from labelchain._util.errors import InputError, check_count
from labelchain._util.stored import stored_as

# The width of the beam that a row gets when its search runs out of nodes.
_BEAM_WIDTH = 10
_EXAMPLES = "exact, exact:100000, greedy, exhaustive, epsilon:0.25, beam:3, mc:50 or emc:50"


class SearchCosts(NamedTuple):
    """What a kind of links can afford: the limits that follow from the price of a node."""

    # A row's budget in exact search, unless the user sets one.
    default_nodes: int
    # The most labels that exhaustive search takes.
    exhaustive_labels: int
    # Up to this many labels, listing every set costs less than sampling.
    listed_labels: int
    # Whether a row holds its own copy of a listing, and not only a score for each set.
    copies_listing: bool
    # Whether blocks of rows run on our threads. Other learners bring their own.
    threaded: bool
    # A row's budget in the links' `write_modes`, or 0 if they have none.
    quick_nodes: int = 0


class SearchRequest(NamedTuple):
    """What a strategy needs to know about the chain and the call."""

    n_labels: int
    costs: SearchCosts
    k: int = 1
    seed: int = 0
    first_row: int = 0


class Effort(NamedTuple):
    """The most nodes that one row can take, and the most label sets held for it at once.

    A block of fewer than `rows` rows would spend its time in Python.
    """

    nodes: int
    sets: int
    rows: int = 1


class Strategy(ABC):
    """An inference method."""

    name: ClassVar[str]
    _obeys_constraints: ClassVar[bool] = True

    @abstractmethod
    def _effort(self, request: SearchRequest) -> Effort:
        """Bound the work for one row, or refuse a chain that this method cannot finish."""

    @abstractmethod
    def _walk(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        """Search a block of rows."""

    def _ran_out(self, leaves: Leaves, proved: np.ndarray) -> int:
        """Count the rows that used up a node budget."""
        return 0

    def _quick_nodes(self, costs: SearchCosts) -> int:
        """Return the budget of a quick search whose proved modes are this method's answers."""
        return 0

    def _refuse_restrictions(self, kind: str) -> None:
        if not self._obeys_constraints:
            raise InputError(f"{self} does not support {kind}. Use exact, beam or greedy.")

    def _search(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        leaves = self._walk(trees, request)
        if trees.conditions.restricted:
            _escape_dead_ends(trees, leaves)
        return leaves

    def __str__(self) -> str:
        values = [
            str(value).removesuffix(".0") for value in vars(self).values() if value is not None
        ]
        return ":".join([self.name, *values])

    def _check_count(self, field: str, highest: int) -> None:
        object.__setattr__(self, field, check_count(field, getattr(self, field), 1, highest))


def _tree_size(n_labels: int) -> int:
    return 2 ** (min(n_labels, 60) + 1) - 1


@dataclass(frozen=True)
class Exact(Strategy):
    """Branch and bound: the most probable label set, proved, within `max_nodes` nodes a row.

    A row that needs more gets the best set found by a beam and single-label flips, and is not
    marked `optimal`.

    Parameters
    ----------
    max_nodes : int, optional
        None means 1,000,000 for linear links and 20,000 for others.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]] * 9, [[0, 1], [1, 0]] * 9)
    >>> chain.search([[1]], lc.Exact()).optimal.tolist()
    [True]
    """

    name = "exact"
    max_nodes: int | None = None

    def __post_init__(self) -> None:
        if self.max_nodes is not None:
            self._check_count("max_nodes", limits.MAX_NODES)

    def _effort(self, request: SearchRequest) -> Effort:
        budget = (self.max_nodes or request.costs.default_nodes) + _BEAM_WIDTH * request.n_labels
        return Effort(min(budget, _tree_size(request.n_labels)), request.k)

    def _walk(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        leaves = trees.branch_and_bound(request.k, self.max_nodes or request.costs.default_nodes)
        if not (optimal := leaves.optimal).all():
            improve(trees, leaves, ~optimal)
        return leaves

    def _ran_out(self, leaves: Leaves, proved: np.ndarray) -> int:
        return len(proved) - int(np.count_nonzero(proved))

    def _quick_nodes(self, costs: SearchCosts) -> int:
        return min(costs.quick_nodes, self.max_nodes or costs.quick_nodes)


@dataclass(frozen=True)
class Greedy(Strategy):
    """Take the likelier value of each label in turn, as scikit-learn's chain does.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]] * 9, [[0, 1], [1, 0]] * 9)
    >>> chain.search([[1]], lc.Greedy()).nodes.tolist()
    [3]
    """

    name = "greedy"

    def _effort(self, request: SearchRequest) -> Effort:
        return Effort(request.n_labels + 1, 1)

    def _walk(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        return trees.greedy()


@dataclass(frozen=True)
class Exhaustive(Strategy):
    """Score all 2^m label sets. It takes at most 25 labels, or 16 with non-linear links.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]] * 9, [[0, 1], [1, 0]] * 9)
    >>> chain.search([[1]], lc.Exhaustive()).nodes.tolist()
    [7]
    """

    name = "exhaustive"

    def _effort(self, request: SearchRequest) -> Effort:
        most = request.costs.exhaustive_labels
        if request.n_labels > most:
            raise InputError(
                f"exhaustive cannot finish {request.n_labels} labels; its limit with these links "
                f"is {most}. Use exact, which finds the same answer."
            )
        return Effort(_tree_size(request.n_labels), request.k)

    def _walk(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        return trees.branch_and_bound(request.k, _tree_size(request.n_labels), prune=False)


@dataclass(frozen=True)
class EpsilonApproximate(Strategy):
    """Best-first search of the nodes whose probability is at least `epsilon`.

    If no leaf is that probable, the nodes where the search ended are finished greedily.

    Parameters
    ----------
    epsilon : float
        From 0, which is exact, to 1. From 0.5 on, the answer is that of `Greedy`.
    max_nodes : int, optional
        As in `Exact`.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]] * 9, [[0, 1], [1, 0]] * 9)
    >>> chain.search([[1]], lc.EpsilonApproximate(0.25)).labels.tolist()
    [[1, 0]]
    """

    name = "epsilon"
    _obeys_constraints = False
    epsilon: float
    max_nodes: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.epsilon, Real) and 0 <= self.epsilon <= 1):
            raise InputError(f"epsilon must be a number from 0 to 1, not {self.epsilon!r}.")
        object.__setattr__(self, "epsilon", float(self.epsilon))
        if self.max_nodes is not None:
            self._check_count("max_nodes", limits.MAX_QUEUED_NODES)

    def _effort(self, request: SearchRequest) -> Effort:
        reachable = int(2 * (request.n_labels + 1) / max(self.epsilon, 1e-12))
        return Effort(min(reachable, Exact(self.max_nodes)._effort(request).nodes), 1)

    def _walk(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        budget = self.max_nodes or request.costs.default_nodes
        leaves, exhausted = trees.best_first(self.epsilon, budget)
        leaves.unexplored[exhausted] = 0
        improve(trees, leaves, exhausted)
        return leaves

    def _ran_out(self, leaves: Leaves, proved: np.ndarray) -> int:
        # Only a row that ran out is left with no bound at all on its other leaves.
        return int(np.count_nonzero(~proved & (leaves.unexplored > -1e-9)))


@dataclass(frozen=True)
class Beam(Strategy):
    """Keep the `width` likeliest prefixes at each level.

    Parameters
    ----------
    width : int
        A width of 1 is `Greedy`.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]] * 9, [[0, 1], [1, 0]] * 9)
    >>> chain.search([[1]], lc.Beam(2)).nodes.tolist()
    [5]
    """

    name = "beam"
    width: int

    def __post_init__(self) -> None:
        self._check_count("width", limits.MAX_BEAM_WIDTH)

    def _effort(self, request: SearchRequest) -> Effort:
        width = min(self.width, 2**request.n_labels)
        return Effort(width * request.n_labels, width)

    def _walk(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        return trees.beam(self._effort(request).sets, request.k)


@dataclass(frozen=True)
class _Sampler(Strategy):
    _obeys_constraints = False
    n_samples: int

    def __post_init__(self) -> None:
        self._check_count("n_samples", limits.MAX_SAMPLES)

    @abstractmethod
    def _merit(self, counts: np.ndarray, log_proba: np.ndarray) -> np.ndarray:
        """Rate the draws. The first of the best is the answer."""

    def _effort(self, request: SearchRequest) -> Effort:
        return Effort(self.n_samples * request.n_labels, self.n_samples)

    def _walk(self, trees: ProbabilityTrees, request: SearchRequest) -> Leaves:
        seeds = row_seeds(request.seed, request.first_row, trees.n_rows)
        sets, log_proba = trees.draw(self.n_samples, seeds)
        counts = count_copies(sets)
        rows = np.arange(trees.n_rows)[:, None]
        winner = self._merit(counts, log_proba).argmax(axis=1)[:, None]
        # No set that was never drawn can have more than the mass that the drawn ones leave.
        undrawn = 1 - (np.exp(log_proba) * (counts > 0)).sum(axis=1)
        rivals = np.maximum(log_proba.max(axis=1), np.log(np.maximum(undrawn, 0) + 1e-9))
        nodes = np.full(trees.n_rows, self.n_samples * len(trees.branching.sizes))
        return Leaves(sets[rows, winner], log_proba[rows, winner], nodes, rivals)


@dataclass(frozen=True)
class MonteCarlo(_Sampler):
    """Draw `n_samples` label sets, and return the most frequent.

    Parameters
    ----------
    n_samples : int
        Draws for each row.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]] * 9, [[0, 1], [1, 0]] * 9)
    >>> chain.search([[1]], lc.MonteCarlo(50)).labels.tolist()
    [[1, 0]]
    """

    name = "mc"

    def _merit(self, counts: np.ndarray, log_proba: np.ndarray) -> np.ndarray:
        return counts


@dataclass(frozen=True)
class EfficientMonteCarlo(_Sampler):
    """Draw `n_samples` label sets, and return the most probable.

    Parameters
    ----------
    n_samples : int
        Draws for each row.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]] * 9, [[0, 1], [1, 0]] * 9)
    >>> chain.search([[1]], lc.EfficientMonteCarlo(50)).labels.tolist()
    [[1, 0]]
    """

    name = "emc"

    def _merit(self, counts: np.ndarray, log_proba: np.ndarray) -> np.ndarray:
        return log_proba


def improve(trees: ProbabilityTrees, leaves: Leaves, unfinished: np.ndarray) -> None:
    """Give the `unfinished` rows the best of their own leaves, a beam, and single-label flips."""
    rows = np.flatnonzero(unfinished)
    if not len(rows):
        return
    trees, found, k = trees.take(rows), leaves.take(rows), leaves.sets.shape[1]
    greedy, beam = trees.greedy(), trees.beam(max(_BEAM_WIDTH, k), k)
    # Climbing from the fewest labels often reaches a peak that no walk down the tree comes near.
    fewest = (trees.conditions.states == 1).astype(np.int8)[:, None]
    fewest[~trees.conditions.admits(fewest)] = NO_SET
    peaks = np.concatenate([found.sets[:, :1], beam.sets[:, :1], fewest], axis=1)
    peak_scores = trees.climb(peaks)
    best = best_distinct(
        np.concatenate([found.sets, greedy.sets, beam.sets, peaks], axis=1),
        np.hstack([found.log_proba, greedy.log_proba, beam.log_proba, peak_scores]),
        k,
    )
    nodes = found.nodes + greedy.nodes + beam.nodes
    leaves.put(rows, Leaves(*best, nodes, np.maximum(found.unexplored, best[1][:, -1])))


def _escape_dead_ends(trees: ProbabilityTrees, leaves: Leaves) -> None:
    """Find an allowed set for each row that has none, or raise if there is none to find."""
    rows = np.flatnonzero(leaves.log_proba[:, 0] == -np.inf)
    for row in rows:
        tree = trees.take(np.array([row]))
        state = tree.conditions.states[0]
        first, fewest = np.zeros(1, int), (state == 1).astype(np.int8)[None]
        off, on = np.vstack([tree.steps(level, first, fewest) for level in range(len(state))]).T
        member = tree.conditions.allowed_sets.any_member(state, gains=on - off)
        if member is None:
            raise Unsatisfiable(int(row))
        leaves.sets[row, 0] = member
        leaves.log_proba[row, 0] = tree.score(member[None, None])[0, 0]


_KINDS = Exact, Greedy, Exhaustive, EpsilonApproximate, Beam, MonteCarlo, EfficientMonteCarlo
STRATEGIES: dict[str, Any] = {kind.name: stored_as(kind.name)(kind) for kind in _KINDS}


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
