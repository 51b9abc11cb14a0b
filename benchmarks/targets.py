"""Multi-class targets and hierarchies."""

from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics import average_precision_score
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import labelchain as lc
from benchmarks.auto import EMBEDDING, SEED, auto_chain
from benchmarks.data import clinc, funcat, thyroid
from benchmarks.harness import Rows, medians, require, seconds, times
from benchmarks.rivals import Powerset, folds
from benchmarks.sklearn_versions import logistic

# Giunchiglia and Lukasiewicz, 2020.
C_HMCNN = {"eisen": 0.306, "cellcycle": 0.255}


def _auto(embedding: str | None = None) -> lc.MultiTargetChain:
    return lc.MultiTargetChain(lc.AutoLinks(None, embedding), random_state=SEED)


def intents() -> Rows:
    (texts, Y), (test_texts, Y_test) = clinc("train"), clinc("test")
    domain_of = dict(zip(Y["intent"], Y["domain"], strict=True))
    for embedding in (None, EMBEDDING):
        predicted = _auto(embedding).fit(texts, Y).predict(test_texts)
        clashes = np.mean([domain_of[intent] != domain for domain, intent in predicted])
        yield {
            "clinc": "auto" + ", `--embed`" * bool(embedding),
            "both right": f"{(predicted == Y_test.to_numpy()).all(axis=1).mean():.1%}",
            "intent of another domain": f"{clashes:.2%}",
        }


def diagnoses() -> Rows:
    X, Y = thyroid()
    # scikit-learn's chain refuses missing values, so the rivals get them filled in and flagged.
    filled = partial(make_pipeline, SimpleImputer(add_indicator=True))
    boosted = partial(LGBMClassifier, n_jobs=1, verbose=-1)
    trees = ExtraTreesClassifier(200, random_state=0)
    models = {
        "auto": _auto(),
        "LightGBM chain, `reg_lambda=1`": filled(ClassifierChain(boosted(reg_lambda=1))),
        "extra trees on combinations": Powerset(lambda X: filled(trees)),
    }
    for name, model in models.items():
        n_wrong = sum(
            (model.fit(X[train], Y[train]).predict(X[test]) != Y[test]).any(axis=1).sum()
            for train, test in folds(len(Y), SEED)
        )
        yield {"thyroid": name, "subset loss": f"{100 * n_wrong / len(Y):.2f}"}


def class_speed() -> Rows:
    """Exact search against scikit-learn's greedy chain, on the same softmax weights."""
    X, Y = thyroid()
    X = make_pipeline(SimpleImputer(), StandardScaler()).fit_transform(X)
    (texts, classes), words = clinc("train"), TfidfVectorizer()
    codes = classes.apply(lambda column: pd.factorize(column)[0]).to_numpy()
    cases = {
        "thyroid": (X, Y, X),
        "clinc": (words.fit_transform(texts), codes, words.transform(clinc("test")[0])),
    }
    for name, (X, Y, X_test) in cases.items():
        theirs = ClassifierChain(logistic(10.0)).fit(X, Y)
        ours = lc.MultiTargetChain.from_sklearn(theirs)
        require((ours.search(X_test, "greedy").labels == theirs.predict(X_test)).all(), name)
        taken = medians(partial(ours.predict, X_test), partial(theirs.predict, X_test))
        yield {
            "data set": f"{name}, {X_test.shape[0]:,} rows",
            "exact": seconds(taken[0]),
            "scikit-learn, greedy": seconds(taken[1]),
            "faster": times(taken[1] / taken[0]),
            "proved": f"{ours.search(X_test).optimal.mean():.1%}",
        }


def hierarchies() -> Rows:
    """Trained on the train and valid files of FunCat, and scored on its test file."""
    for name, published in C_HMCNN.items():
        train, valid, test = (funcat(name, part) for part in ("train", "valid", "test"))
        X, Y = np.vstack([train.X, valid.X]), np.vstack([train.Y, valid.Y])
        chain = auto_chain(hierarchy=train.hierarchy)
        marginals = chain.fit(X, pd.DataFrame(Y, columns=train.label_names)).predict_proba(test.X)
        yield {
            "data set": f"{name}, {Y.shape[1]} labels",
            "auto": f"{average_precision_score(test.Y, marginals, average='micro'):.3f}",
            "C-HMCNN": f"{published:.3f}",
        }
