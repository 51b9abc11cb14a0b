"""Refusing numbers that are in another unit than the training file's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from labelchain._base.errors import InputError
from labelchain._base.messages import shown
from labelchain._io.schema import Schema

_SYNONYMS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KR.": "KR"}
_SYNONYMS |= {"CAD": "C$", "CA$": "C$", "AUD": "A$", "AU$": "A$", "￥": "¥"}


def fraction_limits(X: pd.DataFrame, units: dict[str, str]) -> dict[str, float]:
    """For each column of percentages, the most that a plain number may be to pass for a fraction.

    Among shares, 0.5 is 50%. Among interest rates, it is more likely 0.5% without its sign.
    """
    return {name: min(1.0, 2 * float(X[name].abs().max())) for name in units if units[name] == "%"}


def check_unit(path: Path, name: str, numbers: ArrayLike, unit: str, trained: Schema) -> None:
    """Refuse a column in `unit` that training had in another. A plain number may be money."""
    if trained.units is None:
        return
    usual = trained.units.get(name, "")
    if (usual, unit) == ("%", ""):
        differs = bool(np.any(np.abs(numbers) > trained.fraction_limits.get(name, 1)))
    else:
        differs = _differ(usual, unit)
    if differs:
        raise _refusal(name, path, unit, "training had it", usual)


def common_units(schemas: Sequence[Schema], paths: Sequence[Path]) -> dict[str, str]:
    """Return the units of several training files, which must agree."""
    units: dict[str, str] = {}
    for name in dict.fromkeys(name for own in schemas for name in own.units or ()):
        found = [(own.units or {}).get(name, "") for own in schemas]
        units[name] = usual = next(filter(None, found))
        for unit, path in zip(found, paths, strict=True):
            if _differ(usual, unit):
                raise _refusal(name, path, unit, f"{paths[found.index(usual)]} has it", usual)
    return units


def _differ(usual: str, unit: str) -> bool:
    if "%" in (usual, unit):
        return usual != unit
    spellings = {_SYNONYMS.get(sign, sign) for sign in (usual.upper(), unit.upper()) if sign}
    return len(spellings) > 1


def _refusal(name: str, path: Path, unit: str, other: str, usual: str) -> InputError:
    if usual == "%":
        remedy = "Write them as text with the sign, such as 90%."
    elif usual:
        remedy = f"Convert them to {usual}, and write them with that sign or with none."
    else:
        remedy = "Drop the sign, and write 90% as 0.9 or as 90, whichever was used there."
    found = f"{path} has {shown(name)} {_in_unit(unit)}, and {other} {_in_unit(usual)}."
    return InputError(f"{found} {remedy}")


def _in_unit(unit: str) -> str:
    return f"in {unit}" if unit else "as plain numbers"
