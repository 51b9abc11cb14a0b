"""Multi-label classification with probabilistic classifier chains and fast exact inference."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "2.0.0"

# Names load on first use, so that `labelchain --help` imports neither numba nor scikit-learn.
_HOMES = {
    "AutoLinks": "_auto.learner",
    "Beam": "_search.strategies",
    "ChainEnsemble": "_model.chain",
    "ChainPipeline": "_model.adapters",
    "Constraints": "_search.constraints",
    "Costs": "_losses.costs",
    "Dataset": "_files.dataset",
    "EfficientMonteCarlo": "_search.strategies",
    "EpsilonApproximate": "_search.strategies",
    "Exact": "_search.strategies",
    "Exhaustive": "_search.strategies",
    "Explanation": "_evaluation.explain.explanation",
    "Floors": "_calibration.floors",
    "Greedy": "_search.strategies",
    "Inspection": "_evaluation.explain.inspection",
    "LogisticLinks": "_links.logistic",
    "MonteCarlo": "_search.strategies",
    "MultiTargetChain": "_model.multi_target",
    "OneLabel": "_model.adapters",
    "ProbabilisticClassifierChain": "_model.chain",
    "RbfFeatures": "_features.rbf",
    "Report": "_evaluation.report.report",
    "ScoreLinks": "_auto.scores",
    "SearchBudgetWarning": "_util.errors",
    "SearchResult": "_model.inference.queries",
    "TableFeatures": "_features.table",
    "evaluate": "_evaluation.evaluate",
    "explain": "_evaluation.explain.explanation",
    "fetch_dataset": "_files.catalogue",
    "inspect": "_evaluation.explain.inspection",
    "load": "_model.storage.model_file",
    "read_dataset": "_files.read",
    "save": "_model.storage.model_file",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    # "X as X" tells a type checker that the name is public.
    from labelchain._auto.learner import AutoLinks as AutoLinks
    from labelchain._auto.scores import ScoreLinks as ScoreLinks
    from labelchain._calibration.floors import Floors as Floors
    from labelchain._evaluation.evaluate import evaluate as evaluate
    from labelchain._evaluation.explain.explanation import Explanation as Explanation
    from labelchain._evaluation.explain.explanation import explain as explain
    from labelchain._evaluation.explain.inspection import Inspection as Inspection
    from labelchain._evaluation.explain.inspection import inspect as inspect
    from labelchain._evaluation.report.report import Report as Report
    from labelchain._features.rbf import RbfFeatures as RbfFeatures
    from labelchain._features.table import TableFeatures as TableFeatures
    from labelchain._files.catalogue import fetch_dataset as fetch_dataset
    from labelchain._files.dataset import Dataset as Dataset
    from labelchain._files.read import read_dataset as read_dataset
    from labelchain._links.logistic import LogisticLinks as LogisticLinks
    from labelchain._losses.costs import Costs as Costs
    from labelchain._model.adapters import ChainPipeline as ChainPipeline
    from labelchain._model.adapters import OneLabel as OneLabel
    from labelchain._model.chain import ChainEnsemble as ChainEnsemble
    from labelchain._model.chain import ProbabilisticClassifierChain as ProbabilisticClassifierChain
    from labelchain._model.inference.queries import SearchResult as SearchResult
    from labelchain._model.multi_target import MultiTargetChain as MultiTargetChain
    from labelchain._model.storage.model_file import load as load
    from labelchain._model.storage.model_file import save as save
    from labelchain._search.constraints import Constraints as Constraints
    from labelchain._search.strategies import Beam as Beam
    from labelchain._search.strategies import EfficientMonteCarlo as EfficientMonteCarlo
    from labelchain._search.strategies import EpsilonApproximate as EpsilonApproximate
    from labelchain._search.strategies import Exact as Exact
    from labelchain._search.strategies import Exhaustive as Exhaustive
    from labelchain._search.strategies import Greedy as Greedy
    from labelchain._search.strategies import MonteCarlo as MonteCarlo
    from labelchain._util.errors import SearchBudgetWarning as SearchBudgetWarning
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'labelchain' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"labelchain.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
