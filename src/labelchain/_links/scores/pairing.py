"""Which column of scores belongs to which label."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.label_names import default_names
from labelchain._base.messages import listed


def paired_columns(n_columns: int, names: list[str] | None, labels: list[str]) -> np.ndarray:
    """Return each label's column: by name if the names show the labels, and otherwise by place."""
    shown = _shown_labels(names, labels) if names and labels != default_names(len(labels)) else {}
    spare = [name for column, name in enumerate(names or ()) if column not in shown]
    lacking = [label for at, label in enumerate(labels) if at not in shown.values()]
    hints = f" No label is named by {listed(spare)}." if shown and spare else ""
    hints += f" No column names {listed(lacking)}." if shown and lacking else ""
    if n_columns != len(labels):
        raise InputError(
            f"The scores learner takes one column for each label, but there are {n_columns:,} "
            f"columns and {len(labels):,} labels.{hints}"
            + " Leave out those that are not scores."
            * (n_columns > len(labels))
        )
    if not lacking:
        return np.argsort(list(shown.values()))
    if any(column != label for column, label in shown.items()):
        raise InputError(
            f"Some columns of scores name a label, and are not in the labels' order.{hints} "
            "Name each column after its label, or put them in order."
        )
    return np.arange(n_columns)


def _shown_labels(names: list[str], labels: list[str]) -> dict[int, int]:
    """Map each column that shows a label to it: `logit_joy` shows `joy`, and also `y_joy`."""
    own, wanted = _cores(names), {core: at for at, core in enumerate(_cores(labels))}
    if len(wanted) == len(labels) and sorted(own) == sorted(wanted):
        return {column: wanted[core] for column, core in enumerate(own)}
    # Otherwise a column shows the longest label whose words it has in a row.
    words = [_words(label) for label in labels]
    shared = _shared_start(words)
    phrases = {f" {' '.join(own[shared:] or own)} ": at for at, own in enumerate(words)}
    shown = {}
    for column, name in enumerate(names):
        text = f" {' '.join(_words(name))} "
        if found := [phrase for phrase in phrases if phrase in text]:
            shown[column] = phrases[max(found, key=len)]
    return shown


def _cores(names: list[str]) -> list[str]:
    """Strip what all the names begin with, and what they all end with."""
    cores = [re.sub(r"[\s_-]", "", name.casefold()) for name in names]
    for _ in range(2):
        start = _shared_start(cores)
        cores = [core[start:][::-1] for core in cores]
    return cores


def _shared_start(sequences: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*sequences, strict=False))))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())
