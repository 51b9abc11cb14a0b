"""What a peer's script does: take weights and rows from one file, and put its answer in another."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression


def serve(predictor: Callable[[list[LogisticRegression]], Callable[[np.ndarray], Any]]) -> None:
    given, links, taken = np.load(sys.argv[1]), [], []
    for level, intercept in enumerate(given["intercept"]):
        link = LogisticRegression()
        link.coef_ = np.r_[given["coef"][level], given["label_coef"][level, :level]][None]
        link.intercept_, link.classes_ = np.array([intercept]), np.array([0, 1])
        links.append(link)
    predict, X = predictor(links), given["X"]
    for _ in range(3):
        start = time.perf_counter()
        labels = predict(X)
        taken.append(time.perf_counter() - start)
    np.savez(sys.argv[2], labels=labels, seconds=statistics.median(taken))
