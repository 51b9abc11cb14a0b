import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from labelchain._evaluation.predictions import Answers, Predictions, Probabilities, Variant
from labelchain._evaluation.report.report import predictions_frame
from labelchain._evaluation.report.wording import never_predicted
from labelchain._evaluation.results import Evaluation

RNG = np.random.default_rng(0)
CHANCES = RNG.beta(0.4, 0.9, (400, 5)) * [1, 1, 1, 0.4, 0]
TRUTH = (RNG.random(CHANCES.shape) < CHANCES).astype(float)
NOISY = np.clip(CHANCES + RNG.normal(0, 0.2, CHANCES.shape), 0.01, 0.99)


def evaluation(truth, *marginals, names=None, **more):
    answers = {}
    for number, proba in enumerate(marginals):
        log_proba, ones = np.log(np.maximum(proba, 1 - proba)).sum(axis=1), np.ones(len(truth))
        answers[Variant(f"learner {number}", "subset", "exact")] = Answers(
            (proba > 0.5).astype(np.int8),
            log_proba,
            ones,
            ones,
            1.0,
            None,
            Probabilities(proba, ones),
        )
    rows, names = np.arange(len(truth)), names or list("abcde"[: truth.shape[1]])
    return Evaluation(Predictions(rows, rows, truth, names, answers, **more), truth, len(rows), "")


def results(*arguments, **more):
    return evaluation(*arguments, **more).to_json()["results"]


def test_every_metric_equals_scikit_learns():
    (found,), predicted = results(TRUTH, CHANCES), CHANCES > 0.5
    stated, right = np.maximum(CHANCES, 1 - CHANCES).prod(axis=1), (predicted == TRUTH).all(axis=1)
    sizes = np.histogram(stated, np.linspace(0, 1, 11))[0]
    gaps = np.abs(np.subtract(*calibration_curve(right, stated, n_bins=10)))
    expected = {
        "subset_loss": metrics.zero_one_loss(TRUTH, predicted),
        "hamming_loss": metrics.hamming_loss(TRUTH, predicted),
        "f1": metrics.f1_score(TRUTH, predicted, average="samples", zero_division=1),
        "micro_f1": metrics.f1_score(TRUTH, predicted, average="micro"),
        "macro_f1": metrics.f1_score(TRUTH, predicted, average="macro", zero_division=0),
        "average_precision": metrics.average_precision_score(TRUTH, CHANCES, average="micro"),
        "log_loss": metrics.log_loss(TRUTH.ravel(), CHANCES.ravel()),
        "calibration_error": np.average(gaps, weights=sizes[sizes > 0]),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    by_label = metrics.precision_recall_fscore_support(TRUTH, predicted, zero_division=0)
    for name, values in zip(["precision", "recall", "f1", "support"], by_label, strict=True):
        assert [label[name] for label in found["per_label"]] == pytest.approx(values)
    assert found["never_predicted"] == ["d", "e"]


def test_a_label_that_is_ranked_backwards_counts_in_the_mean_of_the_never_predicted():
    truth, proba = np.array([[1.0] * 4, [0] * 4]), np.array([[0.4, 0.4, 0.4, 0.1], [0.2] * 4])
    found = evaluation(truth, proba)
    assert "mean ROC AUC is 75.0%" in list(never_predicted(found, found.predictions.featured[0]))[1]


def test_unknown_labels_are_left_out():
    nan = np.nan
    truth = np.array([[1, nan, 0, nan], [nan] * 4, [1, 1, nan, nan]])
    proba = np.array([[0.9, 0.8, 0.4, 0.9], [0.9] * 4, [0.7, 0.2, 0.9, 0.9]])
    (found,) = results(truth, proba)
    expected = {
        "subset_loss": 1 / 2,
        "hamming_loss": 1 / 4,
        "f1": (1 + 2 / 3) / 2,
        "micro_f1": 4 / 5,
        "macro_f1": 1 / 3,
        "average_precision": (1 + 1 + 3 / 4) / 3,
        "log_loss": -np.log([0.9, 0.6, 0.7, 0.2]).mean(),
        "calibration_error": None,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert [label["support"] for label in found["per_label"]] == [2, 1, 0, 0]


def test_calibration_error_uses_only_complete_rows():
    truth = TRUTH.copy()
    truth[200:, 0] = np.nan
    (partly,), (complete,) = results(truth, NOISY), results(TRUTH[:200], NOISY[:200])
    assert partly["calibration_error"] == pytest.approx(complete["calibration_error"])


@pytest.mark.parametrize("name", ["subset_loss", "macro_f1", "average_precision", "ndcg_at_5", "c"])
def test_intervals_agree_with_scipys_bootstrap(name):
    score = {
        "subset_loss": lambda truth, proba: (truth != (proba > 0.5)).any(axis=1).mean(),
        "macro_f1": lambda truth, proba: metrics.f1_score(
            truth, proba > 0.5, average="macro", zero_division=0
        ),
        "average_precision": lambda truth, proba: metrics.average_precision_score(
            truth.ravel(), proba.ravel()
        ),
        "ndcg_at_5": lambda truth, proba: metrics.ndcg_score(truth, proba, k=5, ignore_ties=True),
        "c": lambda truth, proba: metrics.f1_score(truth[:, 2], proba[:, 2] > 0.5),
    }[name]
    low, high = stats.bootstrap(
        [np.arange(len(TRUTH))],
        lambda rows: score(TRUTH[rows], NOISY[rows]) - score(TRUTH[rows], CHANCES[rows]),
        n_resamples=300,
        method="percentile",
        random_state=1,
    ).confidence_interval
    result = results(TRUTH, CHANCES, NOISY)[1]
    found = (result["differences"] | {one["label"]: one for one in result["label_differences"]})[
        name
    ]
    assert [found["low"], found["high"]] == pytest.approx([low, high], abs=0.15 * (high - low))


def test_copies_of_a_row_do_not_narrow_an_interval_if_they_are_a_group():
    def width(*arrays, **more):
        interval = results(*arrays, **more)[1]["differences"]["hamming_loss"]
        return interval["high"] - interval["low"]

    copies = [array.repeat(9, axis=0) for array in (TRUTH, CHANCES, NOISY)]
    alone = width(TRUTH, CHANCES, NOISY)
    assert width(*copies, groups=np.arange(400).repeat(9)) == pytest.approx(alone)
    assert width(*copies) == pytest.approx(alone / 3, rel=0.2)


def test_a_target_has_an_accuracy_and_one_column():
    truth = np.array([[1, 0, 1], [0, 1, 0], [np.nan, np.nan, 1]])
    proba = np.array([[0.9, 0.1, 0.9], [0.8, 0.2, 0.1], [0.3, 0.7, 0.9]])
    found = evaluation(truth, proba, names=["team=a=1", "team=b", "late"], targets={"team": [0, 1]})
    ((setting, result),) = found.results.items()
    assert result["accuracy"] == {"team": 0.5}
    frame = predictions_frame(found.predictions, setting)
    assert frame["team"].tolist() == ["a=1", "a=1", "b"] and "team=b" not in frame
    assert frame["true(team)"].fillna("?").tolist() == ["a=1", "b", "?"]


@pytest.mark.parametrize(("digits", "unknown"), [(9, 0), (1, 0), (0, 0), (1, 0.3)])
def test_ranking_metrics_equal_scikit_learns(digits, unknown, monkeypatch):
    monkeypatch.setattr("labelchain._evaluation.metrics._CELLS_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    proba = rng.random((60, 7))
    truth = (rng.random(proba.shape) < proba * np.linspace(0, 3, 60)[:, None]).astype(float)
    truth[rng.random(proba.shape) < unknown], proba = np.nan, proba.round(digits)
    truth[0] = np.nan

    def of_row(truth, proba):
        """Precision is the mean over every order that the ties allow."""
        ties = [truth[proba == value] for value in np.unique(proba)[::-1]]
        orders = itertools.product(*(set(itertools.permutations(tie)) for tie in ties))
        ranked = np.array([np.concatenate(order) for order in orders])
        return [
            *(ranked[:, :k].mean() for k in (1, 3, 5)),
            metrics.ndcg_score([truth], [proba], k=5) if len(truth) > 1 else truth[0],
            metrics.label_ranking_average_precision_score([truth], [proba])
            if len(truth) > 1
            else 1,
        ]

    rows = [of_row(y[y == y], p[y == y]) for y, p in zip(truth[1:], proba[1:], strict=True)]
    (found,) = results(truth, proba, names=list("abcdefg"))
    keys = [*(f"precision_at_{k}" for k in "135"), "ndcg_at_5", "lrap"]
    assert [found[key] for key in keys] == pytest.approx(np.mean(rows, axis=0))
