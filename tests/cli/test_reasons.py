import numpy as np
import pandas as pd
import pytest
from oracle import BACK_ENDS, RandomChain
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import labelchain as lc


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_effects_are_changes_of_the_true_marginal(back_end, form):
    chain = RandomChain(1, n_labels=5)

    def marginals(x):
        return sum(p * np.array(y) for y, p in chain.distribution(x).items())

    x, found = chain.X[2], lc.explain(chain.model(back_end), form(chain.X), 2).reasons
    assert found and all(found.values())
    for label, reasons in found.items():
        effects = {
            f"x{at}": (marginals(x) - marginals(x * (np.arange(len(x)) != at)))[int(label[1:])]
            for at in range(len(x))
        }
        expected = {name: effect for name, effect in effects.items() if abs(effect) >= 0.002}
        assert {reason.column: reason.effect for reason in reasons} == pytest.approx(expected)


def test_a_column_that_acts_through_an_earlier_label_is_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(5, 1, (2000, 2)), columns=["cause", "noise"])
    first = X["cause"] + rng.logistic(0, 0.5, 2000) > 5
    Y = pd.DataFrame({"first": first, "copy": first ^ (rng.random(2000) < 0.05)}).astype(int)
    model = lc.ProbabilisticClassifierChain(lc.LogisticLinks(100.0)).fit(X, Y)
    assert abs(model.coef_[1, 0]) < 0.3
    explanation = lc.explain(model, pd.DataFrame({"cause": [7], "noise": [7]}))
    model.fit(X, 1 - Y)
    strongest = explanation.reasons["copy"][0]
    assert strongest[:2] == ("cause", 7) and strongest.effect == pytest.approx(0.43, abs=0.1)


def test_a_word_is_taken_out_wherever_it_stands(run):
    data = lc.read_dataset("tickets.csv", tags="tags")
    Y, texts = (
        pd.DataFrame(data.Y, columns=data.label_names),
        ["Parcel late, my parcel", "late, my"],
    )
    table = pd.DataFrame({"message": texts, "plan": "free", "earlier_tickets": 9})
    for transformer, X, rows in [
        (lc.TableFeatures(), data.X, table),
        (TfidfVectorizer(), data.X["message"], texts),
    ]:
        model = lc.ProbabilisticClassifierChain(transformer=transformer).fit(X, Y)
        strongest = lc.explain(model, rows).reasons["shipping"][0]
        whole, without = model.predict_proba(rows)[:, data.label_names.index("shipping")]
        assert strongest.value == "parcel" and strongest.effect == pytest.approx(whole - without)


def test_the_command_lists_reasons_unless_told_not_to(run):
    run("train", "tickets.csv", "--tags", "tags", "-o", "model.lc")
    assert '"parcel" in message' in run("explain", "model.lc", "new_tickets.csv").out
    assert "raised" not in run("explain", "model.lc", "new_tickets.csv", "--reasons", 0).out
