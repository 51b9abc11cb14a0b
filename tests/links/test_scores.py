"""The learner for another model's scores."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

import labelchain as lc
from labelchain._auto.scores import paired_columns
from labelchain._model.predictor import fitted_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LABELS = ["joy", "anger", "fear", "no fear"]


def chain(**params):
    return lc.ProbabilisticClassifierChain(lc.ScoreLinks(), **params)


def scored(n_rows, seed=0, n_labels=4):
    """Return the true logits of independent labels, and those labels."""
    rng = np.random.default_rng(seed)
    z = rng.normal(-1, 2, (n_rows, n_labels))
    return z, (rng.random(z.shape) < expit(z)).astype(int)


@pytest.mark.parametrize(
    "distort", [lambda z: 3 * z + 2, lambda z: expit(2 * z - 1), lambda z: 500 - 40 * z]
)
def test_distorted_scores_give_back_the_true_probabilities(distort):
    (z, Y), (new, _) = scored(600), scored(500, 1)
    model = chain().fit(distort(z), Y)
    assert np.abs(model.predict_proba(distort(new)) - expit(new)).mean() < 0.025


def test_it_learns_that_labels_exclude_each_other_from_few_rows():
    rng = np.random.default_rng(0)
    Y = np.eye(8, dtype=int)[rng.integers(8, size=2060)]
    z = 2 * Y + rng.normal(size=Y.shape) - 1
    best = (z[60:].argmax(axis=1) == Y[60:].argmax(axis=1)).mean()
    assert chain().fit(z[:60], Y[:60]).score(z[60:], Y[60:]) > best - 0.03


@pytest.mark.parametrize(
    ("names", "labels", "columns"),
    [
        (["p(fear)", "p(No_Fear)", "p(joy)", "p(anger)"], LABELS, [2, 3, 0, 1]),
        (["logit_b", "logit_ab", "logit_a"], ["y_a", "y_b", "y_ab"], [2, 0, 1]),
        (["scoreC#", "scoreC", "scoreC++"], ["C", "C++", "C#"], [1, 2, 0]),
        (["no_fear_p", "llm anger", "fear", "joy.1"], LABELS, [3, 1, 2, 0]),
        (["joy", "rage", "fear", "calm"], LABELS, [0, 1, 2, 3]),
        (["s3", "s2", "s1", "s0"], LABELS, [0, 1, 2, 3]),
        (["x1", "x0"], ["y0", "y1"], [0, 1]),
    ],
)
def test_columns_go_by_name_where_names_show_the_labels(names, labels, columns):
    assert paired_columns(len(names), names, labels).tolist() == columns


def test_shuffled_named_columns_give_the_same_model():
    z, Y = scored(200)
    frame, named = (
        pd.DataFrame(z, columns=LABELS).add_prefix("logit_"),
        pd.DataFrame(Y, columns=LABELS),
    )
    shuffled = frame.iloc[:, [2, 0, 3, 1]]
    model = chain(order="random", random_state=0).fit(shuffled, named)
    expected = chain(order="random", random_state=0).fit(z, Y)
    assert model.predict_proba(shuffled) == pytest.approx(expected.predict_proba(z))
    tags = [[LABELS[at] for at in np.flatnonzero(row)] for row in expected.predict(z[:9])]
    assert model.predict_tags(frame[:9].to_dict("records")) == tags


def test_bad_scores_are_refused_by_name():
    z, Y = scored(50)
    frame, Y = pd.DataFrame(expit(z), columns=LABELS), pd.DataFrame(Y, columns=LABELS)
    model = chain().fit(frame, Y)
    for call, message in [
        (lambda: chain().fit(frame.assign(age=1), Y), "5 columns and 4 labels.*'age'"),
        (lambda: chain().fit(frame.iloc[:, 1:], Y), "No column names 'joy'"),
        (lambda: chain().fit(frame.set_axis(["anger", "a", "b", "c"], axis=1), Y), "order"),
        (lambda: chain().fit(frame.assign(joy="high"), Y), "'joy' does not hold numbers"),
        (lambda: chain().fit(frame.assign(fear=np.nan), Y), "'fear' is missing"),
        (lambda: chain().fit(frame[:4], Y[:4]), "at least 5 rows"),
        (lambda: lc.MultiTargetChain(lc.ScoreLinks()).fit(frame, Y), "not for multi-class"),
        (lambda: model.predict(frame.assign(fear=np.nan)), "'fear' is missing"),
        (lambda: model.predict(frame.assign(joy=-2.0)), "'joy' is outside 0 to 1"),
        (lambda: model.predict(z[:, :3] * 0), "3 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("pack", [np.asarray, sparse.csr_array])
def test_equal_answers_of_0_and_1_are_not_copies(pack):
    rng = np.random.default_rng(0)
    Y = (rng.random((700, 12)) < 0.1).astype(int)
    answers = Y ^ (rng.random(Y.shape) < 0.01)
    model = chain().fit(pack(answers[:300]), Y[:300])
    assert fitted_of(model).findings.calibration.n_rows == 300
    model.calibrate(pack(answers[300:]), Y[300:])  # Nor are they taken for training rows.
    assert fitted_of(model).findings.calibration.n_rows > 400
    assert model.accept(pack(answers), 0.8).mean() > 0.9
    lc.evaluate(model, answers, Y, cv=2)


def test_equal_rows_of_fine_scores_are_copies():
    z, Y = scored(100)
    rows = np.arange(100).repeat(3)
    model = chain().fit(z[rows], Y[rows])
    assert fitted_of(model).findings.calibration.n_rows == 100
    with pytest.raises(ValueError, match="equal training rows"):
        model.calibrate(z, Y)


def test_a_rare_labels_first_high_score_is_familiar():
    z, Y = scored(200)
    z[:, 0], Y[:, 0] = z[:, 0] / 20 - 6, 0
    assert chain().fit(z, Y).familiar([[3.0, 0, 0, -1], [90.0, 0, 0, 0]]).tolist() == [True, False]


@pytest.mark.parametrize("scale", [lambda z: z, lambda z: (100 * expit(z)).round()])
def test_probabilities_are_never_accepted_by_a_model_of_another_scale(scale, tmp_path):
    z, Y = scored(400, n_labels=6)
    lc.save(chain().fit(scale(z), Y), tmp_path / "m.lc")
    model, new = lc.load(tmp_path / "m.lc"), scored(200, seed=1, n_labels=6)[0]
    assert model.familiar(scale(new)).mean() > 0.97
    with pytest.raises(ValueError, match="as probabilities do"):
        model.predict(expit(new[:4]))
    # Among other rows, one of probabilities could be chance.
    mixed = np.vstack([scale(new[:1]), expit(new)])
    assert not model.familiar(mixed)[1:].any()
    assert model.answer(mixed[:2], accept=0.1)[1]["accepted"] is False


def test_a_few_logits_that_lie_in_0_to_1_by_chance_are_answered():
    z, Y = scored(400, n_labels=2)
    assert chain().fit(z, Y).predict([[0.2, 0.9]] * 50).shape == (50, 2)


def test_scores_that_often_lie_in_0_to_1_stay_familiar():
    z, Y = scored(400)
    cosines = 1.1 * expit(z) - 0.02
    assert chain().fit(cosines, Y).familiar(cosines).all()


def test_an_ensemble_keeps_a_hierarchy_and_has_thresholds():
    z, Y = scored(200)
    model = lc.ChainEnsemble(chain(hierarchy={1: 0}), 2).fit(z, Y)
    answers = model.set_params(chain__loss="macro-f1").predict(z)
    assert (answers[:, 1] <= answers[:, 0]).all() and answers[:, 1].any()
    assert len(model.thresholds_) == 4 and len(model.cover(z, 0.8)) == 200


def test_the_command_line_prints_the_pairing_and_ranks_labels(run):
    printed = run("train", "scores.csv", "--tags", "tags", "--learner", "scores", "-o", "m.lc").out
    assert "p_bug → bug" in printed and "probabilities" in printed
    run("predict", "m.lc", "new_scores.csv", "--marginals", "--ranked", 99, "-o", "out.csv")
    for _, row in pd.read_csv("out.csv").iterrows():
        falling = row.filter(like="p(").sort_values(ascending=False)
        assert [f"p({label})" for label in row.filter(like="_label")] == list(falling.index)
        assert list(row.filter(like="_probability")) == list(falling)
    header = run("predict", "m.lc", "new_scores.csv", "--ranked", 1).out.splitlines()[0]
    assert header.endswith("urgent,rank1_label,rank1_probability")


def test_top_k_lists_the_likeliest_sets_whatever_rule_training_chose():
    truth = np.eye(3, dtype=int)[np.arange(300) % 3]
    model = chain().fit(3 * truth + np.random.default_rng(0).normal(size=(300, 3)), truth)
    rows, sets = np.array([[-9.0, -9, -8], [9, 9, -9]]), np.array([*np.ndindex(2, 2, 2)])
    log_proba = np.array([model.joint_log_proba(rows, [one, one]) for one in sets]).T
    assert model.top_k(rows, 8).log_proba == pytest.approx(-np.sort(-log_proba))
    assert model.predict(rows).sum(axis=1).min() == 1
    assert lc.explain(model, rows).top[0][1] == pytest.approx(np.exp(log_proba[0].max()))
