"""auto's accuracy on real data: a dense set, a sparse one, and text.

The figure is the mean negative log-likelihood of the test rows' label sets. Each bound is about
3% above what was measured. The blend would hide one broken scorer, so each is also tried alone.
"""

import pytest
from sklearn.model_selection import train_test_split

import labelchain as lc

BOUNDS = {
    "emotions": {"auto": 2.10, "logistic": 2.21, "rbf": 2.12, "forest": 2.13, "boosting": 2.10},
    "medical": {
        "auto": 1.29,
        "logistic": 1.41,
        "relevance": 1.34,
        "forest": 1.62,
        "boosting": 1.32,
    },
    "brighter-deu": {"auto": 2.14, "logistic": 2.26, "characters": 2.14},
}


@pytest.mark.parametrize(
    ("name", "scorer"), [(name, scorer) for name, bounds in BOUNDS.items() for scorer in bounds]
)
def test_the_log_loss_has_not_risen(published, name, scorer):
    if name == "brighter-deu":
        data = lc.read_dataset(published(f"{name}/train.csv.gz"), labels="y_*")
    else:
        published(name)
        data = lc.fetch_dataset(name)
    X, X_test, Y, Y_test = train_test_split(data.X, data.Y, train_size=0.5, random_state=0)
    learner = lc.AutoLinks(None if scorer == "auto" else [scorer])
    model = lc.ProbabilisticClassifierChain(learner, random_state=0).fit(X, Y)
    loss = -model.joint_log_proba(X_test, Y_test).mean()
    assert loss < BOUNDS[name][scorer]
