"""What a fitted model expects of the columns of a file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from labelchain._base.messages import listed, shown, warn
from labelchain._base.types import Table, is_sparse
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.reader import Reader
from labelchain._features.table import encoded_terms, unseen_categories
from labelchain._io.schema import Schema


class Column(NamedTuple):
    """`kind` is one of the schema's, or "any" where the user's own estimator reads the cells."""

    name: str
    kind: str
    categories: list[str] | None = None
    # The numbers in a vector.
    length: int | None = None


def warn_of_unseen_categories(column: str, values: list[str]) -> None:
    """A misspelt category would otherwise pass for an empty cell."""
    found = f"Column {shown(column)} has categories that training did not"
    warn(f"{found}, such as {listed(values, 3)}. They count as empty.")


class InputColumns:
    """`entry` is what first sees the rows: the model's reader, or its pipeline's first step."""

    def __init__(self, fitted: FittedChain, entry: Reader) -> None:
        self._fitted, self._entry = fitted, entry
        self._table = entry.table(fitted.mixture.costliest)
        self._warned_of: set[str] = set()

    @property
    def schema(self) -> Schema | None:
        """The training file's schema, or what can be told of a model that was fitted in Python."""
        if self._fitted.schema is not None:
            return self._fitted.schema
        schema, targets = self._schema_of_features(), self._fitted.targets
        if schema is None or targets is None:
            return schema
        return replace(schema, label_names=targets.names, targets=targets.names)

    def _schema_of_features(self) -> Schema | None:
        entry, labels = self._entry, self._fitted.label_names
        names = None if entry.feature_names is None else entry.feature_names.tolist()
        kinds = self._table.kinds_ if self._table else {}
        if kinds and entry.transformer is None:
            # The auto learner keeps its columns of numbers apart from its table.
            kinds = {name: kinds.get(name, "numeric") for name in names or ()}
        if kinds:
            return Schema.of_frame(kinds, labels)
        return None if entry.n_features is None else Schema.bare(names, entry.n_features, labels)

    @property
    def are_read_by_the_model(self) -> bool:
        """Whether a user's own transformer or learner was fitted on more than numbers."""
        if self._fitted.schema is not None or self._table:
            return False
        return not all(isinstance(cell, float) for cell in self.typical_cells.values())

    def named(self) -> list[Column] | None:
        """Return the feature columns, or None if they go by position."""
        if (schema := self.schema) is None or (names := schema.feature_names) is None:
            return None
        if self.are_read_by_the_model:
            typical = self.typical_cells
            return [Column(n, "numeric" if type(typical.get(n)) is float else "any") for n in names]
        terms = (encoded_terms(self._table) if self._table else {}) | schema.codings
        kinds = schema.kinds or ["categorical" if name in terms else "numeric" for name in names]
        return [
            Column(name, kind, length=schema.vector_lengths.get(name) or len(terms.get(name, ())))
            if kind == "vector"
            else Column(name, kind, terms.get(name) if kind == "categorical" else None)
            for name, kind in zip(names, kinds, strict=True)
        ]

    @property
    def typical_cells(self) -> Mapping[str, object]:
        """A usual value of each column that the chain itself was fitted on by name."""
        typical, schema = self._fitted.findings.typical_row, self._fitted.schema
        if not isinstance(typical, dict):
            return {}
        # Sent back as a plain number, a percentage over 100 would be refused.
        units = (schema and schema.units) or {}
        return {name: cell for name, cell in typical.items() if units.get(name) != "%"}

    def as_fitted(self, X: Table) -> Table:
        """Give rows that were read by the schema the names that the model was fitted with."""
        if (names := self._entry.feature_names) is not None and not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X.toarray() if is_sparse(X) else X, columns=names)
        for name, values in unseen_categories(self._table, X).items() if self._table else ():
            if values and name not in self._warned_of:
                self._warned_of.add(name)
                warn_of_unseen_categories(name, values)
        return X
