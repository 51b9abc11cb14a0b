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
from labelchain._base.field_types import check_field_types
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.limits import MAX_CHAINS, MAX_LABELS
from labelchain._base.state import PARTS, are_names
from labelchain._base.types import State
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.findings import Findings
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._estimators.predictor import Predictor, fitted_of, plan_of, with_fit
from labelchain._estimators.reader import Reader
from labelchain._estimators.targets import Targets
from labelchain._inference.member import Member
from labelchain._inference.mixture import Mixture
from labelchain._io.schema import Schema


class Record(NamedTuple):
    kind: type
    fields: Callable[[Any], State]
    build: Callable[..., Any]


def _attributes(kind: type, *names: str, build: Callable[..., Any]) -> Record:
    return Record(kind, lambda value: {name: getattr(value, name) for name in names}, build)


def _estimator(
    kind: type[Any], state: Callable[[Any], State], restore: Callable[..., Any]
) -> Record:
    """An estimator is its parameters and, once fitted, its state."""

    def fields(estimator: BaseEstimator) -> State:
        fitted = any(name.endswith("_") for name in vars(estimator))
        return {
            "params": estimator.get_params(False),
            "state": state(estimator) if fitted else None,
        }

    def build(params: State, state: State | None) -> object:
        return kind(**params) if state is None else restore(kind(**params), **state)

    return Record(kind, fields, build)


def _part(kind: type[Any]) -> Record:
    if issubclass(kind, BaseEstimator):
        return _estimator(kind, _state_of, _restore_estimator)
    return Record(kind, _state_of, partial(_restore_value, kind))


def _state_of(part: object) -> State:
    if hasattr(part, "to_state"):
        return part.to_state()
    if dataclasses.is_dataclass(part):
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    return {name: value for name, value in vars(part).items() if _is_fitted_attribute(name)}


def _restore_value(kind: type[Any], /, **state: object) -> object:
    if hasattr(kind, "from_state"):
        return kind.from_state(state)
    check_field_types(kind, state)
    return kind(**state)


def _restore_estimator(unfitted: BaseEstimator, /, **state: object) -> object:
    if hasattr(unfitted, "from_state"):
        return unfitted.from_state(state).set_params(**unfitted.get_params(False))
    vars(unfitted).update({name: state[name] for name in filter(_is_fitted_attribute, state)})
    return unfitted


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _model_state(model: Predictor) -> State:
    fitted = fitted_of(model)
    mixture, reader = fitted.mixture, fitted.reader
    return ({} if fitted.targets is None else {"targets": fitted.targets}) | {
        "chains": [{"links": member.links, "order": member.order} for member in mixture.members],
        "label_names": mixture.label_names,
        "seen": mixture.seen,
        "seed": mixture.seed,
        "n_features": reader.n_features,
        "feature_names": None if reader.feature_names is None else list(reader.feature_names),
        "transformer": reader.transformer,
        "schema": None if fitted.schema is None else fitted.schema.to_state(),
        "parents": None if fitted.hierarchy is None else fitted.hierarchy.parents,
        "findings": fitted.findings,
    }


def _restore_model(model: Predictor, **state: Any) -> Predictor:
    label_names, seen = state["label_names"], state["seen"]
    check_count("the number of chains", len(state["chains"]), 1, MAX_CHAINS)
    check_count("the number of labels", len(label_names), 1, MAX_LABELS)
    if not are_names(label_names) or seen.dtype != np.uint8:
        raise InputError("The labels are malformed.")
    members = [Member(**chain) for chain in state["chains"]]
    mixture = Mixture(members, label_names, seen, check_count("the seed", state["seed"], 0, 2**32))
    fitted = FittedChain(
        _reader(plan_of(model).owner, state),
        mixture,
        # Format 1 has no parents and no findings.
        _hierarchy(state.get("parents"), label_names),
        _targets(state["targets"], mixture) if isinstance(model, MultiTargetChain) else None,
        Findings.check(state.get("findings", Findings()), len(label_names)),
        None if state["schema"] is None else Schema.from_state(state["schema"]),
    )
    return with_fit(model, fitted)


def _reader(owner: str, state: State) -> Reader:
    transformer, count, names = state["transformer"], state["n_features"], state["feature_names"]
    _require_method([transformer], "transform")
    if count is not None or transformer is None:
        count = check_count("n_features", count, 1, sys.maxsize)
    if names is not None and not (are_names(names) and len(names) == count):
        raise InputError("The feature names are malformed.")
    return Reader(owner, transformer, count, None if names is None else np.array(names, object))


def _targets(targets: Targets, mixture: Mixture) -> Targets:
    (member,), layout = mixture.members, targets.layout
    found, wanted = vars(member.links)["layout"], layout.reordered(member.order)
    fits = (
        mixture.label_names == targets.column_names
        and np.array_equal(layout.column_order(layout.target_order(member.order)), member.order)
        and np.array_equal(found.owners, wanted.owners)
        and np.array_equal(found.sizes, wanted.sizes)
    )
    if not fits:
        raise InputError("The links do not fit the targets.")
    return targets


def _hierarchy(parents: list[list[int]] | None, names: list[str]) -> Hierarchy | None:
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


def _build_csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    check_sparse_structure(matrix)
    return matrix


def records() -> dict[str, Record]:
    """Return every storable type, by its name in the file."""
    return {
        "chain": _estimator(ProbabilisticClassifierChain, _model_state, _restore_model),
        "ensemble": _estimator(ChainEnsemble, _model_state, _restore_model),
        "multi_target": _estimator(MultiTargetChain, _model_state, _restore_model),
        "pipeline": _attributes(Pipeline, "steps", build=_build_pipeline),
        "csr": _attributes(
            sparse.csr_array, "data", "indices", "indptr", "shape", build=_build_csr
        ),
        **{name: _part(kind) for name, kind in PARTS.items()},
    }
