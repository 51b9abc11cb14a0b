"""Turning a model into JSON and blobs, and back.

Every JSON object has one key, which says what it holds. Loading builds nothing but the types that
`_kinds` lists, and their names and fields are the file format.
"""

import io
import sys
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

# Importing a part is what marks it.
import labelchain._features.rbf
import labelchain._features.table
import labelchain._links.tree_classifier  # noqa: F401
from labelchain._files.dataset import Schema
from labelchain._labels.hierarchy import Hierarchy
from labelchain._model.adapters import ChainPipeline
from labelchain._model.chain import ChainEnsemble, ProbabilisticClassifierChain
from labelchain._model.fitted import Findings, FittedChain, Reader
from labelchain._model.inference.mixture import Member, Mixture
from labelchain._model.labels import Targets
from labelchain._model.multi_target import MultiTargetChain
from labelchain._model.predictor import Predictor, fitted_of, plan_of, with_fit
from labelchain._model.storage.migration import migrated
from labelchain._util.arrays import State, check_sparse_structure
from labelchain._util.errors import InputError, check_count
from labelchain._util.limits import MAX_CHAINS, MAX_LABELS
from labelchain._util.stored import PARTS, are_names, damaged, fields_of, refitted, restored

# Ours that can sit inside a foreign estimator. Their `__module__` is the public one.
_OUR_TYPES = ["labelchain.LogisticLinks", "labelchain.RbfFeatures", "labelchain.TableFeatures"]
# What scikit-learn's ordinary preprocessors hold, and skops does not trust. None touches a file.
_ORDINARY_TYPES = [
    "builtins.object",
    "numpy.dtype",
    "numpy.number",
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.feature_selection._mutual_info.mutual_info_classif",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
]
_DTYPES = {"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"}


class UntrustedTypes(InputError):
    """The file holds foreign estimators that the user has not vouched for."""


def _kinds() -> dict[str, type]:
    """Return every storable type, by its name in the file."""
    return {
        "chain": ProbabilisticClassifierChain,
        "ensemble": ChainEnsemble,
        "multi_target": MultiTargetChain,
        "pipeline": Pipeline,
        "chain_pipeline": ChainPipeline,
        "csr": sparse.csr_array,
        **PARTS,
    }


def _stored_fields(part: object) -> State:
    """An estimator is its parameters and, once fitted, its state."""
    if isinstance(part, Pipeline):
        return {"steps": part.steps}
    if isinstance(part, sparse.csr_array):
        return {name: getattr(part, name) for name in ("data", "indices", "indptr", "shape")}
    if not isinstance(part, BaseEstimator):
        return fields_of(part)
    state = None
    if any(name.endswith("_") for name in vars(part)):
        state = _model_state(part) if isinstance(part, Predictor) else fields_of(part)
    return {"params": part.get_params(False), "state": state}


def _built(kind: type, fields: State) -> object:
    """Undo `_stored_fields`."""
    if issubclass(kind, Pipeline):
        return _build_pipeline(kind, **fields)
    if kind is sparse.csr_array:
        return _build_csr(**fields)
    if issubclass(kind, BaseEstimator):
        return _build_estimator(kind, **fields)
    return restored(kind, **fields)


def _build_estimator(kind: type[BaseEstimator], /, params: State, state: State | None) -> object:
    estimator = kind(**params)
    if state is None:
        return estimator
    if isinstance(estimator, Predictor):
        return _restore_model(estimator, restored(_ModelState, **state))
    return refitted(estimator, **state)


@dataclass(frozen=True)
class _ModelState:
    """What is stored of a fitted chain or ensemble, beside its parameters."""

    # Each has `links` and an `order`.
    chains: list[dict[str, Any]]
    label_names: list[str]
    seen: np.ndarray
    seed: int
    n_features: int | None
    feature_names: list[str] | None
    transformer: Any
    schema: Schema | None
    parents: list[list[int]] | None
    findings: Findings
    targets: Targets | None = None

    def __post_init__(self) -> None:
        check_count("the number of chains", len(self.chains), 1, MAX_CHAINS)
        check_count("the number of labels", len(self.label_names), 1, MAX_LABELS)
        check_count("the seed", self.seed, 0, 2**32)
        if not are_names(self.label_names) or self.seen.dtype != np.uint8:
            raise InputError("The labels are malformed.")
        _require_method([self.transformer], "transform")
        if self.n_features is not None or self.transformer is None:
            check_count("n_features", self.n_features, 1, sys.maxsize)
        names = self.feature_names
        if names is not None and not (are_names(names) and len(names) == self.n_features):
            raise InputError("The feature names are malformed.")


def _model_state(model: Predictor) -> State:
    fitted = fitted_of(model)
    mixture, reader = fitted.mixture, fitted.reader
    state = _ModelState(
        chains=[{"links": member.links, "order": member.order} for member in mixture.members],
        label_names=mixture.label_names,
        seen=mixture.seen,
        seed=mixture.seed,
        n_features=reader.n_features,
        feature_names=None if reader.feature_names is None else list(reader.feature_names),
        transformer=reader.transformer,
        schema=fitted.schema,
        parents=None if fitted.hierarchy is None else fitted.hierarchy.parents,
        findings=fitted.findings,
        targets=fitted.targets,
    )
    return fields_of(state)


def _restore_model(model: Predictor, state: _ModelState) -> Predictor:
    members = [Member(**chain) for chain in state.chains]
    mixture = Mixture(members, state.label_names, state.seen, state.seed)
    names = None if state.feature_names is None else np.array(state.feature_names, object)
    fitted = FittedChain(
        Reader(plan_of(model).owner, state.transformer, state.n_features, names),
        mixture,
        _hierarchy(state.parents, state.label_names),
        _targets(state.targets, mixture) if isinstance(model, MultiTargetChain) else None,
        state.findings.check(mixture.n_labels),
        None if state.schema is None else state.schema.check(),
    )
    return with_fit(model, fitted)


def _targets(targets: Targets | None, mixture: Mixture) -> Targets:
    if targets is None:
        raise damaged("targets")
    (member,) = mixture.members
    layout = targets.layout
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


def _build_pipeline(kind: type[Pipeline], /, steps: list[tuple[str, Any]]) -> Pipeline:
    *transformers, last = (None if step == "passthrough" else step for _, step in steps)
    _require_method(transformers, "transform")
    _require_method([last], "fit")
    return kind([(str(name), step) for name, step in steps])


def _build_csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    check_sparse_structure(matrix)
    return matrix


# Values as JSON and blobs.


class Serialiser:
    """Turns values into JSON, adding their arrays and foreign estimators to `blobs`."""

    def __init__(self) -> None:
        self.blobs: list[bytes] = []
        self._names = {kind: name for name, kind in _kinds().items()}
        # Parts by identity, each with its number, and kept alive so that the identity holds.
        self._written: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        elif isinstance(value, PurePath):
            value = str(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) is list:
            return [self.encode(item) for item in value]
        if type(value) in (tuple, range):
            return {"tuple": self.encode(list(value))}
        if type(value) is dict:
            if all(isinstance(key, str) for key in value):
                return {"dict": self._fields(value)}
            return {"mapping": self.encode([list(pair) for pair in value.items()])}
        if isinstance(value, np.ndarray):
            dtype = value.dtype.newbyteorder("<")
            if dtype.str in _DTYPES:
                blob = self._add(value.astype(dtype, copy=False).tobytes())
                return {"array": {"blob": blob, "dtype": dtype.str, "shape": value.shape}}
            if value.dtype.kind == "O" and are_names(value.tolist()):
                return {"names": value.tolist()}
        elif type(value) in self._names:
            return self._part(value)
        elif hasattr(value, "tolist"):
            return self.encode(value.tolist())
        return {"skops": self._add(_dump_foreign(value))}

    def _part(self, value: object) -> object:
        """A part that several chains share is written once."""
        if id(value) in self._written:
            return {"same": self._written[id(value)][0]}
        stored = {self._names[type(value)]: self._fields(_stored_fields(value))}
        self._written[id(value)] = len(self._written), value
        return stored

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in fields.items()}

    def _add(self, blob: bytes) -> int:
        self.blobs.append(blob)
        return len(self.blobs) - 1


def _dump_foreign(value: object) -> bytes:
    import skops.io  # Slow to import, and the built-in learners never need it.

    try:
        blob = skops.io.dumps(value)
        # skops writes some things that it cannot read, such as a lambda.
        skops.io.loads(blob, trusted=skops.io.get_untrusted_types(data=blob))
    except Exception as error:
        raise InputError(f"This {type(value).__name__} cannot be saved: {error}") from error
    return blob


class Deserialiser:
    """Rebuilds values. Each blob is used once, so memory stays in step with the file's size."""

    def __init__(self, blobs: list[bytes], trusted: Collection[str], version: int) -> None:
        self._blobs, self._version = dict(enumerate(blobs)), version
        self._trusted = [*trusted, *_OUR_TYPES, *_ORDINARY_TYPES]
        self._kinds = _kinds()
        self._parts: list[object] = []

    def check_trust(self) -> None:
        """Name all the untrusted types at once, before any is built."""
        foreign = [blob for blob in self._blobs.values() if _is_skops(blob)]
        if not foreign:
            return
        import skops.io

        found = {name for blob in foreign for name in skops.io.get_untrusted_types(data=blob)}
        if untrusted := sorted(found.difference(self._trusted)):
            raise UntrustedTypes(
                f"This model holds types that are not trusted by default: {', '.join(untrusted)}. "
                "If you trust where it came from, name each in load(trusted=[...]) or --trust."
            )

    def decode(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.decode(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((name, content),) = stored.items()
        if name == "tuple":
            return tuple(self.decode(content))
        if name == "mapping":
            return dict(self.decode(content))
        if name == "same":
            return self._parts[content]
        if name == "array":
            return self._array(**content)
        if name == "names" and are_names(content):
            return np.array(content, object)
        if name == "skops":
            return self._foreign(self._blobs.pop(content))
        fields = {key: self.decode(value) for key, value in content.items()}
        if name == "dict":
            return fields
        part = _built(self._kinds[name], migrated(name, fields, self._version))
        self._parts.append(part)
        return part

    def _array(self, blob: int, dtype: str, shape: list[int]) -> np.ndarray:
        if dtype not in _DTYPES or 0 in shape[1:]:
            raise InputError("An array is malformed.")
        return np.frombuffer(self._blobs.pop(blob), dtype).reshape(shape).copy()

    def _foreign(self, blob: bytes) -> object:
        if not _is_skops(blob):
            raise InputError("A stored estimator is malformed.")
        import skops.io

        return skops.io.loads(blob, trusted=self._trusted)


def _is_skops(blob: bytes) -> bool:
    """skops writes an uncompressed zip. A compressed one could unpack to any size."""
    if not (blob.startswith(b"PK\3\4") and zipfile.is_zipfile(io.BytesIO(blob))):
        return False
    with zipfile.ZipFile(io.BytesIO(blob)) as archive:
        return sum(member.file_size for member in archive.infolist()) <= len(blob)
