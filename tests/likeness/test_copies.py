import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import StandardScaler

from labelchain._calibration.memory import Survey, units_of


def sentences(n, length, seed=0, vocabulary=2000):
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{w}" for w in rng.integers(vocabulary, size=length)) for _ in range(n)]


def assert_same_parts(found, expected):
    assert_array_equal(pd.factorize(found)[0], pd.factorize(np.asarray(expected))[0])


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.asfortranarray, sparse.csr_matrix, pd.DataFrame, lambda X: X.astype("f4")],
)
def test_equal_rows_are_copies_in_any_form(form):
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 3, (60, 30)) * (rng.random((60, 30)) < 0.5) * 1.0
    X[0], X[1, 3] = 0, np.nan
    items = rng.integers(60, size=200)
    rows = X[items]
    rows[::2] = -(-rows[::2] + 0)  # The same values, with other signs on 0 and NaN.
    assert_same_parts(units_of(form(rows)), items)


def test_rows_that_differ_in_one_cell_of_any_kind_are_no_copies():
    base = {"size": 1.5, "plan": "free", "when": pd.Timestamp("2020-01-01"), "tags": ["a"]}
    changes = {"size": 1.5 + 1e-12, "plan": "team", "when": pd.NaT, "tags": ["b"]}
    rows = [base, *(base | {name: value} for name, value in changes.items()), base]
    assert_same_parts(units_of(pd.DataFrame(rows)), [0, 1, 2, 3, 4, 0])


@pytest.mark.parametrize(
    "change",
    [
        "Re: {}".format,
        "FW:  {}\n\nSent from my phone".format,
        lambda text: text.upper() + "!!",
        lambda text: text.split(" ", 2)[2],
        lambda text: " ".join("other" if at == 5 else w for at, w in enumerate(text.split())),
    ],
)
def test_texts_that_differ_by_a_few_words_are_copies(change):
    texts = sentences(100, 14)
    table = pd.DataFrame({"body": texts + list(map(change, texts)), "size": range(200)})
    for X in (table, table["body"]):
        assert_same_parts(units_of(X), [*range(100)] * 2)


def test_near_copies_are_found_in_a_script_without_spaces():
    rng = np.random.default_rng(0)
    texts = ["".join(map(chr, rng.integers(0x4E00, 0x5000, 20))) for _ in range(50)]
    assert_same_parts(units_of(np.array(texts + [f"回复{t}" for t in texts])), [*range(50)] * 2)


def test_it_finds_the_pairs_that_comparing_all_of_them_does():
    rng = np.random.default_rng(0)
    words = [text.split() for text in sentences(40, 20)]
    texts = [[f"x{rng.integers(999)}" if rng.random() < 0.1 else w for w in own] for own in words]
    sets = [{*own, *itertools.pairwise(own)} for own in words + texts]
    expected = np.arange(80)
    for one, other in itertools.combinations(range(80), 2):
        if len(sets[one] & sets[other]) >= 0.6 * len(sets[one] | sets[other]):
            expected[other] = one
    assert 10 < 80 - len(set(expected)) < 40
    assert_same_parts(units_of(np.array(list(map(" ".join, words + texts)))), expected)


@pytest.mark.parametrize(
    "texts",
    [
        sentences(300, 100, vocabulary=60),
        [f"Your order has been sent and will arrive soon, number {n}" for n in range(300)],
    ],
    ids=["few words", "a template"],
)
def test_texts_that_only_share_their_wording_are_no_copies(texts):
    assert len(set(units_of(np.array(texts)))) == 300


def test_an_empty_or_short_text_does_not_tie_the_rows_of_a_table():
    table = pd.DataFrame({"remark": sentences(20, 9) + ["", "no remark"] * 10, "size": range(40)})
    assert len(set(units_of(table))) == 40


def test_copies_and_groups_are_merged():
    X = np.random.default_rng(0).normal(size=(5, 3))[[0, 1, 1, 2, 3, 4]]
    assert_same_parts(units_of(X, np.array([*"aabbcd"])), [0, 0, 0, 0, 1, 2])


def test_rows_that_are_equal_by_chance_are_no_copies():
    answers = pd.DataFrame(np.random.default_rng(0).integers(3, size=(2000, 3))).astype("category")
    assert len(set(units_of(answers))) == 2000


def test_a_column_that_the_transformer_drops_does_not_hide_copies():
    X = np.random.default_rng(0).normal(size=(30, 2)).repeat(2, axis=0)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(id=range(60))
    for step, n_copies in [
        (make_column_transformer((StandardScaler(), ["a", "b"])), 30),
        (make_column_transformer((StandardScaler(), slice(2))), 30),
        (make_column_transformer(("drop", "id"), remainder="passthrough"), 30),
        (make_column_transformer((StandardScaler(), [0]), remainder="passthrough"), 0),
    ]:
        assert Survey.of(table, None, step).memory.n_copies == n_copies
