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
    "AutoLinks": "_auto.learner",
    "MultiTargetChain": "_model.multi_target",
    "evaluate": "_evaluation.evaluate",
    "Report": "_evaluation.report.report",
    "Beam": "_search.strategies",
    "ChainEnsemble": "_model.chain",
    "Constraints": "_search.constraints",
    "Costs": "_losses.costs",
    "Floors": "_calibration.floors",
    "ScoreLinks": "_auto.scores",
    "Dataset": "_files.dataset",
    "EfficientMonteCarlo": "_search.strategies",
    "EpsilonApproximate": "_search.strategies",
    "Exact": "_search.strategies",
    "Exhaustive": "_search.strategies",
    "Explanation": "_evaluation.explain.explanation",
    "Greedy": "_search.strategies",
    "LogisticLinks": "_links.logistic",
    "MonteCarlo": "_search.strategies",
    "ProbabilisticClassifierChain": "_model.chain",
    "RbfFeatures": "_features.rbf",
    "SearchBudgetWarning": "_util.errors",
    "SearchResult": "_model.inference.queries",
    "TableFeatures": "_features.table",
    "explain": "_evaluation.explain.explanation",
    "fetch_dataset": "_files.catalogue",
    "load": "_model.storage.model_file",
    "read_dataset": "_files.read",
    "save": "_model.storage.model_file",
}

if TYPE_CHECKING:
    from labelchain._auto.learner import AutoLinks
    from labelchain._auto.scores import ScoreLinks
    from labelchain._calibration.floors import Floors
    from labelchain._evaluation.evaluate import evaluate
    from labelchain._evaluation.explain.explanation import Explanation, explain
    from labelchain._evaluation.report.report import Report
    from labelchain._features.rbf import RbfFeatures
    from labelchain._features.table import TableFeatures
    from labelchain._files.catalogue import fetch_dataset
    from labelchain._files.dataset import Dataset
    from labelchain._files.read import read_dataset
    from labelchain._links.logistic import LogisticLinks
    from labelchain._losses.costs import Costs
    from labelchain._model.chain import ChainEnsemble, ProbabilisticClassifierChain
    from labelchain._model.inference.queries import SearchResult
    from labelchain._model.multi_target import MultiTargetChain
    from labelchain._model.storage.model_file import load, save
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
    from labelchain._util.errors import SearchBudgetWarning
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'labelchain' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"labelchain.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
