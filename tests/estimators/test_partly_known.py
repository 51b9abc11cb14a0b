import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import labelchain as lc


def topics(seed, n_rows):
    """Rows of mostly one topic each, so that the labels depend strongly on each other."""
    rng = np.random.default_rng(seed)
    Y = np.eye(5, dtype=int)[rng.integers(5, size=n_rows)] | (rng.random((n_rows, 5)) < 0.05)
    return 2.5 * Y + rng.normal(size=Y.shape), Y


@pytest.mark.parametrize("learner", [lc.LogisticLinks(), lc.AutoLinks(["logistic"])])
@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [1, 2, 0, 3, 4], [1, 2, 3, 4, 0]])
def test_a_label_that_few_rows_state_does_well_at_any_place(learner, order):
    (X, Y), (X_new, Y_new) = topics(0, 800), topics(1, 1500)
    partly, chain = Y.astype(float), lc.ProbabilisticClassifierChain(learner, order)
    partly[:640, 0] = np.nan
    whole, few = (
        f1_score(Y_new, chain.fit(X, y).predict(X_new), average=None) for y in (Y, partly)
    )
    assert (few > whole - 0.05).all()


def test_a_label_that_an_old_file_lacks_goes_first_unless_an_order_is_stated(run):
    X, Y = topics(0, 200)
    table = pd.DataFrame(X).add_prefix("x")
    for name, rows, n_tags in [("old.csv", slice(150), 4), ("new.csv", slice(150, None), 5)]:
        tags = [";".join(np.array(list("abcde"))[:n_tags][y[:n_tags] == 1]) for y in Y[rows]]
        table[rows].assign(tags=tags).to_csv(name, index=False)
    words = ["train", "old.csv", "new.csv", "--tags", "tags", "--unknown-if-absent", "-o", "m.lc"]
    run(*words)
    assert lc.load("m.lc").order_.tolist() == [4, 0, 1, 2, 3]
    run(*words, "--order", "a,b,c,d,e")
    assert lc.load("m.lc").order_.tolist() == [0, 1, 2, 3, 4]
