"""The demo's data: images of digits, labelled with the segments that a display would light."""

import numpy as np
from sklearn.datasets import load_digits

from labelchain._io.dataset import Dataset

SEGMENTS = ["top", "upper right", "lower right", "bottom", "lower left", "upper left", "middle"]
_LIT = ["012345", "12", "01346", "01236", "1256", "02356", "023456", "012", "0123456", "012356"]


def digit_segments() -> Dataset:
    """Only 10 of the 128 label sets occur, so the labels depend strongly on each other."""
    digits = load_digits()
    patterns = np.array([[str(segment) in lit for segment in range(7)] for lit in _LIT], np.int64)
    return Dataset(digits.data, patterns[digits.target], list(digits.feature_names), SEGMENTS)
