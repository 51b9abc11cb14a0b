"""A saved model, ready to read files and predict."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from labelchain._commands.recipe import Decision
from labelchain._commands.sources import is_catalogue_name
from labelchain._files.blocks import InputBlock, read_blocks, read_like
from labelchain._files.catalogue import fetch_dataset
from labelchain._files.dataset import Dataset, Schema
from labelchain._model.fitted import Reader
from labelchain._model.predictor import Predictor, fitted_of, settings_of
from labelchain._model.records import (
    Answer,
    Asked,
    InputColumns,
    answers,
    answers_to_features,
    converted,
)
from labelchain._model.storage.model_file import read_model
from labelchain._util.arrays import Records, Table
from labelchain._util.errors import InputError, NotANumber


class SavedModel:
    """A chain or ensemble from a file, with this run's choices applied."""

    def __init__(self, path: Path, trusted: Collection[str], decision: Decision) -> None:
        loaded, self.origin = read_model(path, trusted)
        self.whole = loaded
        is_pipeline = isinstance(loaded, Pipeline)
        self.model: Predictor = loaded[-1] if is_pipeline else loaded
        self.steps = loaded[:-1] if is_pipeline and len(loaded) > 1 else None
        self.fitted = fitted_of(self.model)
        decision.apply(self.model, self.fitted.label_names)
        self.settings = settings_of(self.model)
        self.settings.checked_loss(self.fitted.targets)
        entry = self.fitted.reader if self.steps is None else Reader.like("", loaded[0], loaded[0])
        self.columns = InputColumns(self.fitted, entry)
        self.path = path

    @cached_property
    def schema(self) -> Schema:
        if (schema := self.columns.schema) is None:
            raise InputError(f"{self.path} was not fitted on a table, so use it from Python.")
        return schema

    def answers(self, records: Records, asked: Asked) -> list[Answer]:
        """Do as the model's `answer`, behind the other steps of a pipeline too."""
        if self.steps is None or not records:
            return answers(self.fitted, self.settings, records, asked)
        X = self.steps.transform(converted(self.columns, records))
        return answers_to_features(self.fitted, self.settings, X, asked, None)

    def blocks(self, data: str, **options: Any) -> Iterator[InputBlock]:
        """Read DATA as the model's training data was read."""
        if is_catalogue_name(data, options):
            dataset = self._catalogued(data)
            yield InputBlock(dataset.X, pd.DataFrame(index=range(len(dataset.Y))), None, 1.0)
        else:
            with self._explaining_numbers():
                yield from read_blocks(data, self.schema, **options)

    def labelled(self, data: str, **options: Any) -> tuple[Dataset, Table]:
        """Read DATA with its labels; also return its rows as the chain takes them."""
        if is_catalogue_name(data, options):
            dataset = self._catalogued(data)
            if dataset.Y.shape[1] != len(self.schema.label_names):
                raise InputError(f"The model was not trained on the labels of {data}.")
        else:
            with self._explaining_numbers():
                dataset = read_like(data, self.schema, **options)
        return dataset, self.features(dataset.X)

    def features(self, X: Table) -> Table:
        """Return a file's rows as the chain takes them."""
        X = self.columns.as_fitted(X)
        return X if self.steps is None else self.steps.transform(X)

    def row(self, data: str, row: int, **options: Any) -> tuple[Table, np.ndarray | None]:
        """Return one row, counted from 0, as the model's first step takes it; and its labels."""
        before = 0
        for block in self.blocks(data, **options):
            if row < before + block.X.shape[0]:
                found = block.part(row - before, row - before + 1)
                return self.columns.as_fitted(found.X), found.given
            before += block.X.shape[0]
        raise InputError(f"{data} has {before:,} rows, counted from 0, so there is no row {row}.")

    def _catalogued(self, name: str) -> Dataset:
        dataset = fetch_dataset(name)
        if self.schema.kinds or self.schema.feature_names not in (None, dataset.feature_names):
            raise InputError(f"The model was not trained on the features of {name}.")
        return dataset

    @contextmanager
    def _explaining_numbers(self) -> Iterator[None]:
        try:
            yield
        except NotANumber as error:
            if self.fitted.schema is None and not self.schema.kinds:
                raise InputError(
                    "A model fitted in Python without TableFeatures is given numbers only; if it "
                    f"takes other columns, use it from Python. Otherwise: {error}"
                ) from error
            raise
