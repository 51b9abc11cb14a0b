"""Signs that features were misread: none varies, or one gives the labels away."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from labelchain._files.audit.doubts import Doubt
from labelchain._files.audit.labels import BLANKS_ARE_NO
from labelchain._files.dataset import Dataset
from labelchain._files.paths import above
from labelchain._util.arrays import Table, is_sparse, take_rows
from labelchain._util.messages import listed, shown

# Fewer rows can look like anything by chance, and more add nothing.
_FEWEST_ROWS, _MOST_ROWS = 10, 2000
_MOST_CHARACTERS = 1000
# A cell is cut into the items of a list, into words, or not at all.
_ITEMS, _WORDS, _WHOLE = r"""[;,|\n\[\]{}'"]+""", r"[^\pL\pN\pM_.]+|\.(?:\s|$)", r"\x00"
# The share of their rows that a piece and a label must have in common, and the share of a column's
# pieces that must be such. A copy of the labels may have missed a few later corrections.
_SAME_ROWS, _LITTLE_ELSE = 0.95, 0.8


def no_features(source: object, notes: dict[str, str], codes: Collection[str]) -> Doubt:
    """`codes` are columns of text that were taken for ids, only since they never repeat."""
    unused = [f" {shown(n)} is {note}." for n, note in notes.items() if note.startswith("ignored:")]
    # A note that names an option has its own advice.
    needs_advice = any("--" not in sentence for sentence in unused)
    keep = " To keep a column, name it in --numeric, --categorical or --text." * needs_advice
    cause = f"{source} has no feature columns that vary.{''.join(unused[:5])}{keep}"
    return Doubt(cause, **{"text": list(codes)} if codes else {})


def check_features(data: Dataset, named: Collection[str] | None, source: object) -> None:
    """The user insists on the `named` columns. With None, the format's columns cannot be chosen."""
    rows = np.flatnonzero(~pd.isna(data.Y).all(axis=1))
    if len(rows) < _FEWEST_ROWS:
        return
    sample = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS])
    X = take_rows(data.X, sample)
    varying = _varying(X)
    if not len(varying) and not len(_varying(take_rows(data.X, rows))):
        raise no_features(source, data.notes, data._signs.codes)
    Y, labels = _indicators(data, sample)
    if named is not None:
        names = [data.feature_names[at] for at in varying]
        found = _restating(X.iloc[:, varying] if isinstance(X, pd.DataFrame) else X[:, varying], Y)
        telling = [names[at] for at in _telling(found, X, Y, names, labels)]
        telling = [name for name in telling if not {name, *above(name)} & {*named}]
        # With nothing else to learn from, the user must mean these columns.
        if telling and len(found) < len(names):
            others = {up for name in {*names} - {*telling} for up in above(name)}
            roots = [next((up for up in above(n) if up not in others), n) for n in telling]
            roots = list(dict.fromkeys(roots))
            raise Doubt(
                f"{source}: {listed(roots)} restates the labels, so a model would only copy it. "
                "If new rows will have it too, name it in --features with the other features.",
                ignore=roots,
            )
    if data._signs.has_blank_tags and isinstance(X, pd.DataFrame):
        _check_untagged_texts(X, Y[:, len(labels) - data.Y.shape[1] + len(data.targets) :], source)


def _numbers(X: Table) -> np.ndarray | sparse.csc_matrix:
    """Give each value a number. A blank is NaN."""
    if not isinstance(X, pd.DataFrame):
        return X.tocsc() if is_sparse(X) else X
    words = X.select_dtypes(exclude="number")
    codes = {name: pd.Series(pd.factorize(X[name])[0], X.index) for name in words}
    return X.assign(**{name: own.where(own >= 0) for name, own in codes.items()}).to_numpy(float)


def _varying(X: Table) -> np.ndarray:
    if is_sparse(X):
        # Only the columns in use are looked at: a short file can number millions.
        used, places = np.unique(X.indices, return_inverse=True)
        X = sparse.csr_matrix((X.data, places, X.indptr), (X.shape[0], len(used))).tocsc()
        return used[(X.max(axis=0) != X.min(axis=0)).toarray().ravel()] if len(used) else used
    numbers = np.nan_to_num(_numbers(X), nan=np.inf)
    return np.flatnonzero((numbers != numbers[0]).any(axis=0))


def _indicators(data: Dataset, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return a column of booleans for each class and label, and their names."""
    n_targets = len(data.targets)
    classes = [pd.get_dummies(data.Y[rows, at]) for at in range(n_targets)]
    names = [name for own in classes for name in own] + data.label_names[n_targets:]
    return np.column_stack([*classes, data.Y[rows, n_targets:] == 1]).astype(bool), names


def _restating(X: Table, Y: np.ndarray) -> dict[int, list[int]]:
    """Map each column that says only which labels a row has to the labels that it tells."""
    # Equal patterns of rows have equal sums of random whole numbers, which floats add exactly.
    draws = np.random.default_rng(0).integers(2**40, size=len(Y)).astype(float)
    is_common = np.minimum(Y.sum(axis=0), (~Y).sum(axis=0)) >= _FEWEST_ROWS
    label_of = dict(zip((draws @ Y)[is_common], np.flatnonzero(is_common).tolist(), strict=True))
    label_of |= {draws.sum() - key: label for key, label in label_of.items()}
    numbers, found = _numbers(X), dict[int, list[int]]()
    if sparse.issparse(numbers):
        patterns = [numbers == 1]
    else:
        highest, lowest = np.fmax.reduce(numbers), np.fmin.reduce(numbers)
        has_two_values = ((numbers == highest) | (numbers == lowest)).all(axis=0)
        patterns = [np.isnan(numbers), (numbers == highest) & has_two_values]
    for pattern in patterns:
        found |= {at: [label_of[key]] for at, key in enumerate(draws @ pattern) if key in label_of}
    if sparse.issparse(numbers):
        return found
    # A code for the whole set of labels changes just where the set does.
    sets = pd.factorize(pd.Series(map(bytes, np.packbits(Y, axis=1))))[0]
    order = np.argsort(sets, kind="stable")
    changes = np.diff(np.nan_to_num(numbers[order], nan=-(2.0**60)), axis=0) != 0
    is_new_set = np.diff(sets[order]) != 0
    n_wrong = (changes != is_new_set[:, None]).sum(axis=0)
    n_sets, every = sets.max() + 1, list(range(Y.shape[1]))
    for at in np.flatnonzero(n_wrong <= len(Y) * (1 - _SAME_ROWS)).tolist() if n_sets > 2 else ():
        is_text = isinstance(X, pd.DataFrame) and X.dtypes.iloc[at] == "string"
        if not is_text and 5 * n_sets <= len(Y) and len(np.unique(numbers[:, at])) == n_sets:
            found[at] = every
    for at, cells in _texts(X, ("string", "category")):
        # Cutting texts is slow, so first see whether rows with one set have cells of one length.
        differs = np.diff(pc.utf8_length(cells).to_numpy()[order])[~is_new_set] != 0
        for marks in (_WHOLE, _ITEMS, _WORDS) if differs.sum() <= len(differs) / 2 else ():
            if len(told := _spelled_out(_pieces(cells, marks), Y)) > 1:
                found[at] = told
                break
    return found


def _texts(X: Table, dtypes: tuple[str, ...]) -> Iterator[tuple[int, pa.Array]]:
    for at, (_, column) in enumerate(X.items() if isinstance(X, pd.DataFrame) else ()):
        if column.dtype.name in dtypes:
            cells = pa.array(column.to_numpy(object, na_value=""), pa.large_string())
            yield at, pc.utf8_lower(pc.utf8_slice_codeunits(cells, 0, _MOST_CHARACTERS))


def _pieces(cells: pa.Array, marks: str) -> sparse.csr_array:
    """Return which rows have which pieces."""
    lists = pc.split_pattern_regex(cells, marks)
    pieces = pc.utf8_trim_whitespace(lists.flatten())
    is_piece = pc.greater(pc.binary_length(pieces), 0)
    rows = pc.list_parent_indices(lists).filter(is_piece).to_numpy()
    coded = pieces.filter(is_piece).dictionary_encode()
    shape = len(cells), len(coded.dictionary)
    return sparse.csr_array((np.ones(len(rows)), (rows, coded.indices.to_numpy())), shape).sign()


def _overlaps(pieces: sparse.csr_array, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pieces and labels that meet, and the share of their rows that have both."""
    both = (pieces.T @ sparse.csr_array(Y)).tocoo()
    either = pieces.sum(axis=0)[both.row] + Y.sum(axis=0)[both.col] - both.data
    return both.row, both.col, both.data / either


def _spelled_out(pieces: sparse.csr_array, Y: np.ndarray) -> list[int]:
    """Return the labels that have a piece of their own, if the column holds little else."""
    counts, n_filled = pieces.sum(axis=0), np.count_nonzero(pieces.sum(axis=1))
    # A word that every cell has, as in "Kind of leak", says nothing.
    counts[counts >= _SAME_ROWS * n_filled] = 0
    piece, label, share = _overlaps(pieces, Y)
    is_same = (share >= _SAME_ROWS) & (counts[piece] > 0)
    told = counts[np.unique(piece[is_same])]
    is_shown = told[told > 1].sum() >= max(2 * _FEWEST_ROWS, told.sum() / 2)
    is_all = told.sum() >= _LITTLE_ELSE * counts.sum()
    return np.unique(label[is_same]).tolist() if is_shown and is_all else []


def _telling(
    found: dict[int, list[int]], X: Table, Y: np.ndarray, names: list[str], labels: list[str]
) -> list[int]:
    """One label may truly follow from one column, as from a plan; but not if that has its name."""
    told = sorted({label for own in found.values() for label in own})
    if len(told) > max(2, len(labels) / 2):
        return sorted(found)

    def is_named(at: int) -> bool:
        dtype = X[names[at]].dtype if isinstance(X, pd.DataFrame) else None
        texts = [names[at], *getattr(dtype, "categories", ())]
        return any(_words(labels[found[at][0]]) <= _words(text) for text in texts)

    return sorted(at for at in found if len(found[at]) > 1 or is_named(at))


def _words(name: str) -> set[str]:
    return {*"".join(c if c.isalnum() else " " for c in name.casefold()).split()} or {name}


def _check_untagged_texts(X: pd.DataFrame, Y: np.ndarray, source: object) -> None:
    """Rows that nobody has labelled have the words that mark each tag as often as the others."""
    is_tagged = Y.any(axis=1)
    if min(is_tagged.sum(), (~is_tagged).sum()) < 2 * _FEWEST_ROWS:
        return
    counts = Y[is_tagged].sum(axis=0)
    is_specific = (counts >= _FEWEST_ROWS) & (counts <= 0.6 * is_tagged.sum())
    for _, cells in _texts(X, ("string",)):
        words = _pieces(cells, _WORDS)
        word, label, share = _overlaps(words[is_tagged], Y[is_tagged])
        is_cue = (share >= 0.75) & is_specific[label]
        has_cue = words[:, np.unique(word[is_cue])].sum(axis=1) > 0
        is_alike = has_cue[~is_tagged].mean() >= _LITTLE_ELSE * has_cue[is_tagged].mean()
        if len(np.unique(label[is_cue])) > 1 and is_alike:
            cause = f"{source}: the rows with blank tags read like the tagged ones, so they may "
            raise Doubt(f"{cause}not have been labelled. {BLANKS_ARE_NO}", label_map=["blank=?"])
