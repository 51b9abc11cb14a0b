"""Signs that labels were misread: in their names, in their blanks, and in rows that repeat."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.types import is_nested

from labelchain._files.audit.doubts import Doubt
from labelchain._files.columns.kinds import is_id_name
from labelchain._files.columns.numbers import MISSING
from labelchain._files.dataset import Dataset, Schema, schema_of
from labelchain._files.labels import without_classes
from labelchain._files.rows import Rows
from labelchain._files.tidying import rename_option
from labelchain._util.messages import listed, shown

# The tags of each row in their written order, and how many rows have just those.
TagLists = Counter[tuple[str, ...]]

# What chance explains less often than this is a sign.
_UNLIKELY = 1e-6
BLANKS_ARE_NO = "If a blank does mean no tags, use --label-map blank=0 instead."
_LIST_SYNTAX = re.compile(r"""^[\[{][^\]}]*$|^[^\[{]*[\]}]$|^(?:\w+\.)*\w+\(["'\[]|^(["']).*\1$""")
_PADDING = re.compile(r"-1|-100|[<\[]pad[>\]]|NA|nan|null|None")
_FILLER = re.compile(rf"0|empty|{MISSING}", re.IGNORECASE)
# These may as well be part of a tag's name, so they separate only when the user says so.
_RARE_IN_NAMES = "#\t\u3001\uff0c\uff1b"
_DOUBTFUL_MARKS = _RARE_IN_NAMES + "/+&:@~^"


def folded(name: str) -> str:
    """One spelling of a name, whatever its letter case, width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def tag_counts(lists: TagLists) -> Counter[str]:
    counts = Counter[str]()
    for tags, count in lists.items():
        counts.update(dict.fromkeys(tags, count))
    return counts


def check_labels(data: Dataset, kept: Collection[str], source: object) -> None:
    """Audit data to learn from. The user has vouched for the names in `kept`."""
    schema, Y = schema_of(data), without_classes(data.Y, len(data.targets))
    if schema.label_map and len(Y) > 1 and (Y == 1).any() and not (Y == 0).any():
        cause = f"With this --label-map, no label of {source} is ever 0"
        raise Doubt(f"{cause}. Say which codes mean no, such as blank=0.")
    for target, cells in zip(data.targets, data.Y.T, strict=False):
        counts = Counter(filter(None, cells))
        _check_spellings(counts, kept, f"{source}: classes of {shown(target)}")
    if schema.tags_column:
        counts = Counter(dict(zip(schema.binary_labels, (Y == 1).sum(axis=0), strict=True)))
        _check_spellings(counts, kept, f"{source}: tags")


def _check_spellings(counts: Counter[str], kept: Collection[str], what: str) -> None:
    spellings = defaultdict(list)
    for name, _ in counts.most_common():
        spellings[folded(name)].append(name)
    alike = [own for own in spellings.values() if len(own) > 1 and not {*own} & {*kept}]
    if renames := [rename_option(name, usual) for usual, *others in alike for name in others]:
        names = [name for own in alike for name in own]
        way = f"--rename {shown(rename_option(names[1], names[1]))}"
        cause = f"{what} differ only in letter case or spacing: {listed(names)}."
        raise Doubt(f"{cause} To keep one apart, use {way} instead.", rename=renames)


def check_tag_names(lists: TagLists, kept: Collection[str], n_columns: int, path: Path) -> None:
    """Doubt tags that are no tags: pieces of a list's syntax, and the filler of short lists."""
    names = {tag for tags in lists for tag in tags} - {*kept}
    keep = "To keep a tag as it is, use --rename TAG=TAG"
    if odd := sorted(filter(_LIST_SYNTAX.search, names)):
        cause = f"{path} has tags that look like pieces of a list that was cut or printed as code"
        raise Doubt(f"{cause}: {listed(odd, 5)}. Save the lists whole, as JSON. {keep}.")
    pairs = {pair for tags in lists for pair in pairwise(tags)}
    always_last = {b for a, b in pairs if a != b} - {a for a, b in pairs if a != b}
    fillers = [
        tag
        for tag in sorted(always_last & names)
        if _PADDING.fullmatch(tag)
        or (n_columns > 1 and (_FILLER.fullmatch(tag) or (n_columns > 2 and (tag, tag) in pairs)))
    ]
    if fillers:
        cause = f"{path}: {listed(fillers)} seems only to fill up the rows that have fewer tags."
        raise Doubt(f"{cause} {keep} instead.", drop_tags=fillers)


def check_separator(
    lists: TagLists, kept: Collection[str], separator: str | None, hierarchy: str | None, path: Path
) -> None:
    """Doubt a `separator` that we chose, if it left tags joined, or cut one in two."""
    names = {tag for tags in lists for tag in tags}
    whole = f"To keep the tags as they are, use --tag-separator {separator or ';'!r} instead."
    # Beside another separator, `new york` does not join `new` and `york`.
    for mark in _DOUBTFUL_MARKS + ("" if separator else " "):
        if mark in (hierarchy or ""):
            continue
        pieces = {name: [*filter(None, map(str.strip, name.split(mark)))] for name in names}
        split = {n: own for n, own in sorted(pieces.items()) if len(own) > 1 and n not in kept}
        joined = [n for n, own in split.items() if all(p in names or p in kept for p in own)]
        if joined or (not separator and _are_combinations([*split.values()], mark, len(names))):
            tree = f" For a path, use --hierarchy {shown(mark)}." if mark in "/:" else ""
            cause = f"{path}: {listed(joined or split, 3)} may be one tag or several. {whole}{tree}"
            if not separator:
                raise Doubt(cause, tag_separator=mark)
            raise Doubt(cause, rename=[rename_option(n, p) for n in joined for p in split[n]])
    if separator == "," and (cut := [run for run in _side_by_side(lists) if run[0] not in kept]):
        renames = [rename_option(piece, ", ".join(run)) for run in cut for piece in run]
        found = f"{listed(map(', '.join, cut))} only ever stand side by side"
        raise Doubt(f"{path}: the parts of {found}, as of one name. {whole}", rename=renames)


def _are_combinations(split: list[list[str]], mark: str, n_names: int) -> bool:
    firsts, laters = {own[0] for own in split}, {piece for own in split for piece in own[1:]}
    n_pieces = len(firsts | laters)
    are_few = n_pieces < len(split)
    # In names such as `low risk` and `high cost`, each word keeps to its place.
    change_places = bool(firsts & laters)
    if mark in _RARE_IN_NAMES:
        return are_few or change_places
    recur = sum(map(len, split)) > 2 * n_pieces and len(split) > n_names / 2
    return change_places and (are_few or recur)


def _side_by_side(lists: TagLists) -> list[list[str]]:
    """Return the runs of tags that never part. Two rare ones may by chance, unlike `A, or b`."""
    counts, pairs = tag_counts(lists), Counter[tuple[str, str]]()
    for tags, count in lists.items():
        pairs.update(dict.fromkeys(pairwise(tags), count))
    many = max(5, lists.total() / 50)
    after = {
        a: b
        for (a, b), count in pairs.items()
        if count == counts[a] == counts[b] and a != b
        if count >= (2 if b[0].islower() and (a[0].isupper() or " " in b) else many)
    }
    runs = [[first] for first in sorted(after.keys() - after.values())]
    for run in runs:
        while run[-1] in after:
            run.append(after[run[-1]])
    return runs


def check_blank_tags(is_blank: np.ndarray, sets: np.ndarray, has_empty: bool, path: Path) -> None:
    """Doubt that a blank means no tags. Rows with the same tags share a number in `sets`."""
    n_rows, n_blank = len(is_blank), int(is_blank.sum())
    sign = None
    edges = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2)
    is_sorted = 2 < len(np.unique(sets)) == np.count_nonzero(np.diff(sets)) + 1
    if has_empty and n_blank >= 5:
        sign = f"{n_blank:,} rows have blank tags, while others have an empty list"
    for start, stop in edges[np.diff(edges)[:, 0] >= 10] if n_blank < n_rows else ():
        length = int(stop - start)
        chance = n_rows * ((n_blank - length + 1) / (n_rows - length + 2)) ** length
        is_block = start == 0 or stop == n_rows or length >= n_rows / 10
        if chance < _UNLIKELY and is_block and not is_sorted:
            sign = f"rows {start + 1:,} to {stop:,} of {n_rows:,} all have blank tags"
    if sign:
        cause = f"{path}: {sign}, so they may not have been labelled. {BLANKS_ARE_NO}"
        raise Doubt(cause, label_map=["blank=?"])


def check_blank_columns(Y: np.ndarray, is_blank: np.ndarray, names: list[str], path: Path) -> None:
    """A sheet with only ticks and blanks means no by a blank, where we would read unknown."""
    has_one, has_zero = (Y == 1).any(axis=0), (Y == 0).any(axis=0)
    if has_zero.any():
        # A row that is wholly blank was not labelled, and a few gaps can be anywhere.
        is_ticked = has_one & ~has_zero & (is_blank[~is_blank.all(axis=1)].sum(axis=0) >= 5)
    else:
        is_ticked = is_blank.any(axis=0) & has_one.any()
    if is_ticked.any():
        cause = f"{path} has only ones and blanks for {listed(np.array(names)[is_ticked])}"
        other = "If a blank does mean unknown, use --label-map 'blank=?' instead."
        raise Doubt(f"{cause}, and no 0. {other}", label_map=["blank=0"])


def check_absent_labels(
    is_absent: np.ndarray, parts: Sequence[np.ndarray], schema: Schema, paths: Sequence[Path]
) -> None:
    """Doubt that a label is off in all rows of a file that, unlike the others, never names it."""
    ones = np.array([(Y == 1).sum(axis=0) for Y in parts])
    known = np.array([(~np.isnan(Y)).sum(axis=0) for Y in parts])
    rates = ones.sum(axis=0) / ((known * ~is_absent).sum(axis=0) + 1)
    # A rare tag may be absent by chance, but a label's column may not.
    are_columns = schema.tags_column is None and schema.first_index is None
    is_missed = is_absent & (are_columns | ((1 - rates) ** known < _UNLIKELY)) & (known > 0)
    if is_missed.any():
        at = int(is_missed.any(axis=1).argmax())
        # Files that each lack the others' labels are one data set, split by label.
        names, is_older = schema.binary_labels, not is_missed.any(axis=1).all()
        raise Doubt(
            f"{paths[at]} never mentions {listed(np.array(names)[is_missed[at]])}, unlike the "
            "other files. With --unknown-if-absent that is unknown there, as in a file from before "
            "a label existed. With --no-unknown-if-absent it is a no.",
            unknown_if_absent=is_older,
        )


def check_items(rows: Rows, data: Dataset, is_for_training: bool = True) -> None:
    """Doubt that each row of a table with tags is an item of its own."""
    schema, X = schema_of(data), data.X
    if not (tags := schema.tags_columns) or not isinstance(X, pd.DataFrame):
        return
    is_leaf = ~np.isin(schema.binary_labels, [*map(str, (schema.hierarchy or {}).values())])
    Y = without_classes(data.Y, len(data.targets))[:, is_leaf]
    names = [n for n in rows.table.column_names if n not in tags and not is_nested(rows[n].type)]
    apart = "If each row is an item of its own, use --no-id instead."
    if key := _continued_by(rows, (Y == 0).all(axis=1), names):
        sign = "has rows with no tags that seem to continue the row above"
    elif Y.shape[1] > 1 and (Y == 1).sum(axis=1).max() == 1:
        key, sign = _repeated_by(rows, X, Y, names), "seems to repeat each item for each tag"
    if key == "":
        raise Doubt(f"{rows.path} {sign}. Give it a column of ids, for --id. {apart}")
    if key:
        # The variants of a product differ in such columns as their size.
        differing = X.columns[X.groupby(_codes(rows, key)).nunique().max() > 1].tolist()
        kinds = {"ignore": differing, "text": [key] * (key in X and X[key].dtype == "string")}
        more = {option: own for option, own in kinds.items() if own and is_for_training}
        raise Doubt(f"{rows.path} {sign}. {apart}", id=key, **more)


def _codes(rows: Rows, name: str) -> np.ndarray:
    return pd.factorize(rows[name].to_pandas())[0]


def _continued_by(rows: Rows, untagged: np.ndarray, names: list[str]) -> str | None:
    """The column that repeats the row above in just those rows that lack tags and other cells."""
    blanks = {name: rows.is_blank(name) for name in names if untagged.any()}
    # The untagged rows that also lack a cell which every tagged row has.
    partial = np.zeros(len(rows), bool)
    for blank in blanks.values():
        if not blank[~untagged].any():
            partial |= blank & untagged
    for name in (name for name, blank in blanks.items() if partial.sum() > 1 and not blank.any()):
        repeats = np.diff(codes := _codes(rows, name), prepend=-1) == 0
        is_key = codes.max() + 1 > 0.9 * max((~repeats).sum(), (~partial).sum())
        if is_key and repeats[partial].mean() > 0.5:
            return name
    return None


def _repeated_by(rows: Rows, X: pd.DataFrame, Y: np.ndarray, names: list[str]) -> str | None:
    """The column that tells apart the items of rows with one tag each; "" if none does."""
    tag = np.where((Y == 1).any(axis=1), (Y == 1).argmax(axis=1), -1)
    # Among many features, the first few tell rows apart.
    item = pd.factorize(pd.util.hash_pandas_object(X.iloc[:, :500], index=False))[0]

    def n_distinct(*columns: np.ndarray) -> int:
        return len(set(zip(*map(np.ndarray.tolist, columns), strict=True)))

    def repeats_for_tags(key: np.ndarray) -> bool:
        # Rows that are alike by chance often have the same tag too; an item's rows never do.
        n_extra, n_copies = n_distinct(key, tag) - n_distinct(key), len(tag) - n_distinct(key, tag)
        return n_extra >= max(2, len(tag) / 50) and n_copies <= n_extra / 4

    are_repeated = repeats_for_tags(item)
    keys: Iterable[str] = sorted(names, key=lambda name: (name in X, not is_id_name(name)))
    for name in keys if are_repeated else filter(is_id_name, keys):
        key = _codes(rows, name)
        may_be_key = name not in X or X[name].dtype.name in ("string", "object") or is_id_name(name)
        is_key = may_be_key and key.min() >= 0 and n_distinct(key, item) == n_distinct(key)
        if is_key and repeats_for_tags(key):
            return name
    return "" if are_repeated else None
