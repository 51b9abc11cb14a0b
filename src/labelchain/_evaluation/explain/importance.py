"""The columns and words that matter to each label, found by asking a model about altered rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit

from labelchain._evaluation.explain.reasons import without_word, words_of
from labelchain._features.table import column_kind
from labelchain._labels.values import UNKNOWN
from labelchain._util.arrays import Table, is_sparse, take_rows
from labelchain._util.errors import InputError
from labelchain._util.progress import report_progress

# Gives each row's marginals.
Ask = Callable[[Table], np.ndarray]
# The places in X of each column's features. A vector has several.
Columns = dict[str, list[int]]

# A row that the model is sure of, and wrongly so, must not decide a mean by itself.
_LEAST_CHANCE = 1e-6
_MOST_PERMUTATIONS, _FEWEST_SWAPS = 10, 20
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 8192, 2**22
# Words tried for each label and direction, rows that a word needs, and rows that it is tried on.
_CANDIDATES, _FEWEST_USES, _MOST_USES = 12, 3, 24
_LISTED_WORDS = 10
_ELEMENT = re.compile(r"\[\d+\]$")


def columns_by_name(names: list[str]) -> Columns:
    """Take `v[0]`, `v[1]`, … for the one column `v`."""
    columns, present = defaultdict(list), set(names)
    for place, name in enumerate(names):
        stem = _ELEMENT.sub("", name)
        columns[stem if f"{stem}[0]" in present else name].append(place)
    return columns


def likeliest_columns(X: Table, marginals: np.ndarray, n_altered: int) -> np.ndarray:
    """Return the places of as many columns of a matrix as can be tried."""
    n_kept = n_altered // _FEWEST_SWAPS
    used = np.unique(X.indices) if is_sparse(X) else np.arange(X.shape[1])
    if len(used) <= n_kept or isinstance(X, pd.DataFrame):
        return used
    cells = sparse.csr_array(X[:, used], dtype=float)
    cells.data[np.isnan(cells.data)] = 0
    return used[np.sort(np.argsort(-np.abs(_correlations(cells, marginals)).max(axis=1))[:n_kept])]


def _correlations(cells: sparse.csr_array, marginals: np.ndarray) -> np.ndarray:
    """Return the correlation of each column with each label's log odds."""
    odds = _log_odds(marginals)
    odds = (odds - odds.mean(axis=0)) / np.maximum(odds.std(axis=0), 1e-12)
    spread = np.sqrt(np.maximum((cells * cells).mean(axis=0) - cells.mean(axis=0) ** 2, 1e-12))
    return cells.T @ odds / (len(odds) * spread[:, None])


def _log_odds(marginals: np.ndarray) -> np.ndarray:
    return logit(np.clip(marginals, _LEAST_CHANCE, 1 - _LEAST_CHANCE))


def _losses(marginals: np.ndarray, Y: np.ndarray) -> np.ndarray:
    chances = np.where(Y == UNKNOWN, 1, np.where(Y == 1, marginals, 1 - marginals))
    return -np.log(np.maximum(chances, _LEAST_CHANCE))


def importances(
    ask: Ask, X: Table, Y: np.ndarray, columns: Columns, n_altered: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the rise in each label's log loss (columns, labels) when a column is permuted.

    Only a row whose cell changes need be asked again. Of those, each column gets an equal part of
    the `n_altered` rows, which stand for the rest.
    """
    n_rows, losses = len(Y), _losses(ask(X), Y)
    rows = np.tile(np.arange(n_rows), _MOST_PERMUTATIONS)
    donors = np.concatenate([rng.permutation(n_rows) for _ in range(_MOST_PERMUTATIONS)])
    by_column = X.tocsc() if is_sparse(X) else X
    n_each, swaps, weights = max(n_altered // len(columns), _FEWEST_SWAPS), [], []
    for places in columns.values():
        codes = _codes(by_column, places[0]) if len(places) == 1 else np.arange(n_rows)
        changed = np.flatnonzero(codes[rows] != codes[donors])
        # The rows come in random order, so the first ones are a random sample.
        swaps.append(changed[:n_each])
        weights.append(len(changed) / max(len(swaps[-1]), 1) / _MOST_PERMUTATIONS)
    owners, chosen = np.repeat(np.arange(len(swaps)), [*map(len, swaps)]), np.concatenate(swaps)
    rises, places_of = np.zeros((len(columns), Y.shape[1])), list(columns.values())
    size = _ROWS_AT_ONCE if is_sparse(X) else min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // X.shape[1] + 1)
    for part in _parts(len(chosen), size, "Permuting columns"):
        own = rows[chosen[part]]
        altered = _swapped(X, own, donors[chosen[part]], owners[part], places_of)
        np.add.at(rises, owners[part], _losses(ask(altered), Y[own]) - losses[own])
    return rises * np.array(weights)[:, None] / np.maximum((Y != UNKNOWN).sum(axis=0), 1)


def _parts(count: int, size: int, title: str) -> Iterator[slice]:
    for start in range(0, count, size):
        report_progress(title, start / count)
        yield slice(start, start + size)


def _codes(X: Table, place: int) -> np.ndarray:
    """Number a column's cells, with one number for equal ones."""
    cells = X.iloc[:, place] if isinstance(X, pd.DataFrame) else X[:, [place]]
    with suppress(TypeError):  # Lists and pictures cannot be hashed.
        return pd.factorize(np.ravel(cells.toarray() if is_sparse(cells) else cells))[0]
    return np.arange(X.shape[0])


def _swapped(
    X: Table, rows: np.ndarray, donors: np.ndarray, owners: np.ndarray, places_of: list[list[int]]
) -> Table:
    """Return the `rows`, each with its donor's cells in the column that `owners` gives it."""
    altered = take_rows(X, rows)
    if is_sparse(X):
        places = np.array([places_of[owner][0] for owner in owners])
        mask = sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), places)), altered.shape)
        return sparse.csr_matrix(altered - mask.multiply(altered) + mask.multiply(X[donors]))
    for owner in np.unique(owners):
        sources = np.where(owners == owner, donors, rows)
        for place in places_of[owner]:
            if isinstance(X, pd.DataFrame) and isinstance(altered, pd.DataFrame):
                altered.isetitem(place, X.iloc[sources, place].reset_index(drop=True))
            else:
                altered[:, place] = X[sources, place]
    return altered


def text_places(X: Table) -> Iterator[int]:
    for place, dtype in enumerate(X.dtypes if isinstance(X, pd.DataFrame) else ()):
        with suppress(InputError):
            if dtype.kind not in "biuf" and column_kind(X, place) == "text":
                yield place


def word_effects(
    ask: Ask, X: pd.DataFrame, place: int, n_altered: int
) -> Iterator[tuple[int, str, float]]:
    """Yield a label, a word, and what it adds to that label's log odds in the texts that have it.

    Only the words that go most with some label's probability are tried.
    """
    texts = [cell if isinstance(cell, str) else "" for cell in X.iloc[:, place]]
    users = defaultdict(list)
    for row, text in enumerate(texts):
        for word in words_of(text):
            users[word].append(row)
    if not (words := [word for word, rows in users.items() if len(rows) >= _FEWEST_USES]):
        return
    pairs = np.array([(row, at) for at, word in enumerate(words) for row in users[word]])
    uses = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (len(texts), len(words)))
    marginals = ask(X)
    ranks = np.argsort(_correlations(uses, marginals), axis=0)
    # By rank, so that every label's strongest words come before any label's weaker ones.
    ranked = np.stack([ranks[::-1][:_CANDIDATES], ranks[:_CANDIDATES]], axis=1).ravel()
    tried = [words[at] for at in list(Counter(ranked.tolist()))[: n_altered // _FEWEST_USES]]
    n_each = min(max(n_altered // len(tried), _FEWEST_USES), _MOST_USES)
    cases = [(at, row) for at, word in enumerate(tried) for row in users[word][:n_each]]
    (owners, rows), effects = np.array(cases).T, np.zeros((len(tried), marginals.shape[1]))
    for part in _parts(len(cases), _ROWS_AT_ONCE // 4, "Leaving out words"):
        altered = pd.DataFrame(take_rows(X, rows[part]))
        shorter = [without_word(tried[at], texts[row]) for at, row in cases[part]]
        altered.isetitem(place, pd.Series(shorter, dtype=X.dtypes.iloc[place]))
        altered.attrs = X.attrs
        np.add.at(effects, owners[part], _log_odds(marginals[rows[part]]) - _log_odds(ask(altered)))
    effects /= np.bincount(owners)[:, None]
    for label, own in enumerate(effects.T):
        order = np.argsort(-own, kind="stable")
        raising, lowering = order[own[order] > 0], order[own[order] < 0]
        for at in (*raising[:_LISTED_WORDS], *lowering[-_LISTED_WORDS:]):
            yield label, tried[at], float(own[at])
