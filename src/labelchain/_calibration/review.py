"""Which rows go to a person: those that are not accepted, and a random sample of the others.

No check of the training rows can foresee a change in the world. The sample catches it.
"""

import zlib
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from labelchain._calibration.cells import Cells, mixed, number_codes
from labelchain._features.views import cell_texts
from labelchain._files.columns.review import SPOT_CHECK, UNFAMILIAR, UNSURE
from labelchain._files.rows import category_name
from labelchain._util.errors import InputError

# The share of the accepted rows that are spot checks, by default.
CHECKED = 0.1


class Review(NamedTuple):
    """Why each row goes to a person, or "", and how many rows it then stands for, or 0."""

    reasons: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls, accepted: np.ndarray, familiar: np.ndarray | None, draws: np.ndarray, share: float
    ) -> "Review":
        check_spot_check(share)
        is_checked = accepted & (draws < share)
        reasons = np.full(len(accepted), UNSURE, object)
        if familiar is not None:
            reasons[~familiar] = UNFAMILIAR
        reasons[accepted], reasons[is_checked] = "", SPOT_CHECK
        return cls(reasons, np.where(is_checked, 1 / (share or 1), ~accepted))


def check_spot_check(share: object) -> None:
    if not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise InputError(
            f"The share of spot checks must be from 0 to 1, such as 0.1, not {share!r}."
        )


def draws(cells: Cells, ids: Sequence[object] | None) -> np.ndarray:
    """Return a random number from 0 to 1 for each row, which depends only on its cells and its id.

    It must not depend on how the row came, so spaces and a number's last digits do not count.
    """
    codes = np.zeros(len(cells), np.uint64)
    for numbers in (cells.numbers, *cells.vectors):
        if numbers.shape[1]:
            with np.errstate(over="ignore"):
                codes = mixed(codes + number_codes(numbers.astype(np.float32)))
    for prints in cells.fingerprints:
        codes = mixed(codes + prints["pixels"])
    columns = [cells.texts] if cells.text_columns else []
    for names, places in cells.categories:
        plain = list(map(_plain, names))
        columns.append([plain[place] for place in places.tolist()])
    named = [""] * len(cells) if ids is None else list(map(_plain, ids))
    written = ("".join("|".join(row).split()) for row in zip(named, *columns, strict=True))
    hashes = [zlib.crc32(row.encode("utf-8", "replace")) for row in written]
    return mixed(mixed(codes) + np.array(hashes, np.uint64)) / 2.0**64


def _plain(value: object) -> str:
    """Spreadsheets and pandas turn 007 into 7 or 7.0."""
    return category_name(cell_texts([value])[0]).casefold().lstrip("0")
