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
