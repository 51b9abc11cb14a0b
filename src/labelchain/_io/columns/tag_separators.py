"""Finding the mark between a cell's tags, and saying so where it is in doubt."""

import re

import numpy as np

from labelchain._base.messages import shown, warn
from labelchain._io.rows import Rows

_SEPARATORS = ";|,\n"
# These may as well be part of a tag's name, so they separate only when the user says so.
_RARE_IN_NAMES = "#\t\u3001\uff0c\uff1b"
_DOUBTFUL = _RARE_IN_NAMES + "/+&:@~^ "
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]"


def split_tags(value: str, separator: str | None) -> list[str]:
    """Surveys write `Water (taps, pipes), Noise`, so a mark inside brackets splits nothing."""
    if separator is None or not value.strip("|"):
        return [value] if value.strip("|") else []
    if separator not in _SEPARATORS or not ("(" in value or "[" in value):
        return value.split(separator)
    tags, start = [], 0
    for found in re.finditer(f"{_BRACKETED}|{re.escape(separator)}", value):
        if found[0] == separator:
            tags.append(value[start : found.start()])
            start = found.end()
    return [*tags, value[start:]]


def find_separator(
    rows: Rows, name: str, plain: dict[int, str], codes: np.ndarray, hierarchy: str | None
) -> str | None:
    """`plain` maps the codes of the column's distinct cells to their text."""
    outside = {code: re.sub(_BRACKETED, "()", value) for code, value in plain.items()}
    if hierarchy:
        levels = re.compile(rf" ?{re.escape(hierarchy.strip() or hierarchy)} ?")
        outside = {code: levels.sub("\0", value) for code, value in outside.items()}
    found = {}
    for mark in _SEPARATORS:
        if holders := [code for code, value in outside.items() if mark in value]:
            found[mark] = holders[0]
    if len(found) > 1:
        first, second, *_ = found
        cause = f"has {second!r}, and the column also has {first!r}. Say which one separates tags"
        raise rows.cell_error(name, codes == found[second], f"{cause} with --tag-separator.")
    if found:
        _warn_of_second_mark(rows, name, outside, codes, separator := next(iter(found)))
        return separator
    doubts = {mark: doubt for mark in _DOUBTFUL if (doubt := _combination(outside, mark))}
    for mark, (code, is_clear) in sorted(doubts.items(), key=lambda item: not item[1][1]):
        tree = f", --hierarchy {shown(mark)} if it is a path" if mark in "/:" else ""
        error = rows.cell_error(
            name,
            codes == code,
            f"may be one tag or several. Use --tag-separator {shown(mark)} to split it{tree}, "
            "or --tag-separator ';' to keep it whole.",
        )
        if is_clear:
            raise error
        warn(error)
        break
    return None


def _warn_of_second_mark(
    rows: Rows, name: str, values: dict[int, str], codes: np.ndarray, separator: str
) -> None:
    """Warn of a tag that joins others. Not by a space, as `new york` does `new` and `york`."""
    tags = {tag.strip(): code for code, value in values.items() for tag in value.split(separator)}
    for mark in _DOUBTFUL.replace(" ", ""):
        for tag, code in tags.items():
            if mark in tag and all(p.strip() and p.strip() in tags for p in tag.split(mark)):
                cause = (
                    f"has a tag that joins other tags with {mark!r}. To split it, use one mark "
                    f"throughout and name it with --tag-separator. Use --hierarchy {mark!r} if it "
                    f"is a path, or --tag-separator {separator!r} to keep it whole."
                )
                warn(rows.cell_error(name, codes == code, cause))
                return


def _combination(values: dict[int, str], mark: str) -> tuple[int, bool] | None:
    """A cell that looks like several tags joined by `mark`, and whether that is clear."""
    split = {
        code: [part.strip() for part in value.split(mark) if part.strip()]
        for code, value in values.items()
        if mark in value
    }
    split = {code: parts for code, parts in split.items() if len(parts) > 1}
    if not split:
        return None
    alone = set(values.values())
    for code, parts in split.items():
        if alone.issuperset(parts):
            return code, True
    firsts = {parts[0] for parts in split.values()}
    laters = {part for parts in split.values() for part in parts[1:]}
    n_parts, n_uses = len(firsts | laters), sum(map(len, split.values()))
    if n_parts < len(split):
        # In names such as `low risk` and `high cost`, each word keeps to its place.
        return next(iter(split)), mark not in "/:" and bool(firsts & laters)
    recurring = n_uses > 2 * n_parts and firsts & laters and len(split) > len(values) / 2
    is_doubtful = recurring or (mark in _RARE_IN_NAMES and firsts & laters)
    return (next(iter(split)), False) if is_doubtful else None
