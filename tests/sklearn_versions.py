"""scikit-learn's logistic regression, spelled as the installed version wants it."""

from sklearn.linear_model import LogisticRegression


def logistic(C=1.0, **params):
    """From 1.10 the penalty is `alpha`, which is 1 / C."""
    link = LogisticRegression(**params)
    return link.set_params(**({"alpha": 1 / C} if hasattr(link, "alpha") else {"C": C}))
