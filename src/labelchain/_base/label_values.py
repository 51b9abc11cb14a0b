"""What links learn from: int8 labels that are 0, 1 or UNKNOWN."""

import numpy as np

UNKNOWN = -1
NOT_CONSTANT = -1


def constant_logit(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Return the logit of a link with no inputs.

    Half a row is added to each class, so that a class never seen is unlikely, not impossible.
    """
    return np.log((positive + 0.5) / (negative + 0.5))


def class_weights(Y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the total weight of each label's positive rows, and of its negative rows."""
    return np.einsum("i,ij->j", weight, Y == 1), np.einsum("i,ij->j", weight, Y == 0)


def constant_logits(Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `constant_logit` for each label. One that is never known counts as always 0."""
    # Half a row would outweigh weights that are shares of 1.
    weight = weight / min(1, weight.mean())
    positive, negative = class_weights(Y, weight)
    return constant_logit(positive, np.where(positive + negative > 0, negative, weight.sum()))


def constant_values(Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the only value that each label takes, or NOT_CONSTANT."""
    positive, negative = class_weights(Y, weight)
    return np.select([positive == 0, negative == 0], [0, 1], NOT_CONSTANT).astype(np.int8)


def as_inputs(Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the labels as later links see them: an unknown one is its label's rate."""
    if Y.min() > UNKNOWN:
        return Y
    positive, negative = class_weights(Y, weight)
    rate = np.divide(positive, positive + negative, out=np.zeros(len(positive)), where=positive > 0)
    return np.where(Y == UNKNOWN, rate.astype(np.float32), Y)
