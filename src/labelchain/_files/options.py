"""The readers' options: their values, the formats they apply to, and the columns they name."""

import difflib
import sys
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from labelchain._files.dataset import KINDS
from labelchain._files.labels import LabelMap, parse_label_map
from labelchain._files.tidying import Tidying, split_names
from labelchain._util.errors import InputError, check_count
from labelchain._util.messages import listed, shown

Columns = str | int | Iterable[str] | None

# The options that may take a column from another. --ignore and --targets may trim a pattern of
# labels. An id may be a feature too: a text may be all that identifies its rows.
_OVERRULED_BY = {
    "labels": ("ignore", "targets"),
    "targets": ("ignore",),
    "ignore": ("group", "id", "time"),
    "group": ("id",),
    "id": ("time", *KINDS, "features"),
    "time": (*KINDS, "features"),
}


@dataclass(frozen=True)
class Dialect:
    """How a file is written. None leaves the matter to the reader."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None
    tag_separator: str | None = None
    header: bool | None = None
    header_rows: int | None = None
    label_map: LabelMap = field(default_factory=LabelMap)
    label_threshold: float | None = None
    first_index: int | None = None
    picture_folder: str | Path | None = None
    tidying: Tidying = field(default_factory=Tidying)

    @classmethod
    def of(cls, options: Mapping[str, Any], **more: Any) -> "Dialect":
        """Take those of a reader's options that are a dialect's."""
        return cls(**{f.name: options[f.name] for f in fields(cls) if f.name in options} | more)

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"--separator must be one character or 'tab', not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None:
            check_count("--skip-rows", self.skip_rows, 0, sys.maxsize)
        if self.first_index is not None:
            check_count("--first-index", self.first_index, 0, 1)
        if self.tag_separator == "":
            raise InputError("--tag-separator cannot be empty.")
        if self.header_rows is not None:
            check_count("--header-rows", self.header_rows, 1, 10)
            if self.header is False:
                raise InputError("Give --header-rows or --no-header, not both.")
        object.__setattr__(self, "label_map", parse_label_map(self.label_map, self.label_threshold))


@dataclass(frozen=True)
class Roles:
    """The columns that the user has given a role or a kind, and the mark of a hierarchy."""

    labels: Columns = None
    tags: Columns = None
    targets: Columns = None
    ignore: Columns = None
    group: Columns = None
    # For these two, False says that the file has no such column.
    id: Columns = None
    time: Columns = None
    numeric: Columns = None
    categorical: Columns = None
    text: Columns = None
    pictures: Columns = None
    hierarchy: str | None = None
    features: Columns = None

    def __post_init__(self) -> None:
        if self.hierarchy is not None and not (isinstance(self.hierarchy, str) and self.hierarchy):
            raise InputError("--hierarchy takes the mark between a tag's levels, such as /.")

    def stated(self, *options: str) -> list[str]:
        """Return the names and patterns in some options, or in all."""
        every = options or vars(self).keys() - {"hierarchy"}
        return [word for option in every for word in patterns(getattr(self, option))]

    def assign(self, names: Sequence[str], path: Path) -> dict[str, str]:
        """Map each named column to the option that names it. A pattern gives way to a name."""
        roles: dict[str, str] = {}
        outright: set[str] = set()
        for option, wanted in vars(self).items():
            if option == "hierarchy" or wanted is False:
                continue
            chosen = select_columns(wanted, names, option, path)
            if option in ("group", "id", "time") and len(chosen) > 1:
                raise InputError(f"--{option} takes one column, not {listed(chosen)}.")
            named = {*map(_folded, patterns(wanted))}
            for name in chosen:
                earlier, is_named = roles.get(name), _folded(name) in named
                # A feature that only a pattern matches is judged as usual, and may prove an id.
                if option == "features" and (not is_named or earlier in KINDS):
                    continue
                if not is_named and name in outright:
                    continue
                is_equal = earlier and is_named == (name in outright)
                if is_equal and option not in _OVERRULED_BY.get(str(earlier), ()):
                    raise InputError(
                        f"Column {shown(name)} is named by both --{earlier} and --{option}."
                    )
                roles[name] = "group" if (earlier, option) == ("group", "id") else option
                outright.update([name] * is_named)
        return roles

    def unchosen(self, names: Sequence[str], roles: dict[str, str], path: Path) -> set[str]:
        """The columns that `--features` leaves out."""
        chosen = select_columns(self.features, names, "features", path)
        others = set() if self.features is None else {*names} - {*chosen}
        if kept := [name for name in names if name in others and roles.get(name) in KINDS]:
            raise InputError(f"--{roles[kept[0]]} names {shown(kept[0])}, and --features does not.")
        return others

    def column(self, option: str, names: Sequence[str], path: Path) -> str | None:
        """The one column of `--id` or `--time`, if that was given."""
        return next(iter(select_columns(getattr(self, option) or None, names, option, path)), None)


def select_columns(wanted: Columns, names: Sequence[str], option: str, path: Path) -> list[str]:
    """The columns that match any of the names or patterns, in file order."""
    known = set(names)
    chosen: set[str] = set()
    for pattern in patterns(wanted, known):
        # A name such as "size [cm]" means itself before it means a pattern.
        found = [pattern] if pattern in known else [n for n in names if fnmatchcase(n, pattern)]
        found = found or _meant_by(pattern, names)
        if not found:
            raise InputError(
                f"--{option}: {path} has no column {shown(pattern)}. {suggest(pattern, names)}"
            )
        chosen.update(found)
    return [name for name in names if name in chosen]


def patterns(wanted: Columns, known: Container[str] | None = None) -> Iterator[str]:
    """An item with commas is several, unless it is a `known` name. With None, it may be either."""
    items = [] if wanted is None else [wanted] if isinstance(wanted, str | int) else wanted
    for item in map(str, items):
        if known is None or item in known:
            yield item
        if known is None or item not in known:
            yield from filter(None, split_names(item))


def _meant_by(wanted: str, names: Sequence[str]) -> list[str]:
    """The one column with that name in another letter case, or else those whose paths have it."""
    key = _folded(wanted)
    if found := [name for name in names if _folded(name) == key]:
        return found if len(found) == 1 else []
    ending = [name for name in names if _folded(name).endswith(f".{key}")]
    return [n for n in names if _folded(n).startswith(f"{key}.")] or ending * (len(ending) == 1)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def suggest(missing: str, names: Sequence[str], taken: Container[str] = ()) -> str:
    """A sentence that helps to find a column that is not there."""
    lowered = {name.lower(): name for name in names[:5000] if name not in taken}
    if close := difflib.get_close_matches(missing.lower(), lowered, 1, 0.8):
        return f"Did you mean {shown(lowered[close[0]])}?"
    advice = f"It has {listed(names) or 'no other columns'}."
    if missing.isdecimal() and "1" not in names:
        advice += " If it has no header, --no-header names its columns 1, 2, ..."
    if len(names) == 1 and not taken:
        advice += " It does not look like a table; see --separator."
    return advice
