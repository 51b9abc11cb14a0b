import io
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import labelchain as lc
from labelchain._model.predictor import fitted_of

Chain = lc.ProbabilisticClassifierChain
FIXED = lc.LogisticLinks(10.0)
ODD_TEXTS = ["", "  ", "???", "zqx vvk", "水管漏水了", "Водопровод протекает две недели"]


def notes(n, seed):
    rng = np.random.default_rng(seed)
    vocabulary = ["".join(w) for w in np.random.default_rng(9).choice([*"aeioustnrl"], (900, 5))]
    weights = 1 / np.arange(1, 901)
    Y = (rng.random((n, 2)) < 0.15).astype(int)
    words = [rng.choice(vocabulary, rng.integers(5, 20), p=weights / weights.sum()) for _ in Y]
    return [
        " ".join(own) + " leak" * a + " noise" * b for own, (a, b) in zip(words, Y, strict=True)
    ], Y


@pytest.fixture(scope="module")
def reader():
    return Chain(lc.AutoLinks(["logistic"])).fit(*notes(500, 0))


def test_odd_texts_are_unfamiliar_and_never_accepted(reader):
    texts = notes(200, 1)[0]
    assert reader.accept(texts, 0.9).mean() > 0.9
    assert not reader.familiar(ODD_TEXTS).any()
    with pytest.warns(UserWarning, match="100% of the rows are unfamiliar"):
        assert not reader.accept(ODD_TEXTS, 0.9).any()


def test_one_known_word_does_not_make_another_language_familiar(reader):
    assert not reader.familiar(["leak, das Wohnzimmer steht völlig unter Wasser, bitte kommen"])[0]


@pytest.mark.parametrize("copies", [1, 3])
def test_few_ordinary_texts_are_flagged_also_after_training_on_copies(copies):
    texts, Y = notes(500, 0)
    model = Chain(FIXED, transformer=TfidfVectorizer()).fit(texts * copies, np.tile(Y, (copies, 1)))
    assert 1 - model.familiar(notes(3000, 1)[0]).mean() < 0.03


@pytest.mark.parametrize("draw", ["normal", "lognormal", "standard_cauchy"])
def test_numbers_far_outside_training_are_flagged_and_few_others(draw):
    X = getattr(np.random.default_rng(0), draw)(size=(5000, 20))
    model = Chain(FIXED).fit(X[:500], X[:500, :2] > 0.5)
    assert 1 - model.familiar(X[500:]).mean() < 0.03
    for far in (1e6, -1e6):
        assert not model.familiar(np.where(np.eye(20), far, X[:20])).any()


def test_a_rare_flag_is_familiar_and_a_row_with_nothing_in_it_is_not():
    X = (np.random.default_rng(0).random((300, 40)) < 0.3) * (np.arange(40) > 0) * 1.0
    new = np.vstack([X[0] + np.eye(40)[0], np.zeros(40), 500 * X[0]])
    assert_array_equal(Chain(FIXED).fit(X, X[:, 1:3]).familiar(new), [True, True, False])
    model = Chain(FIXED).fit(sparse.csr_array(X), X[:, 1:3])
    for rows in (new, sparse.csr_matrix(new)):
        assert_array_equal(model.familiar(rows), [True, False, False])


def test_an_optional_remark_may_be_empty_and_columns_are_found_by_name():
    texts, Y = notes(300, 0)
    table = pd.DataFrame({"size": np.linspace(0, 1, 300), "remark": texts})
    new = pd.DataFrame({"remark": [None, texts[0], texts[0]], "size": [0.5, 0.5, 99]})
    model = Chain(FIXED, transformer=lc.TableFeatures())
    assert_array_equal(model.fit(table, Y).familiar(new), [False, True, False])
    table.loc[::3, "remark"] = None
    assert_array_equal(model.fit(table, Y).familiar(new), [True, True, False])


def test_calibration_leaves_out_the_rows_that_accept_would():
    """Empty texts that are always right must not vouch for the texts that are often wrong."""
    texts, Y = notes(900, 0)
    model = Chain(FIXED, transformer=TfidfVectorizer()).fit(texts[:500], Y[:500])
    noisy = np.where(np.arange(400)[:, None] % 4, Y[500:], 1 - Y[500:])
    blanks = ["?" * length for length in range(1, 3000)]
    model.calibrate(texts[500:] + blanks, np.vstack([noisy, model.predict(blanks)]))
    with pytest.warns(UserWarning, match="No row is accepted"):
        assert not model.accept(texts[:100], 0.85).any()


def test_a_model_keeps_its_tests_and_none_of_the_texts(reader, tmp_path):
    texts = notes(500, 0)[0]
    lc.save(reader, tmp_path / "model.lc")
    rows = notes(300, 1)[0] + ODD_TEXTS
    for copy in (lc.load(tmp_path / "model.lc"), pickle.loads(pickle.dumps(reader))):
        assert_array_equal(copy.familiar(rows), reader.familiar(rows))
    assert texts[0].encode() not in pickle.dumps(fitted_of(reader).findings.memory)


def test_an_older_model_says_that_it_cannot_tell():
    folder = Path(__file__).parents[1] / "storage" / "version2"
    with pytest.raises(ValueError, match="Fit it again"):
        lc.load(folder / "auto.lc").familiar(pd.read_csv(folder / "rows.csv"))


@pytest.mark.parametrize("options", [(), ("--accept", 0.9)])
def test_predict_warns_of_a_file_with_clearly_more(run, reader, options):
    texts, Y = notes(600, 0)
    pd.DataFrame({"text": texts, "a": Y[:, 0], "b": Y[:, 1]}).to_csv("notes.csv", index=False)
    run("train", "notes.csv", "--labels", "a,b", "--calibrate", "--C", 10, "-o", "m.lc")
    for odd in (ODD_TEXTS[2:3], ODD_TEXTS[2:] * 10):
        pd.DataFrame({"text": odd + notes(200, 1)[0]}).to_csv("new.csv", index=False)
        with warnings.catch_warnings(action="always"):
            printed = run("predict", "m.lc", "new.csv", *options)
        assert ("rows are unfamiliar" in printed.err) == (len(odd) > 1)
        if options:
            accepted = pd.read_csv(io.StringIO(printed.out))["accepted"]
            assert not accepted[: len(odd)].any() and accepted.mean() > 0.7


def orders(n, seed):
    """The depot decides the first label. The weekday decides nothing, and most buyers are new."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "depot": rng.choice(["north", "south", "007"], n),
            "weekday": np.resize(["mon", "tue"], n),
            "buyer": [f"b{number}" for number in rng.zipf(1.3, n)],
            "weight": rng.normal(size=n),
            "discount": np.where(rng.random(n) < 0.3, np.nan, rng.random(n)),
            "subject": notes(n, seed)[0],
            "body": notes(n, seed + 50)[0],
        }
    )
    return table, np.c_[table["depot"] == "north", table["buyer"] == "b1"].astype(int)


@pytest.mark.parametrize(
    ("change", "is_familiar"),
    [
        ({}, True),
        ({"depot": "north depot"}, False),
        ({"depot": "-"}, False),
        ({"depot": " NORTH"}, True),
        ({"depot": "7"}, True),
        ({"depot": None}, False),
        ({"weekday": "sun"}, True),
        ({"buyer": "someone new"}, True),
        ({"weight": None}, False),
        ({"discount": None}, True),
        ({"body": ""}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:Column .* has categories")
def test_a_row_must_be_like_training_in_each_column_that_matters(change, is_familiar):
    model = Chain(FIXED, transformer=lc.TableFeatures()).fit(*orders(600, 0))
    new = orders(300, 1)[0].assign(**change)
    assert model.familiar(new).mean() == pytest.approx(float(is_familiar), abs=0.04)
    records = new[:20].to_dict("records")
    assert [model.answer(row)["familiar"] for row in records] == model.familiar(new[:20]).tolist()


def test_blanks_that_fall_anywhere_are_ordinary():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(np.where(rng.random((900, 300)) < 0.001, np.nan, rng.random((900, 300))))
    model = Chain(FIXED, transformer=lc.TableFeatures()).fit(X[:300], X[:300][[0, 1]] > 0.5)
    assert model.familiar(X[300:]).mean() > 0.97


def test_vectors_of_another_kind_are_unfamiliar():
    def embedded(n, seed, model=0):
        centre = np.random.default_rng(100 + model).normal(size=64)
        vectors = 0.6 * centre + np.random.default_rng(seed).normal(size=(n, 64))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def share(vectors):
        return model.familiar(pd.DataFrame({"vector": list(vectors)})).mean()

    old = embedded(300, 0)
    model = Chain(FIXED, transformer=lc.TableFeatures())
    model.fit(pd.DataFrame({"vector": list(old)}), old[:, :2] > old[:, :2].mean(axis=0))
    assert share(embedded(2000, 1)) > 0.96
    assert share(embedded(200, 1, model=1)) == share(3 * old) == share(0 * old) == 0
    assert share([None, old[0]]) == 0.5


LETTERS = {
    "Latin": (0x61, 26),
    "Cyrillic": (0x430, 32),
    "Arabic": (0x641, 10),
    "Devanagari": (0x915, 20),
    "Thai": (0xE01, 40),
    "Chinese": (0x4E00, 3000),
    "Hangul": (0xAC00, 2000),
}


def written_in(script, n, seed):
    """A tenth of the texts have a Latin word too, as real ones do."""
    (first, count), rng = LETTERS[script], np.random.default_rng(seed)
    words = rng.integers(first, first + count, (n, 8, 2))
    texts = [" ".join("".join(map(chr, word)) for word in text) for text in words]
    return [text + " app" * (at % 10 == 0) for at, text in enumerate(texts)]


@pytest.mark.parametrize("known", LETTERS)
def test_text_in_another_script_is_unfamiliar_whichever_the_model_knows(known):
    model = Chain(FIXED, transformer=lc.TableFeatures())
    model.fit(pd.DataFrame({"text": written_in(known, 400, 0)}), np.eye(2)[np.arange(400) % 2])
    for script in LETTERS:
        share = model.familiar(pd.DataFrame({"text": written_in(script, 200, 1)})).mean()
        assert share > 0.85 if script == known else share == 0, script


def test_a_list_of_words_is_read_alike_in_any_batch():
    texts, Y = notes(300, 0)
    model = Chain(lc.AutoLinks(["logistic", "characters"])).fit(pd.DataFrame({"text": texts}), Y)
    plain, listed = model.answer({"text": texts[0]}), {"text": texts[0].split()}
    for found in (model.answer(listed), model.answer([listed, {"text": texts[1]}])[0]):
        assert found["familiar"] and found["marginals"] == pytest.approx(plain["marginals"])
