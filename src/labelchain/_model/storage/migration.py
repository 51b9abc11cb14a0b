"""Turning the parts of an older model file into today's, as it loads.

No other code knows of old formats. A field that was only added needs no step here, if its default
means what the old release did.
"""

from collections.abc import Callable

import numpy as np

from labelchain._calibration.memory import RowHashes
from labelchain._util.arrays import State

_HASHES_IN_FORMAT_3 = 4096


def migrated(name: str, fields: State, version: int) -> State:
    """Return today's fields of the part `name`, from those that a file of this `version` has."""
    for last_version, step in _STEPS.get(name, ()):
        if version <= last_version:
            step(fields)
    return fields


def _scores_of_format_2(findings: State) -> None:
    findings["has_format_2_scores"] = True


def _from_a_sketch(memory: State) -> None:
    """Repeated rows were not counted. They are at most twice the later copies."""
    hashes, n_rows = memory.pop("sketch"), memory.pop("n_rows")
    is_sample = len(hashes) == _HASHES_IN_FORMAT_3
    n_later = memory["n_copies"] if is_sample else n_rows - len(hashes)
    memory["rows"] = RowHashes(hashes, min(2 * n_later / n_rows, 1), n_rows, is_sample)


def _from_one_threshold(floors: State) -> None:
    """One threshold set each label, and the calibration is of those answers."""
    both = floors.pop("thresholds")
    floors["on_from"] = np.where(np.isnan(both), np.inf, both)
    floors["off_below"] = np.where(np.isnan(both), 0, both)


def _from_a_sign(scores: State) -> None:
    """All that was recorded of the scores' scale is whether some lay below 0."""
    scores["chance_in_unit"] = 0.5 if scores.pop("is_signed") else 1.0


# For each part: the last format that needs a step, and the step. The oldest come first.
_STEPS: dict[str, list[tuple[int, Callable[[State], None]]]] = {
    "findings": [(2, _scores_of_format_2)],
    "memory": [(3, _from_a_sketch)],
    "certified_floors": [(3, _from_one_threshold)],
    "recalibrated_scores": [(3, _from_a_sign)],
}
