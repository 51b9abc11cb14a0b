"""What a model has learned, as some labelled rows show it."""

import os
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from labelchain._calibration.memory import units_of
from labelchain._evaluation.explain import importance
from labelchain._evaluation.explain.associations import associations, candidate_pairs
from labelchain._evaluation.explain.reasons import feature_name
from labelchain._evaluation.report.inspection import inspection_page
from labelchain._evaluation.report.report import write_page
from labelchain._labels.values import UNKNOWN
from labelchain._model.adapters import Transform, unpiped
from labelchain._model.fitted import FittedChain
from labelchain._model.predictor import Predictor, fitted_of, settings_of
from labelchain._model.query import Query
from labelchain._util.arrays import Table, TableLike, as_rows, take_rows
from labelchain._util.errors import InputError, check_count, one_budget_warning
from labelchain._util.messages import counted

_FEWEST_ROWS, _ENOUGH_NEW_ROWS = 10, 100
# So many altered rows are asked about for each row that may be sampled. Texts take longer to read.
_SWAPS_A_ROW, _WORDS_A_ROW = 30, 4
# With more labels than this, rows take so long that fewer are altered.
_QUICK_LABELS = 40
# An altered row is sampled with the same random numbers as before, so few samples show the change.
_SAMPLES = 100
_MOST_PAIRS = 300


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """What a model has learned, from `inspect`. A target's class counts as a label.

    Attributes
    ----------
    columns : DataFrame
        `label`, `column` and `importance`: the rise in the label's log loss when that column is
        permuted. Each label's most important column comes first.
    words : DataFrame
        `label`, `column`, `word` and `effect`: what the word adds to the label's log odds, on
        average over texts that have it. They run from the most raising to the most lowering.
    associations : DataFrame
        `label`, `other`, `log_odds_ratio`, and the `low` and `high` ends of its 95% interval. Above
        0, the two go together more than the features explain. The clearest pair comes first.
    notes : list of str
        Which rows were used, and whatever else qualifies the figures.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[k % 4, k % 3] for k in range(48)], [[k % 4 > 1, k % 3 > 0] for k in range(48)]
    >>> found = lc.inspect(lc.ProbabilisticClassifierChain().fit(X, Y), X, Y)
    >>> found.columns.groupby("label")["column"].first().tolist()
    ['x0', 'x1']
    """

    columns: pd.DataFrame
    words: pd.DataFrame
    associations: pd.DataFrame
    notes: list[str]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plots as one self-contained HTML page.

        Parameters
        ----------
        path : str or path, ending in .html

        Returns
        -------
        None
        """
        write_page(Path(path).expanduser(), lambda: inspection_page(self))

    def _repr_html_(self) -> str:
        # In a frame, the page's style cannot change the notebook's.
        page, style = escape(inspection_page(self)), "width:100%;height:640px;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        firsts = self.columns.groupby("label", sort=False).head(3)
        return "\n\n".join([" ".join(self.notes), str(firsts), str(self.associations.head(10))])


def inspect(
    model: Predictor | Pipeline,
    X: TableLike,
    Y: TableLike,
    *,
    max_rows: int = 2000,
    random_state: int = 0,
) -> Inspection:
    """Find the columns and words that drive each label, and the labels that go together.

    Parameters
    ----------
    model : a fitted chain or ensemble, or a Pipeline that ends in one
    X, Y : as for `fit`
        Best are rows that the model was not trained on.
    max_rows : int
        Of more rows, a random sample is taken. The time grows in step with this number.
    random_state : int

    Returns
    -------
    Inspection
    """
    (chain, transform), X = unpiped(model, "inspect"), as_rows(X)
    fitted, rng = fitted_of(chain), np.random.default_rng(random_state)
    settings, labels = settings_of(chain), np.array(fitted.label_names, object)
    max_rows = check_count("max_rows", max_rows, _FEWEST_ROWS, 10**6)
    truth = fitted.completed(fitted.read_labels(Y, X.shape[0]))
    rows, notes = _sampled(fitted, transform, X, truth, max_rows, rng)
    X, truth, is_one_column = take_rows(X, rows), truth[rows], X.ndim == 1
    features = transform(X)
    marginals = Query.of(fitted, settings, features).marginals()
    memory = fitted.findings.memory
    units = units_of(as_rows(features), None, memory.roles if memory else None)
    X = pd.DataFrame({"text": np.asarray(X, object)}) if is_one_column else X
    rough = replace(settings, n_samples=min(settings.n_samples, _SAMPLES))

    def ask(table: Table) -> np.ndarray:
        table = pd.DataFrame(table)["text"] if is_one_column else table
        return Query.of(fitted, rough, transform(table)).marginals()

    effort = max_rows * min(1, _QUICK_LABELS / len(labels))
    columns = _columns(fitted, X, marginals, n_swaps := int(effort * _SWAPS_A_ROW), notes)
    texts = list(importance.text_places(X))
    n_words = int(effort * _WORDS_A_ROW)
    with one_budget_warning():
        n_swaps = min(n_swaps, n_words * len(columns) // 2) if texts else n_swaps
        rises = importance.importances(ask, X, truth, columns, n_swaps, rng)
        words = [
            (labels[label], str(pd.DataFrame(X).columns[place]), word, effect)
            for place in texts
            for label, word, effect in importance.word_effects(ask, X, place, n_words // len(texts))
        ]
    order = np.argsort(-rises, axis=0, kind="stable")
    ranked = {
        "label": labels.repeat(len(columns)),
        "column": np.array(list(columns), object)[order.T.ravel()],
        "importance": np.take_along_axis(rises, order, axis=0).T.ravel(),
    }
    # Copies would pass for more evidence. Rows that are equal by chance are units of their own.
    firsts = np.unique(units, return_index=True)[1]
    pairs = candidate_pairs(truth[firsts], _are_bound(fitted))
    if pairs.shape[1] > _MOST_PAIRS:
        notes.append(
            f"Of {pairs.shape[1]:,} pairs of labels, the {_MOST_PAIRS} clearest are measured. "
            "Chance alone makes up to one pair in twenty look clear."
        )
    found = associations(marginals[firsts], truth[firsts], pairs, _MOST_PAIRS)
    clearest = sorted(found, key=lambda pair: min(-pair[3], pair[4]))
    return Inspection(
        pd.DataFrame(ranked),
        pd.DataFrame(words, columns=["label", "column", "word", "effect"]),
        pd.DataFrame(
            [(labels[one], labels[other], *ratios) for one, other, *ratios in clearest],
            columns=["label", "other", "log_odds_ratio", "low", "high"],
        ),
        notes,
    )


def _sampled(
    fitted: FittedChain,
    transform: Transform,
    X: Table,
    truth: np.ndarray,
    max_rows: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[str]]:
    """Return labelled rows in random order, if possible ones that the model was not trained on."""
    labelled = rng.permutation(np.flatnonzero((truth != UNKNOWN).any(axis=1)))
    if len(labelled) < _FEWEST_ROWS:
        raise InputError(f"inspect needs {_FEWEST_ROWS} labelled rows, and has {len(labelled)}.")
    rows, notes = labelled[: 5 * max_rows], []
    # The model's own check of X has the clearest messages, so it comes first.
    fitted.reader.read(transform(take_rows(X, slice(1))), fitted.mixture.costliest)
    if (memory := fitted.findings.memory) is not None:
        is_seen = memory.seen(transform(take_rows(X, rows))).leaks
        if is_seen.any() and np.sum(~is_seen) >= _ENOUGH_NEW_ROWS:
            rows, notes = rows[~is_seen], ["The model's own training rows are left out."]
        elif is_seen.any():
            notes = [
                "The model was trained on these rows, so columns may seem to matter that it only "
                "memorised, and associations may be off. Other rows show more."
            ]
    rows, used = rows[:max_rows], f"{len(labelled):,} labelled rows."
    if len(rows) < len(labelled):
        used = f"A random sample of {len(rows):,} of the {used}"
    return rows, [used, *notes]


def _columns(
    fitted: FittedChain, X: Table, marginals: np.ndarray, n_swaps: int, notes: list[str]
) -> importance.Columns:
    if isinstance(X, pd.DataFrame):
        return importance.columns_by_name(list(map(str, X.columns)))
    places = importance.likeliest_columns(X, marginals, n_swaps).tolist() or [0]
    if len(places) < X.shape[1]:
        tried = f"{len(places):,} of {counted(column=X.shape[1])} are tried"
        notes.append(f"{tried}. The others are empty here, or go least with any label.")
    return {feature_name(fitted.schema, at): [at] for at in places}


def _are_bound(fitted: FittedChain) -> np.ndarray:
    """Mark the pairs of one target's classes, and of a label and its ancestor."""
    owners = fitted.targets.layout.owners if fitted.targets else np.arange(len(fitted.label_names))
    implied = fitted.completed(np.eye(len(owners), dtype=np.int8)) == 1
    return (owners == owners[:, None]) | implied | implied.T
