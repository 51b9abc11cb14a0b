import numpy as np
import pandas as pd
import pytest
import sklearn
from oracle import dependent_labels
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import estimator_checks

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain

SKLEARN = tuple(map(int, sklearn.__version__.split(".")[:2]))
X, Y = dependent_labels(n_labels=6)
NEEDS_ONE_OUTPUT = ["classifiers_one_label", "classifiers_train", "classifiers_classes"]
NEEDS_OTHER_LABELS = [
    "estimators_dtypes",
    "sample_weights_pandas_series",
    "sample_weights_not_an_array",
    "sample_weights_shape",
    "sample_weights_not_overwritten",
    "classifier_data_not_an_array",
    "fit2d_1feature",
]


def not_applicable(estimator):
    equivalence = [f"sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    if isinstance(estimator, lc.RbfFeatures):
        return {}
    reasons = dict.fromkeys(equivalence, "needs 7 digits; test_inputs checks 5")
    if not isinstance(estimator, lc.LogisticLinks):
        one_output = [*NEEDS_ONE_OUTPUT, "estimator_sparse_array", "estimator_sparse_matrix"]
        reasons = dict.fromkeys(equivalence, "passes y by name, and ours is Y; see test_inputs")
        reasons |= dict.fromkeys(one_output, "expects the output shapes of a single label")
    if isinstance(estimator, lc.MultiTargetChain):
        reasons["complex_data"] = "complex classes are refused, in other words"
        reasons["methods_sample_order_invariance"] = "takes predict_proba's list for rows"
    elif not isinstance(estimator, lc.LogisticLinks):
        reasons |= dict.fromkeys(NEEDS_OTHER_LABELS, "has a 2 in y; runs recoded below")
        reasons["classifier_multioutput"] = "expects the mode to equal the rounded marginals"
    if isinstance(getattr(estimator, "estimator", None), lc.AutoLinks):
        reasons["fit2d_1sample"] = "one row is refused, in other words"
    return {f"check_{name}": reason for name, reason in reasons.items()}


class Recoding(Chain):
    def fit(self, X, Y, sample_weight=None):
        return super().fit(X, np.asarray(Y) != np.asarray(Y).min(), sample_weight)


@pytest.mark.parametrize("name", NEEDS_OTHER_LABELS)
@pytest.mark.parametrize("learner", [lc.LogisticLinks(C=1.0), lc.AutoLinks(["logistic"])])
def test_estimator_checks_whose_labels_need_recoding(name, learner):
    getattr(estimator_checks, f"check_{name}")("Recoding", Recoding(learner))


@estimator_checks.parametrize_with_checks(
    [
        Chain(lc.LogisticLinks(C=1.0)),
        Chain(RandomForestClassifier(3, min_samples_leaf=2), random_state=0),
        lc.ChainEnsemble(Chain(lc.LogisticLinks(C=1.0)), 2),
        Chain(lc.AutoLinks()),
        lc.MultiTargetChain(lc.LogisticLinks(C=1.0)),
        lc.LogisticLinks(),
        lc.RbfFeatures(10),
    ],
    expected_failed_checks=not_applicable,
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(SKLEARN < (1, 9), reason="older checks give a binary classifier three classes")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("learner", "form", "linear"),
    [
        (LogisticRegression(), np.asarray, True),
        (LogisticRegression(solver="newton-cg", fit_intercept=False), sparse.csr_matrix, True),
        (SGDClassifier("log_loss", random_state=0), np.asarray, True),
        (make_pipeline(StandardScaler(), LogisticRegression()), np.asarray, True),
        (RandomForestClassifier(4, random_state=0), np.asarray, False),
        (
            RandomForestClassifier(4, random_state=0),
            lambda X: pd.DataFrame(X).add_prefix("x"),
            False,
        ),
    ],
)
def test_greedy_equals_scikit_learn(learner, form, linear):
    theirs = ClassifierChain(learner, order="random", random_state=1).fit(form(X[:120]), Y[:120])
    ours, test = Chain.from_sklearn(theirs), form(X[120:])
    assert hasattr(ours, "coef_") == linear
    greedy = ours.search(test, "greedy")
    np.testing.assert_array_equal(greedy.labels, theirs.predict(test))
    along_path = np.abs(1 - greedy.labels - theirs.predict_proba(test)).prod(axis=1)
    np.testing.assert_allclose(np.exp(greedy.log_proba), along_path)
    assert (ours.search(test).log_proba >= greedy.log_proba - 1e-12).all()


def test_from_sklearn_refuses_what_is_not_a_probabilistic_chain():
    with pytest.raises(ValueError, match="predict_proba"):
        Chain.from_sklearn(ClassifierChain(LinearSVC()).fit(X, Y))
    with pytest.raises(ValueError, match="0/1 labels"):
        Chain.from_sklearn(ClassifierChain(LogisticRegression()).fit(X, Y + 1))
    with pytest.raises(ValueError, match="not fitted"):
        Chain.from_sklearn(ClassifierChain(LogisticRegression()))


def test_feature_names_are_checked():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    with pytest.raises(ValueError, match="same order"):
        Chain().fit(frame, Y).predict(frame[list("bacdef")])
