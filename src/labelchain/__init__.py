"""Multi-label classification with probabilistic classifier chains and fast exact inference."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "2.0.0.dev0"

__all__ = [
    "AutoLinks",
    "Beam",
    "ChainEnsemble",
    "Constraints",
    "Costs",
    "Dataset",
    "EfficientMonteCarlo",
    "EpsilonApproximate",
    "Exact",
    "Exhaustive",
    "Explanation",
    "Floors",
    "Greedy",
    "LogisticLinks",
    "MonteCarlo",
    "MultiTargetChain",
    "ProbabilisticClassifierChain",
    "RbfFeatures",
    "Report",
    "ScoreLinks",
    "SearchBudgetWarning",
    "SearchResult",
    "TableFeatures",
    "evaluate",
    "explain",
    "fetch_dataset",
    "load",
    "read_dataset",
    "save",
]

# Names load on first use, so that `labelchain --help` imports neither numba nor scikit-learn.
_HOMES = {
    "AutoLinks": "_links.auto.learner",
    "MultiTargetChain": "_estimators.multi_target",
    "evaluate": "_api.evaluate",
    "Report": "_report.report",
    "Beam": "_search.strategies",
    "ChainEnsemble": "_estimators.ensemble",
    "Constraints": "_search.constraints",
    "Costs": "_decisions.losses.costs",
    "Floors": "_decisions.floors",
    "ScoreLinks": "_links.scores.learner",
    "Dataset": "_io.dataset",
    "EfficientMonteCarlo": "_search.strategies",
    "EpsilonApproximate": "_search.strategies",
    "Exact": "_search.strategies",
    "Exhaustive": "_search.strategies",
    "Explanation": "_report.explanation",
    "Greedy": "_search.strategies",
    "LogisticLinks": "_links.logistic",
    "MonteCarlo": "_search.strategies",
    "ProbabilisticClassifierChain": "_estimators.chain",
    "RbfFeatures": "_features.rbf",
    "SearchBudgetWarning": "_base.budget",
    "SearchResult": "_inference.results",
    "TableFeatures": "_features.table",
    "explain": "_api.explain",
    "fetch_dataset": "_datasets.catalogue",
    "load": "_storage.model_file",
    "read_dataset": "_io.read",
    "save": "_storage.model_file",
}

if TYPE_CHECKING:
    from labelchain._api.evaluate import evaluate
    from labelchain._api.explain import explain
    from labelchain._base.budget import SearchBudgetWarning
    from labelchain._datasets.catalogue import fetch_dataset
    from labelchain._decisions.floors import Floors
    from labelchain._decisions.losses.costs import Costs
    from labelchain._estimators.chain import ProbabilisticClassifierChain
    from labelchain._estimators.ensemble import ChainEnsemble
    from labelchain._estimators.multi_target import MultiTargetChain
    from labelchain._features.rbf import RbfFeatures
    from labelchain._features.table import TableFeatures
    from labelchain._inference.results import SearchResult
    from labelchain._io.dataset import Dataset
    from labelchain._io.read import read_dataset
    from labelchain._links.auto.learner import AutoLinks
    from labelchain._links.logistic import LogisticLinks
    from labelchain._links.scores.learner import ScoreLinks
    from labelchain._report.explanation import Explanation
    from labelchain._report.report import Report
    from labelchain._search.constraints import Constraints
    from labelchain._search.strategies import (
        Beam,
        EfficientMonteCarlo,
        EpsilonApproximate,
        Exact,
        Exhaustive,
        Greedy,
        MonteCarlo,
    )
    from labelchain._storage.model_file import load, save
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'labelchain' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"labelchain.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
