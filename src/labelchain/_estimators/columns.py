"""What a fitted model expects of the columns of its input."""

from dataclasses import replace
from typing import Any

import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline

from labelchain._features.table import TableFeatures, unseen_categories
from labelchain._features.views import TableView
from labelchain._io.differences import warn_of_unseen_categories
from labelchain._io.schema import Schema
from labelchain._links.gated import ungated
from labelchain._scorers.stack import Stack


class InputColumns:
    """`entry` is what first sees the rows: the model, or the first step of its pipeline."""

    def __init__(self, model: Any, entry: Any = None) -> None:
        self._model, self._entry = model, model if entry is None else entry
        first = getattr(self._entry, "transformer_", self._entry)
        first = first[0] if isinstance(first, Pipeline) else first
        self._table = first if isinstance(first, TableFeatures) else None
        self._kinds = self._table.kinds_ if self._table else None
        if first is None and (stack := table_stack(model)) is not None:
            # The auto learner reads a table itself, and takes the other columns as numbers.
            self._table, names = stack.views[0].others, getattr(model, "feature_names_in_", ())
            self._kinds = {name: self._table.kinds_.get(name, "numeric") for name in names}
        self._warned_of: set[str] = set()

    @property
    def schema(self) -> Schema | None:
        """The training file's schema, or what can be told of a model that was fitted in Python."""
        if self._model._schema is not None:
            return self._model._schema
        schema, targets = self._schema_of_features(), getattr(self._model, "targets", None)
        if schema is None or targets is None:
            return schema
        return replace(schema, label_names=targets.names, targets=targets.names)

    def _schema_of_features(self) -> Schema | None:
        if self._kinds:
            return Schema.of_frame(self._kinds, self._model.label_names_)
        if not hasattr(self._entry, "n_features_in_"):
            return None
        names = getattr(self._entry, "feature_names_in_", None)
        return Schema.bare(names, self._entry.n_features_in_, self._model.label_names_)

    @property
    def are_read_by_the_model(self) -> bool:
        """Whether a user's own transformer or learner was fitted on more than numbers."""
        typical = self._model._findings.typical_row
        if self._model._schema is not None or self._table or not isinstance(typical, dict):
            return False
        return not all(isinstance(cell, float) for cell in typical.values())

    def as_fitted(self, X: Any) -> Any:
        """Give rows that were read by the schema the names that the model was fitted with."""
        names = getattr(self._entry, "feature_names_in_", None)
        if names is not None and not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=names)
        self._warn_of_unseen_categories(X)
        return X

    def _warn_of_unseen_categories(self, X: Any) -> None:
        """A misspelt category would otherwise pass for an empty cell. One warning a column."""
        for name, values in unseen_categories(self._table, X).items() if self._table else ():
            if values and name not in self._warned_of:
                self._warned_of.add(name)
                warn_of_unseen_categories(name, values)


def table_stack(model: Any) -> Stack | None:
    """Return the auto learner's stack, if it reads a table itself. The table is its first view."""
    scorer = getattr(ungated(model._mixture.costliest), "scorer", None)
    stack = getattr(scorer, "scorer", scorer)
    reads_table = isinstance(stack, Stack) and isinstance(stack.views[0], TableView)
    return stack if reads_table and model.transformer_ is None else None
