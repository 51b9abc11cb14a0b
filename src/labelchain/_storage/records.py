"""Each storable type as a record of plain values, and back.

The names and fields are the file format. Loading builds nothing that is not listed here or marked
with `stored_as`.
"""

import dataclasses
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

# Importing a part is what marks it.
import labelchain._features.rbf
import labelchain._features.table
import labelchain._links.tree_classifier  # noqa: F401
from labelchain._base.arrays import check_sparse_structure
from labelchain._base.errors import InputError, check_count
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.limits import MAX_CHAINS, MAX_LABELS
from labelchain._base.state import PARTS, are_names
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.findings import Findings
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._estimators.targets import Targets
from labelchain._inference.member import Member
from labelchain._inference.mixture import Mixture
from labelchain._io.schema import Schema
from labelchain._storage.field_types import check_field_types

Fields = dict[str, Any]


class Record(NamedTuple):
    kind: type
    fields: Callable[[Any], Fields]
    build: Callable[..., Any]


def _attributes(kind: type, *names: str, build: Callable[..., Any]) -> Record:
    return Record(kind, lambda value: {name: getattr(value, name) for name in names}, build)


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


def _part(kind: Any) -> Record:
    if issubclass(kind, BaseEstimator):
        return _estimator(kind, _state_of, _restore_estimator)
    return Record(kind, _state_of, partial(_restore_value, kind))


def _state_of(part: Any) -> Fields:
    if hasattr(part, "to_state"):
        return part.to_state()
    if dataclasses.is_dataclass(part):
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    return {name: value for name, value in vars(part).items() if _is_fitted_attribute(name)}


def _restore_value(kind: Any, /, **state: Any) -> Any:
    if hasattr(kind, "from_state"):
        return kind.from_state(state)
    check_field_types(kind, state)
    return kind(**state)


def _restore_estimator(unfitted: Any, /, **state: Any) -> Any:
    if hasattr(unfitted, "from_state"):
        return unfitted.from_state(state).set_params(**unfitted.get_params(False))
    vars(unfitted).update({name: state[name] for name in filter(_is_fitted_attribute, state)})
    return unfitted


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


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
        "schema": None if schema is None else schema.to_state(),
        "parents": None if model._hierarchy is None else model._hierarchy.parents,
        "findings": model._findings,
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
    # Format 1 has neither of these.
    hierarchy = _hierarchy(state.get("parents"), label_names)
    findings = Findings.check(state.get("findings", Findings()), len(label_names))
    model._adopt(
        Mixture(members, label_names, seen, seed), state["transformer"], hierarchy, findings
    )
    if state["n_features"] is not None or state["transformer"] is None:
        model.n_features_in_ = check_count("n_features", state["n_features"], 1, sys.maxsize)
    if names is not None:
        if not are_names(names) or len(names) != model.n_features_in_:
            raise InputError("The feature names are malformed.")
        model.feature_names_in_ = np.array(names, object)
    if state["schema"] is not None:
        model._schema = Schema.from_state(state["schema"])
    return model


def _targets_state(model: MultiTargetChain) -> Fields:
    return {"targets": model._chain.targets, **_model_state(model._chain)}


def _restore_targets(model: MultiTargetChain, targets: Targets, **state: Any) -> MultiTargetChain:
    chain = _restore_model(model._unfitted(targets), **state)
    (member,), layout = chain._mixture.members, targets.layout
    fits = (
        chain.label_names_ == targets.column_names
        and np.array_equal(layout.column_order(layout.target_order(member.order)), member.order)
        and np.array_equal(member.links.layout.owners, layout.reordered(member.order).owners)
        and np.array_equal(member.links.layout.sizes, layout.reordered(member.order).sizes)
    )
    if not fits:
        raise InputError("The links do not fit the targets.")
    return model._adopt(chain)


def _hierarchy(parents: Any, names: list[str]) -> Hierarchy | None:
    if parents is None:
        return None
    check_count("the number of parent lists", len(parents), len(names), len(names))
    return Hierarchy(
        [[check_count("a parent", up, 0, len(names) - 1) for up in own] for own in parents], names
    )


def _require_method(estimators: list[Any], method: str) -> None:
    if not all(part is None or hasattr(part, method) for part in estimators):
        raise InputError(f"An estimator has no {method}.")


def _build_pipeline(steps: list[tuple[str, Any]]) -> Pipeline:
    *transformers, last = (None if step == "passthrough" else step for _, step in steps)
    _require_method(transformers, "transform")
    _require_method([last], "fit")
    return Pipeline([(str(name), step) for name, step in steps])


def _build_csr(data: Any, indices: Any, indptr: Any, shape: Any) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    check_sparse_structure(matrix)
    return matrix


def records() -> dict[str, Record]:
    """Return every storable type, by its name in the file."""
    return {
        "chain": _estimator(ProbabilisticClassifierChain, _model_state, _restore_model),
        "ensemble": _estimator(ChainEnsemble, _model_state, _restore_model),
        "multi_target": _estimator(MultiTargetChain, _targets_state, _restore_targets),
        "pipeline": _attributes(Pipeline, "steps", build=_build_pipeline),
        "csr": _attributes(
            sparse.csr_array, "data", "indices", "indptr", "shape", build=_build_csr
        ),
        **{name: _part(kind) for name, kind in PARTS.items()},
    }
