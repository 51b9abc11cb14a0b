"""`--label-map`: what a file's own codes for yes, no and unknown mean."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, shown, warn
from labelchain._io.label_matrix import LABEL_WORDS

BLANK, ANY_OTHER = "blank", "*"
NO_LABEL = -1.0
_MEANINGS = {"0": 0, "false": 0, "1": 1, "true": 1, "?": None, "none": None, "nan": None}
_EXAMPLE = "such as 'blank=0,-1=?,*=1'"


class LabelMap(dict[str, int | None]):
    """Each code's meaning. It notes whether it was of any use, so that the user can be told."""

    is_used = False

    def warn_if_unused(self, source: object) -> None:
        if not self.is_used:
            warn(f"--label-map changes nothing: no label read from {source} is {listed(self)}.")


def parse_label_map(stated: object) -> LabelMap:
    """Take a dict, or text such as `blank=0,-1=?`, or several such texts."""
    if isinstance(stated, LabelMap):
        return stated
    if isinstance(stated, Mapping):
        pairs = list(stated.items())
    else:
        text = ",".join(map(str, stated)) if isinstance(stated, list | tuple) else str(stated)
        # A code may hold commas, so only the comma after a meaning separates.
        parts = re.split(r"=\s*([^=,]*)(?:,|$)", text)
        if parts.pop().strip():
            raise InputError(f"--label-map takes pairs {_EXAMPLE}, not {shown(text)}.")
        pairs = list(zip(parts[::2], parts[1::2], strict=True))
    if not pairs:
        raise InputError(f"--label-map takes pairs {_EXAMPLE}.")
    label_map = LabelMap()
    for code, value in pairs:
        if code_key(value) not in _MEANINGS:
            raise InputError(f"--label-map: {shown(code)} must mean 0, 1 or ?, not {shown(value)}.")
        meaning = _MEANINGS[code_key(value)]
        if label_map.setdefault(BLANK if code is None else code_key(code), meaning) != meaning:
            raise InputError(f"--label-map gives {shown(code)} two meanings.")
    return label_map


def is_blank_unknown(label_map: LabelMap | None) -> bool:
    return label_map is not None and label_map.get(BLANK, 0) is None


def meaning_of(cell: str, label_map: LabelMap | None, path: Path) -> float | None:
    """0, 1, NaN for unknown, or None for a cell that neither the map nor custom explains."""
    key = code_key(cell)
    usual = np.nan if cell in ("", "?") else LABEL_WORDS.get(key)
    if not label_map:
        return usual
    if key not in label_map:
        if cell in ("", "?") or ANY_OTHER not in label_map:
            return usual
        key = ANY_OTHER
        if usual is not None and usual != label_map[key]:
            message = f"{path} has labels written {shown(cell)}, which * in --label-map reads as "
            warn(f"{message}{label_map[key]}. Name them in the map.")
    meaning, label_map.is_used = label_map[key], True
    return np.nan if meaning is None else float(meaning)


def code_key(code: object) -> str:
    """One spelling of a code, whether it is written -1, -1.0 or in another case."""
    text = unicodedata.normalize("NFKC", str(code)).strip().casefold()
    return re.sub(r"^([-+]?\d+)[.,]0{1,2}$", r"\1", text) or BLANK
