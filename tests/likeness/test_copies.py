import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler

import labelchain as lc
from labelchain._calibration.cells import ColumnKinds
from labelchain._calibration.memory import Survey, units_of
from labelchain._model.predictor import fitted_of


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


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_pairs_that_comparing_all_of_them_does(seed):
    rng = np.random.default_rng(seed)
    words = [text.split() for text in sentences(200, 20, seed, vocabulary=500)]
    texts = [[f"x{rng.integers(999)}" if rng.random() < 0.2 else w for w in own] for own in words]
    texts = list(dict.fromkeys(map(tuple, words + texts)))
    sets, n = [{*own, *itertools.pairwise(own)} for own in texts], len(texts)
    counts = Counter(shingle for own in sets for shingle in own)

    def weight(shingles):
        rare = [counts[one] for one in shingles if counts[one] <= n / 20]
        return sum(0.75 * np.log2(n / count) * (1 - (count - 1) / (n / 20)) for count in rare)

    expected, totals = np.arange(n), list(map(weight, sets))
    for one, other in itertools.combinations(range(n), 2):
        lighter, heavier = sorted([totals[one], totals[other]])
        if weight(sets[one] & sets[other]) >= max(0.6 * lighter, heavier / 3, 1.5 * np.log2(n)):
            expected[other] = one
    assert 50 < n - len(set(expected)) < 150
    assert_same_parts(units_of(np.array(list(map(" ".join, texts)))), expected)


@pytest.mark.parametrize("n_endings", [1, 12])
def test_footers_and_signatures_neither_hide_copies_nor_make_them(n_endings):
    bodies, endings = sentences(300, 10), sentences(n_endings, 80, seed=1)
    texts = [f"{body} {endings[at % n_endings]}" for at, body in enumerate(bodies)]
    found = units_of(np.array(texts + [f"Re: {text}" for text in texts[:100]]))
    assert_same_parts(found, [*range(300), *range(100)])


def test_a_stock_sentence_makes_no_copies_but_a_long_quotation_does():
    others, fillers = sentences(400, 9), sentences(3, 6, seed=1)
    for length, n_units in [(6, 416), (60, 401)]:
        (shared,) = sentences(1, length, seed=2)
        texts = [f"{fillers[at % 3]} {text}" for at, text in enumerate(others)]
        texts += [f"{fillers[at % 3]} {shared} number{at}" for at in range(16)]
        assert len(set(units_of(np.array(texts)))) == n_units


def tables(n_rows, rng):
    words = rng.random((n_rows, 900)) < 0.03
    return {
        "three numbers": pd.DataFrame(rng.normal(size=(n_rows, 3))),
        "many numbers": pd.DataFrame(rng.normal(size=(n_rows, 200))),
        "far from zero": pd.DataFrame(1e9 + rng.normal(size=(n_rows, 5))),
        "codes": pd.DataFrame(rng.integers(4, size=(n_rows, 20))),
        "categories": pd.DataFrame(rng.choice([*"abcde"], (n_rows, 14))).astype("category"),
        "words": pd.DataFrame(words.astype(int)),
        "vectors": pd.DataFrame({"vector": list(rng.normal(size=(n_rows, 32)))}),
    }


@pytest.mark.parametrize("kind", tables(2, np.random.default_rng(0)))
@pytest.mark.parametrize("n_values", [3, 10**6])
def test_one_differing_column_does_not_hide_a_tables_copies(kind, n_values):
    rng, items = np.random.default_rng(0), np.arange(400).repeat(3)
    table = tables(400, rng)[kind].iloc[items].assign(more=rng.integers(n_values, size=1200))
    found = units_of(table).reshape(400, 3)
    assert (np.ptp(found, axis=1) == 0).mean() > 0.97 and len(set(found[:, 0])) > 390
    assert len(set(units_of(tables(1200, rng)[kind]))) > 1190


def test_sparse_rows_that_differ_in_a_word_are_copies_whatever_their_weights():
    texts = sentences(300, 40, vocabulary=800)
    X = TfidfVectorizer().fit_transform(texts + [f"reply {text}" for text in texts])
    assert_same_parts(units_of(X), [*range(300)] * 2)


@pytest.mark.parametrize(("n_items", "n_copies"), [(10, 100), (200, 25)])
def test_float_noise_does_not_hide_copies_however_many(n_items, n_copies):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_items, 4)).repeat(n_copies, axis=0)
    assert len(set(units_of(X * (1 + 1e-7 * rng.normal(size=X.shape))))) <= 1.05 * n_items


@pytest.mark.parametrize("kind", ["text", *tables(2, np.random.default_rng(0))])
def test_a_saved_model_knows_near_copies_of_its_training_rows(kind, tmp_path):
    rng = np.random.default_rng(0)
    if kind == "text":
        table = pd.DataFrame({"text": sentences(600, 9)})
        near = "Fwd: " + table[:200]
    else:
        table = tables(600, rng)[kind].assign(more=rng.random(600)).rename(columns=str)
        near = table[:200].assign(more=rng.random(200))
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), transformer=lc.TableFeatures())
    lc.save(chain.fit(table[:400], rng.integers(2, size=(400, 2))), tmp_path / "m.lc")
    memory = fitted_of(lc.load(tmp_path / "m.lc")).findings.memory
    leaks = memory.seen(pd.concat([near, table[400:]])).leaks
    assert leaks[:200].mean() > (0.7 if kind == "three numbers" else 0.9)
    assert leaks[200:].sum() <= 2 and not memory.seen(table[400:]).leaks.any()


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
    table = pd.DataFrame(X, columns=["a", "b"]).assign(id=range(60), time=range(0, 600, 10))
    for step, n_copies in [
        (make_column_transformer((StandardScaler(), ["a", "b"])), 30),
        (make_column_transformer((StandardScaler(), slice(2))), 30),
        (make_column_transformer(("drop", ["id", "time"]), remainder="passthrough"), 30),
        (make_column_transformer((StandardScaler(), [0]), remainder="passthrough"), 0),
    ]:
        assert Survey.of(table, X, None, ColumnKinds.of(table, step)).memory.n_copies == n_copies
