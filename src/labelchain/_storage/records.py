"""Each of our own types as a record of plain values, and back.

The names and fields here are the file format. Loading builds nothing that is not listed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from labelchain._base.errors import InputError, check_count
from labelchain._base.limits import MAX_CHAINS, MAX_FEATURES, MAX_LABELS
from labelchain._data.features import NumberFeatures, TableFeatures
from labelchain._data.rbf import RbfFeatures
from labelchain._data.schema import Schema
from labelchain._data.state import are_names
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.member import Member
from labelchain._estimators.mixture import Mixture
from labelchain._links.generic import GenericLinks
from labelchain._links.inputs import check_sparse_structure
from labelchain._links.linear import LinearLinks
from labelchain._links.logistic import LogisticLinks
from labelchain._links.plain_trees import Nodes, PlainTrees
from labelchain._search.constraints import Constraints
from labelchain._search.parsing import STRATEGIES

Fields = dict[str, Any]


class Record(NamedTuple):
    kind: type
    fields: Callable[[Any], Fields]
    build: Callable[..., Any]


def _attributes(kind: type, *names: str, build: Callable[..., Any] | None = None) -> Record:
    return Record(kind, lambda value: {name: getattr(value, name) for name in names}, build or kind)


def _estimator(kind: Any, state: Callable[[Any], Fields], restore: Callable[..., Any]) -> Record:
    """An estimator is its parameters and, once fitted, its state."""

    def fields(estimator: Any) -> Fields:
        fitted = any(name.endswith("_") for name in vars(estimator))
        return {
            "params": estimator.get_params(False),
            "state": state(estimator) if fitted else None,
        }

    def build(params: Fields, state: Fields | None) -> Any:
        return kind(**params) if state is None else restore(kind(**params), **state)

    return Record(kind, fields, build)


def _transformer(kind: Any) -> Record:
    def restore(unfitted: Any, **state: Any) -> Any:
        return kind.from_state(state).set_params(**unfitted.get_params())

    return _estimator(kind, kind.to_state, restore)


def _model_state(model: Any) -> Fields:
    mixture, names = model._mixture, getattr(model, "feature_names_in_", None)
    schema = model._schema
    return {
        "chains": [{"links": member.links, "order": member.order} for member in mixture.members],
        "label_names": mixture.label_names,
        "seen": mixture.seen,
        "seed": mixture.seed,
        "n_features": getattr(model, "n_features_in_", None),
        "feature_names": None if names is None else list(names),
        "transformer": model.transformer_,
        "schema": None if schema is None else schema.to_json(),
    }


def _restore_model(model: Any, **state: Any) -> Any:
    label_names, seen, names = state["label_names"], state["seen"], state["feature_names"]
    check_count("the number of chains", len(state["chains"]), 1, MAX_CHAINS)
    check_count("the number of labels", len(label_names), 1, MAX_LABELS)
    if not are_names(label_names) or seen.dtype != np.uint8:
        raise InputError("The labels are malformed.")
    if not isinstance(model._options, ProbabilisticClassifierChain):
        raise InputError("The ensemble has no chain.")
    _require_method([state["transformer"]], "transform")
    members = [Member(**chain) for chain in state["chains"]]
    seed = check_count("the seed", state["seed"], 0, 2**32)
    model._adopt(Mixture(members, label_names, seen, seed), state["transformer"])
    if state["n_features"] is not None or state["transformer"] is None:
        model.n_features_in_ = check_count("n_features", state["n_features"], 1, MAX_FEATURES + 1)
    if names is not None:
        if not are_names(names) or len(names) != model.n_features_in_:
            raise InputError("The feature names are malformed.")
        model.feature_names_in_ = np.array(names, object)
    if state["schema"] is not None:
        model._schema = Schema.from_json(state["schema"])
    return model


def _logistic_state(link: LogisticLinks) -> Fields:
    return {name: value for name, value in vars(link).items() if name.endswith("_")}


def _restore_logistic(link: LogisticLinks, **state: Any) -> LogisticLinks:
    for name in {
        "classes_",
        "coef_",
        "intercept_",
        "C_",
        "n_iter_",
        "n_features_in_",
        "feature_names_in_",
    } & set(state):
        setattr(link, name, state[name])
    return link


def _trees_state(trees: PlainTrees) -> Fields:
    return {**trees.nodes_._asdict(), "offset": trees.offset_, "n_features": trees.n_features_in_}


def _restore_trees(trees: PlainTrees, offset: float, n_features: int, **nodes: Any) -> PlainTrees:
    return trees.adopt(Nodes(**nodes), offset, n_features)


def _require_method(estimators: list[Any], method: str) -> None:
    if not all(part is None or hasattr(part, method) for part in estimators):
        raise InputError(f"An estimator has no {method}.")


def _build_pipeline(steps: list[tuple[str, Any]]) -> Pipeline:
    *transformers, last = (None if step == "passthrough" else step for _, step in steps)
    _require_method(transformers, "transform")
    _require_method([last], "fit")
    return Pipeline([(str(name), step) for name, step in steps])


def _build_generic(estimators: list[Any], input_names: Any, **fields: Any) -> GenericLinks:
    _require_method(estimators, "predict_proba")
    if not all(link is None or set(link.classes_) <= {0, 1} for link in estimators):
        raise InputError("A link is not a fitted classifier of 0 and 1.")
    if input_names is not None and not (
        are_names(input_names) and len(input_names) == len(estimators)
    ):
        raise InputError("The links' input names are malformed.")
    return GenericLinks(list(estimators), input_names=input_names, **fields)


def _build_csr(data: Any, indices: Any, indptr: Any, shape: Any) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    check_sparse_structure(matrix)
    return matrix


RECORDS: dict[str, Record] = {
    "chain": _estimator(ProbabilisticClassifierChain, _model_state, _restore_model),
    "ensemble": _estimator(ChainEnsemble, _model_state, _restore_model),
    "linear_links": _attributes(LinearLinks, "weights", "intercept", "coupling", "C"),
    "generic_links": _attributes(
        GenericLinks,
        "estimators",
        "constants",
        "logits",
        "input_names",
        "chained",
        build=_build_generic,
    ),
    "logistic": _estimator(LogisticLinks, _logistic_state, _restore_logistic),
    "trees": _estimator(PlainTrees, _trees_state, _restore_trees),
    "table_features": _transformer(TableFeatures),
    "number_features": _transformer(NumberFeatures),
    "rbf_features": _transformer(RbfFeatures),
    "pipeline": _attributes(Pipeline, "steps", build=_build_pipeline),
    "constraints": Record(Constraints, vars, Constraints),
    "csr": _attributes(sparse.csr_array, "data", "indices", "indptr", "shape", build=_build_csr),
    **{name: Record(kind, vars, kind) for name, kind in STRATEGIES.items()},
}
