"""The readers' options: their values, the formats they apply to, and the columns they name."""

import difflib
import sys
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from labelchain._base.errors import InputError, check_count
from labelchain._base.messages import listed, shown

Columns = str | Iterable[str] | None


@dataclass(frozen=True)
class Dialect:
    """How a file is written. None leaves the matter to the reader."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None
    tag_separator: str | None = None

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
        if self.tag_separator == "":
            raise InputError("--tag-separator cannot be empty.")


@dataclass(frozen=True)
class Roles:
    """The columns that the user has given a role or a kind."""

    labels: Columns = None
    tags: Columns = None
    ignore: Columns = None
    group: Columns = None
    numeric: Columns = None
    categorical: Columns = None
    text: Columns = None

    def assign(self, names: Sequence[str], path: Path) -> dict[str, str]:
        """Map each named column to the option that names it."""
        roles: dict[str, str] = {}
        for option, wanted in vars(self).items():
            chosen = select_columns(wanted, names, option, path)
            if option in ("tags", "group") and len(chosen) > 1:
                raise InputError(f"--{option} takes one column, not {listed(chosen)}.")
            for name in chosen:
                earlier = roles.get(name)
                # A group is no feature anyway, and --ignore may trim a pattern of labels.
                if earlier and (earlier, option) not in (("ignore", "group"), ("labels", "ignore")):
                    raise InputError(
                        f"Column {shown(name)} is named by both --{earlier} and --{option}."
                    )
                roles[name] = option
        return roles


def select_columns(wanted: Columns, names: Sequence[str], option: str, path: Path) -> list[str]:
    """The columns that match any of the names or patterns, in file order."""
    if wanted is None:
        return []
    known = set(names)
    chosen: set[str] = set()
    for item in map(str, [wanted] if isinstance(wanted, str) else wanted):
        for pattern in [item] if item in known else filter(None, map(str.strip, item.split(","))):
            # A name such as "size [cm]" means itself before it means a pattern.
            found = [pattern] if pattern in known else [n for n in names if fnmatchcase(n, pattern)]
            if not found:
                raise InputError(
                    f"--{option}: {path} has no column {shown(pattern)}. {suggest(pattern, names)}"
                )
            chosen.update(found)
    return [name for name in names if name in chosen]


def suggest(missing: str, names: Sequence[str], taken: Container[str] = ()) -> str:
    """A sentence that helps to find a column that is not there."""
    lowered = {name.lower(): name for name in names[:5000] if name not in taken}
    if close := difflib.get_close_matches(missing.lower(), lowered, 1, 0.8):
        return f"Did you mean {shown(lowered[close[0]])}?"
    return f"It has {listed(names) or 'no other columns'}."
