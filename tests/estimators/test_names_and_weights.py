"""Names, positions and weights keep their meaning on every route into a model."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from oracle import dependent_labels
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain

X, Y = dependent_labels(n_features=3, n_labels=3)
FRAME = pd.DataFrame(X, columns=list("pqr"))
LEARNERS = pytest.mark.parametrize(
    "learner", [lc.LogisticLinks(1.0), LogisticRegression()], ids=str
)


@pytest.mark.parametrize(
    "names", [["y0", "y1", "y2"], [0, 1, 2], [1, 2, 3], [2, 0, 1], list("abc")]
)
def test_label_columns_are_matched_by_name_in_any_order(names):
    labels = pd.DataFrame(Y, columns=names)
    chain = Chain().fit(X, labels)
    for order in ([1, 2, 0], [2, 1, 0]):
        assert (chain.predict(X, given=labels.iloc[:, order]) == Y).all()


def test_a_number_that_could_be_a_name_or_an_index_is_refused():
    labels = pd.DataFrame(Y, columns=[1, 2, 3])
    with pytest.raises(ValueError, match="name or its index"):
        Chain(constraints=lc.Constraints(implies=[(1, 2)])).fit(X, labels)
    predicted = Chain(constraints=lc.Constraints(implies=[("1", "2")])).fit(X, labels).predict(X)
    assert (predicted[:, 0] <= predicted[:, 1]).all()


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table])
def test_feature_columns_are_matched_for_a_transformer_that_ignores_names(form):
    chain = Chain(transformer=FunctionTransformer(np.tanh)).fit(form(FRAME), Y)
    assert (chain.predict(form(FRAME[list("rpq")])) == chain.predict(form(FRAME))).all()
    with pytest.raises(ValueError, match="lacks the feature column 'q'"):
        chain.predict(form(FRAME.rename(columns={"q": "s"})))


def test_numbered_columns_keep_their_types():
    frame = pd.DataFrame({0: pd.Categorical(Y[:, 0]), 1: X[:, 0]})
    chain = Chain(HistGradientBoostingClassifier(max_iter=2)).fit(frame, Y)
    assert chain.estimators_[1].is_categorical_.tolist() == [True, False, False]


@pytest.mark.parametrize("columns", [[-1], slice(-1, None), [False, False, True]], ids=str)
def test_positions_in_a_column_transformer_refer_to_x(columns):
    def proba(columns):
        learner = make_pipeline(
            make_column_transformer((StandardScaler(), columns)), LogisticRegression()
        )
        return Chain(learner).fit(X, Y).predict_proba(X)

    np.testing.assert_array_equal(proba(columns), proba([2]))


@LEARNERS
@pytest.mark.parametrize("weight", [1e-5, 1.0])
def test_a_constant_label_stays_unlikely_under_small_weights(learner, weight):
    chain = Chain(learner).fit(X, Y * [1, 1, 0], np.full(len(X), weight))
    np.testing.assert_allclose(chain.predict_proba(X)[:, 2], 0.5 / (len(X) + 1))


@LEARNERS
def test_a_label_that_is_never_known_is_refused_but_not_in_a_fold(learner):
    labels = Y * [1, 1, np.nan]
    with pytest.raises(ValueError, match="No training row states 'y2'"):
        Chain(learner).fit(X, labels)
    labels[0, 2] = 1
    with pytest.warns(UserWarning, match="'y2' in one of the folds"):
        report = lc.evaluate(Chain(learner), X, labels, cv=2)
    assert report.per_label["recall"]["y2"] == 0


def test_weights_reach_the_transformer():
    weight, wild = np.arange(len(X)) % 3, np.vstack([np.full(3, 1e6), X[1:]])
    weighted, repeated = (Chain(lc.LogisticLinks(0.1), transformer=StandardScaler()) for _ in "ab")
    weighted.fit(wild, Y, weight)
    repeated.fit(wild.repeat(weight, axis=0), Y.repeat(weight, axis=0))
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-5)


def test_an_unknown_label_is_its_rate_beside_integer_features_too():
    counts, partial = sparse.csr_array((X > 0).astype(int)), Y.astype(float)
    partial[:90, 0] = np.nan
    whole, real = (Chain(LogisticRegression()).fit(x, partial) for x in (counts, counts * 1.0))
    np.testing.assert_allclose(whole.label_coef_, real.label_coef_, atol=1e-6)


def test_an_ensembles_options_change_without_touching_a_shared_template():
    assert lc.ChainEnsemble().set_params(chain__loss="f1").chain.loss == "f1"
    template = Chain()
    assert lc.ChainEnsemble(template).set_params(chain__loss="f1").chain.loss == "f1"
    assert template.loss == "subset"


def test_sets_have_no_order_to_give():
    with pytest.raises(ValueError, match="ordered pairs"):
        lc.Constraints(implies=[{"a", "b"}])
    with pytest.raises(ValueError, match="order must be"):
        Chain(order={2, 0, 1}).fit(X, Y)
