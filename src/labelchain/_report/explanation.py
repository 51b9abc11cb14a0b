"""Why a model predicts what it does for one row."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from labelchain._inference.explored import ExploredTree
from labelchain._report.reasons import Reason

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Explanation:
    """One row's likeliest label sets. A set is a tuple of label names.

    Attributes
    ----------
    top : list of (set, probability)
        Best first, so `top[0]` is the exact answer.
    greedy : (set, probability)
    optimal : bool
        Whether `top` is proved.
    marginals : dict
        Each label's probability.
    predicted : (set, probability)
        What `predict` gives, under the model's `loss` and method. None where it refuses.
    loss : str
    thresholds : dict or None
        The marginal above which each label is predicted, for a loss that has thresholds.
    reasons : dict
        For each predicted label, or the likeliest if none is: a list of (column, value, effect,
        is_word), from the most raising to the most lowering. The effect is the label's marginal,
        less what it is without that word, or with that column at its usual training value.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2], [3]] * 5, [[0, 1], [0, 1], [1, 0], [1, 1]] * 5
    >>> lc.explain(lc.ProbabilisticClassifierChain().fit(X, Y), X, row=3).top[0][0]
    ('y0', 'y1')
    """

    top: list[tuple[tuple[str, ...], float]]
    greedy: tuple[tuple[str, ...], float]
    optimal: bool
    marginals: dict[str, float]
    _tree: ExploredTree = field(repr=False)
    _title: str = field(repr=False)
    _find_reasons: Callable[[], dict[str, list[Reason]]] = field(repr=False, compare=False)
    _: KW_ONLY
    predicted: tuple[tuple[str, ...], float] | None
    loss: str
    thresholds: dict[str, float] | None

    @property
    def reasons(self) -> dict[str, list[Reason]]:
        """Found on first use, since each word and column costs a prediction."""
        return self._reasons

    @cached_property
    def _reasons(self) -> dict[str, list[Reason]]:
        return self._find_reasons()

    def figure(self) -> "Figure":
        """Draw the explored probability tree.

        Returns
        -------
        matplotlib Figure
        """
        from labelchain._report.tree_picture import draw_tree

        return draw_tree(self._tree, self._title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture.

        Parameters
        ----------
        path : str or path, ending in .svg, .png or .pdf

        Returns
        -------
        None
        """
        from labelchain._report.figures import save_figure

        save_figure(self.figure(), Path(path).expanduser())

    def _repr_svg_(self) -> str:
        from labelchain._report.figures import as_svg

        return as_svg(self.figure())
