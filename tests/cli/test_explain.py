import numpy as np
import pytest
from oracle import BACK_ENDS, RandomChain, dependent_labels, obeys

import labelchain as lc


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("seed", range(6))
def test_the_explanation_and_its_tree_match_brute_force(back_end, seed):
    chain = RandomChain(seed, n_labels=5)
    rules = lc.Constraints(max_labels=2, excludes=[(0, 1)]) if seed % 2 else lc.Constraints()
    explanation = lc.explain(chain.model(back_end, constraints=rules), chain.X, 2, k=3)
    truth = chain.distribution(chain.X[2])
    ranked = sorted((y for y in truth if obeys(y, rules)), key=truth.get, reverse=True)[:3]
    assert [labels for labels, _ in explanation.top] == [
        tuple(f"y{j}" for j in np.flatnonzero(y)) for y in ranked
    ]
    assert [p for _, p in explanation.top] == pytest.approx([truth[y] for y in ranked])
    for prefix, log_proba in explanation._tree.log_proba.items():
        below = [y for y in truth if tuple(np.array(y)[chain.order][: len(prefix)]) == prefix]
        assert np.exp(log_proba) == pytest.approx(sum(map(truth.get, below)))
        assert any(obeys(y, rules) for y in below)


def test_the_picture_folds_quiet_labels():
    chain = RandomChain(0, n_labels=50, scale=0.4, bias=-4)
    figure = lc.explain(chain.model("compiled"), chain.X).figure()
    captions = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    folded = [int(caption[1:].split()[0]) for caption in captions if caption.endswith("at 0)")]
    assert len(captions) < 35 and len(captions) - len(folded) + sum(folded) == 50


def test_an_ensemble_is_explained_by_its_mixture(tmp_path):
    X, Y = dependent_labels()
    model = lc.ChainEnsemble(n_chains=3).fit(X, Y)
    explanation = lc.explain(model, X, 4)
    assert list(explanation.marginals.values()) == pytest.approx(model.predict_proba(X)[4])
    explanation.save(tmp_path / "tree.png")
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "params", [{"loss": "macro-f1"}, {"loss": "f1"}, {"inference": "mc:1"}], ids=str
)
def test_the_explanation_shows_what_predict_gives(run, params):
    data = lc.read_dataset("tickets.csv", tags="tags")
    model = lc.ProbabilisticClassifierChain(
        lc.LogisticLinks(3.0), transformer=lc.TableFeatures(), random_state=0, **params
    )
    predicted = model.fit(data.X, data.Y).predict(data.X)
    row = np.flatnonzero((predicted != model.search(data.X, "exact").labels).any(axis=1))[-1]
    expected = tuple(f"y{at}" for at in np.flatnonzero(predicted[row]))
    explanation = lc.explain(model, data.X, row)
    assert explanation.predicted[0] == expected != explanation.top[0][0]
    assert "predict gives" in explanation.figure().axes[0].get_title()
    lc.save(model, "model.lc")
    text = run("explain", "model.lc", "tickets.csv", "--row", row).out
    line = next(line for line in text.splitlines() if f"predicted ({model.loss})" in line)
    assert line.rstrip().endswith("  " + ("; ".join(expected) or "(no labels)"))
    assert ("threshold" in text) == (model.loss == "macro-f1")
    if thresholds := explanation.thresholds:
        assert expected == tuple(n for n, p in explanation.marginals.items() if p > thresholds[n])


def test_a_row_is_explained_even_where_predict_refuses():
    X, Y = dependent_labels()
    model = lc.ProbabilisticClassifierChain().fit(X, Y).set_params(loss="macro-f1")
    with pytest.warns(UserWarning, match="needs thresholds"):
        explanation = lc.explain(model, X)
    assert explanation.predicted is None and explanation.top
