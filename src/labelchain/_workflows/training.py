"""Training a model on a data set, and saving it."""

from pathlib import Path
from typing import Any

import pandas as pd

from labelchain._base.cluster import connected
from labelchain._base.errors import InputError
from labelchain._estimators.interface import remember_schema, settings_of
from labelchain._io.dataset import Dataset
from labelchain._io.schema import Schema
from labelchain._storage.model_file import save
from labelchain._workflows.recipe import Decision, Recipe


def train(
    data: Dataset, recipe: Recipe, decision: Decision, path: Path, scheduler: str | None
) -> Any:
    """Fit on every row, and store with the model how to read more files like this one."""
    if scheduler is not None and recipe.chains == 1:
        raise InputError("--scheduler spreads the members of an ensemble, so it needs --chains.")
    model = recipe.build(data, decision)
    with connected(scheduler):
        model.fit(data.X, pd.DataFrame(data.Y, columns=data.label_names))
    # --jobs is about this run, not about the machines that will predict.
    settings_of(model).n_jobs = None
    remember_schema(model, Schema.of(data))
    save(model, path)
    return model


def summary(model: Any, recipe: Recipe) -> list[str]:
    """Return what the user should know of a model that was just trained."""
    return []
