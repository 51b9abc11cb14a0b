"""What every reader does with labels: their spelling, `--label-map`, and their ancestors."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._files.audit.doubts import Doubt
from labelchain._labels.hierarchy import Hierarchy
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown, warn

LABEL_WORDS = {
    **dict.fromkeys(["0", "0.0", "0.00", "0,0", "0,00", "false", "no", "f", "n"], 0.0),
    **dict.fromkeys(["1", "1.0", "1.00", "1,0", "1,00", "true", "yes", "t", "y"], 1.0),
}
LABEL_RULE = (
    "A label is 0/1, true/false or yes/no. --label-map says what other codes mean, "
    "--label-threshold takes shares of votes, and --targets a column of classes."
)
# The codes in `--label-map` for an empty cell, and for any that it does not name.
BLANK, ANY_OTHER = "blank", "*"
# Stands for a cell that means neither 0, 1 nor unknown.
NO_LABEL = -1.0
_MEANINGS = {"0": 0, "false": 0, "1": 1, "true": 1, "?": None, "none": None, "nan": None}
_SHARE = re.compile(r"(\d*[.,]?\d+(?:e-\d+)?)\s*(%?)")
_EXAMPLE = "such as 'blank=0,-1=?,*=1'"

# Each label's parent, or a list of its parents.
Parents = dict[str, Any]


def check_label_count(path: Path, rows: int, labels: int) -> None:
    if labels > limits.MAX_LABELS:
        raise InputError(f"{path} has {labels:,} labels; the limit is {limits.MAX_LABELS:,}.")
    if rows * labels > limits.MAX_LABEL_CELLS:
        raise InputError(
            f"{path} has {rows:,} rows of {labels:,} labels; "
            f"the limit is {limits.MAX_LABEL_CELLS:,} in all."
        )


def with_classes(classes: list[np.ndarray], Y: np.ndarray) -> np.ndarray:
    """Put columns of class names before the labels. All then are objects, and None is unknown.

    With no classes, the labels are integers unless some are unknown.
    """
    if not classes:
        return np.ascontiguousarray(Y, dtype=np.float64 if np.isnan(Y).any() else np.int64)
    labels = np.array([0, 1, None], object)[np.nan_to_num(Y, nan=2).astype(np.int8)]
    return np.column_stack([*classes, labels])


def without_classes(Y: np.ndarray, n_targets: int) -> np.ndarray:
    """The binary labels of `with_classes`, as 0, 1 and NaN."""
    return Y[:, n_targets:].astype(np.float64)


class LabelMap(dict[str, int | None]):
    """What a file's own codes mean. It notes whether it was of any use, to tell the user."""

    # A share of votes that reaches this is a 1.
    threshold: float | None = None
    is_used = False

    def __bool__(self) -> bool:
        return len(self) > 0 or self.threshold is not None

    @property
    def blank_is_unknown(self) -> bool:
        return self.get(BLANK, 0) is None

    def warn_if_unused(self, source: object) -> None:
        if len(self) and not self.is_used:
            warn(f"--label-map changes nothing: no label read from {source} is {listed(self)}.")


def parse_label_map(stated: object, threshold: float | None) -> LabelMap:
    """Take a dict, or text such as `blank=0,-1=?`, or a list of these."""
    label_map = LabelMap()
    if threshold is not None and not (isinstance(threshold, Real) and 0 < threshold <= 1):
        raise InputError(f"--label-threshold is a share above 0 and up to 1, not {threshold!r}.")
    label_map.threshold = threshold and float(threshold)
    parts = [] if stated is None else stated if isinstance(stated, list | tuple) else [stated]
    for code, value in (pair for part in parts for pair in _code_pairs(part)):
        if code_key(value) not in _MEANINGS:
            raise InputError(f"--label-map: {shown(code)} must mean 0, 1 or ?, not {shown(value)}.")
        meaning = _MEANINGS[code_key(value)]
        if label_map.setdefault(BLANK if code is None else code_key(code), meaning) != meaning:
            raise InputError(f"--label-map gives {shown(code)} two meanings.")
    return label_map


def _code_pairs(stated: object) -> Iterable[tuple[object, object]]:
    if isinstance(stated, Mapping) and (stated or isinstance(stated, LabelMap)):
        return stated.items()
    # A code may hold commas, so only the comma after a meaning separates.
    *parts, rest = re.split(r"=\s*([^=,]*)(?:,|$)", str(stated))
    if rest.strip() or not parts:
        raise InputError(f"--label-map takes pairs {_EXAMPLE}, not {shown(stated)}.")
    return zip(parts[::2], parts[1::2], strict=True)


def meaning_of(
    cell: str, label_map: LabelMap, source: object, column: Iterable[str] = ()
) -> float | None:
    """0, 1, NaN for unknown, or None for a cell that neither the map nor custom explains."""
    key = code_key(cell)
    usual = np.nan if cell in ("", "?") else LABEL_WORDS.get(key)
    if key not in label_map:
        if label_map.threshold and (share := share_in(cell)) is not None:
            return float(share >= label_map.threshold)
        if cell in ("", "?") or ANY_OTHER not in label_map:
            return usual
        if usual is not None and usual != (starred := label_map[ANY_OTHER]):
            ways = [f"{key}={usual:g}", f"{key}={'?' if starred is None else starred}"]
            # Among E and G, an F is one more code, and is not short for false.
            letters = {code for code in map(code_key, column) if re.fullmatch("[a-wz]", code)}
            is_a_code = key in letters and bool(letters - {*LABEL_WORDS})
            likelier, other = ways[::-1] if is_a_code else ways
            raise Doubt(
                f"{source} has labels written {shown(cell)}, which may mean {usual:g} or fall "
                f"under * in --label-map. The other reading is --label-map {other}.",
                label_map=[likelier],
            )
        if label_map[ANY_OTHER] == 1 and 0 < (share_in(cell) or 0) < 1:
            found = f"{source} has labels such as {shown(cell)}, which look like shares of votes."
            raise Doubt(f"{found} * in --label-map would turn all on.", label_threshold=0.5)
        key = ANY_OTHER
    label_map.is_used = True
    meaning = label_map[key]
    return np.nan if meaning is None else float(meaning)


def share_in(cell: str) -> float | None:
    """Read a number from 0 to 1, or a percentage."""
    if not (found := _SHARE.fullmatch(cell)):
        return None
    share = float(found[1].replace(",", ".")) / (100 if found[2] else 1)
    return share if share <= 1 else None


def not_labels(cause: object, columns: list[list[str]], label_map: LabelMap) -> Doubt:
    """Say how to read labels that are neither 0 nor 1, given each one's distinct cells."""
    codes = {code_key(cell) for cells in columns for cell in cells} - {BLANK, "?"}
    odd = sorted(codes - {*LABEL_WORDS, *label_map})
    if negative := [code for code in odd if re.fullmatch(r"-\d+", code)]:
        meaning = "0" if codes <= {"-1", "1"} else "?"
        return Doubt(cause, label_map=[f"{code}={meaning}" for code in negative])
    if odd and all(share_in(code) is not None for code in odd):
        return Doubt(cause, label_threshold=0.5)
    if len(columns) > 1 and all(len({*map(code_key, cells)} - {BLANK}) <= 1 for cells in columns):
        ticks = ["blank=0"] * (BLANK not in label_map) + ["*=1"]
        return Doubt(cause, label_map=[",".join(ticks)])
    return Doubt(cause)


def code_key(code: object) -> str:
    """One spelling of a code, whether it is written -1, -1.0 or in another case."""
    text = unicodedata.normalize("NFKC", str(code)).strip().casefold()
    return re.sub(r"^([-+]?\d+)[.,]0{1,2}$", r"\1", text) or BLANK


def lineage(name: str, mark: str, path: Path) -> list[str]:
    """The full names from a label's root down to itself: `a / b` gives `a` and `a/b`."""
    levels = list(filter(None, map(str.strip, name.split(mark)))) or [name]
    if len(levels) > limits.MAX_HIERARCHY_DEPTH:
        raise InputError(
            f"{path}: {shown(name)} has {len(levels):,} levels; "
            f"the limit is {limits.MAX_HIERARCHY_DEPTH}."
        )
    return [mark.join(levels[:depth]) for depth in range(1, len(levels) + 1)]


def parents_by_path(names: Iterable[str], mark: str, path: Path) -> Parents:
    """Map the labels and all their ancestors, except roots, to their parents."""
    parents: Parents = {}
    for name in names:
        *above, _ = lineage(name, mark, path)
        parents |= dict(zip([*above, name][1:], above, strict=True))
    return parents


def laid_out(
    Y: np.ndarray, names: list[str], wanted: list[str], parents: Parents | None, path: Path
) -> np.ndarray:
    """Lay Y out as the `wanted` labels, and turn on the ancestors of each label that is on.

    An ancestor with no column of its own is off where all its children are.
    """
    check_label_count(path, len(Y), len(wanted))
    column_of = {name: column for column, name in enumerate(wanted)}
    full = np.zeros((len(Y), len(wanted)), order="F")
    full[:, [column_of[name] for name in names]] = Y
    hierarchy, stated = Hierarchy.stated(parents, wanted), set(names)
    for child, parent in reversed(hierarchy.pairs) if hierarchy else ():
        if wanted[parent] not in stated:
            full[np.isnan(full[:, child]) & (full[:, parent] == 0), parent] = np.nan
        full[full[:, child] == 1, parent] = 1
    return full


def completed(
    Y: np.ndarray, names: list[str], mark: str, path: Path
) -> tuple[np.ndarray, list[str], Parents]:
    """Add the ancestors that labels named by their paths imply, each before its first child."""
    parents = parents_by_path(names, mark, path)
    if not parents:
        raise InputError(f"--hierarchy: no label of {path} has {shown(mark)} in its name.")
    stated = set(names)
    wanted = []
    for name in names:
        wanted += [up for up in lineage(name, mark, path)[:-1] if up not in stated]
        wanted.append(name)
    wanted = list(dict.fromkeys(wanted))
    return laid_out(Y, names, wanted, parents, path), wanted, parents
