"""What a fitted model expects of the columns of a file."""

from dataclasses import replace

import pandas as pd

from labelchain._base.messages import listed, shown, warn
from labelchain._base.types import Table, is_sparse
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.reader import Reader
from labelchain._features.table import unseen_categories
from labelchain._io.schema import Schema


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
        typical = self._fitted.findings.typical_row
        if self._fitted.schema is not None or self._table or not isinstance(typical, dict):
            return False
        return not all(isinstance(cell, float) for cell in typical.values())

    def as_fitted(self, X: Table) -> Table:
        """Give rows that were read by the schema the names that the model was fitted with."""
        if (names := self._entry.feature_names) is not None and not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X.toarray() if is_sparse(X) else X, columns=names)
        for name, values in unseen_categories(self._table, X).items() if self._table else ():
            if values and name not in self._warned_of:
                self._warned_of.add(name)
                warn_of_unseen_categories(name, values)
        return X
