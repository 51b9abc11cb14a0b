"""Turning a scikit-learn `random_state` into a seed."""

from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from labelchain._util.arrays import RandomState

SEED_RANGE = 2**31 - 1


def random_seed(random_state: RandomState) -> int:
    """Return a seed for something that the user asked to be random; None gives a fresh one."""
    return int(check_random_state(random_state).randint(SEED_RANGE))


def fixed_seed(random_state: RandomState) -> int:
    """Return a seed for something that should repeat unless the user says otherwise."""
    return random_seed(0 if random_state is None else random_state)


def seed_unseeded(estimator: BaseEstimator, seed: int) -> None:
    """Set every `random_state` of an estimator, and of those inside it, that is still None."""
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            estimator.set_params(**{name: seed})
