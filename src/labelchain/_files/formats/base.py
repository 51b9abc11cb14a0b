"""What a file format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from labelchain._files.dataset import Dataset, schema_of
from labelchain._files.exports import plain_rows, refusing_totals, refusing_units
from labelchain._files.matching import InputBlock, Matcher
from labelchain._files.options import Dialect, Roles
from labelchain._files.rows import Request, Rows, joined
from labelchain._files.table import TableReader
from labelchain._util.errors import InputError

LABEL_OPTIONS = ("label_map", "label_threshold")
_TABLE_OPTIONS = {*vars(Roles()), *LABEL_OPTIONS, "keep", "decimal", "tag_separator", "labels_file"}
_TABLE_OPTIONS |= {"picture_folder"}
_DEFAULTS = ("header", True), ("time", False), ("id", False)


@dataclass(frozen=True, kw_only=True)
class Format(ABC):
    """`recognises` sees the first lines of a file whose extension names no format."""

    name: str
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()
    recognises: Callable[[list[str]], bool] = lambda head: False

    @abstractmethod
    def dataset(self, path: Path, roles: Roles, dialect: Dialect) -> Dataset:
        """Read a file to learn from."""

    @abstractmethod
    def blocks(self, matcher: Matcher, request: Request) -> Iterator[InputBlock]:
        """Read a file for a trained model."""

    def takes(self, option: str) -> bool:
        return option in self.options

    def refuse_inapplicable(self, path: Path, **options: object) -> None:
        for option, value in options.items():
            is_default = value is None or (option, value) in _DEFAULTS
            if not is_default and not self.takes(option):
                flag = "--no-header" if option == "header" else "--" + option.replace("_", "-")
                raise InputError(f"{flag} does not apply to {self.name} files such as {path}.")


@dataclass(frozen=True, kw_only=True)
class TableFormat(Format):
    """A format of named columns. It yields runs of rows, and all else is shared."""

    read: Callable[[Request], Iterable[Rows]]
    # The roles of a format whose columns are always the same. Its unlabelled files are plain text.
    own_roles: dict[str, str] = field(default_factory=dict)

    def takes(self, option: str) -> bool:
        return option in self.options or (option in _TABLE_OPTIONS and not self.own_roles)

    def runs(self, request: Request) -> Iterator[Rows]:
        """Yield at least one run of rows, and no empty one. One file of a folder may have none."""
        empty = True
        runs = filter(len, self.read(request))
        for rows in filter(len, map(plain_rows, runs)):
            empty = False
            yield rows
        if empty and request.part is None:
            raise InputError(f"{request.path} has no rows of data.")

    def whole(self, request: Request) -> Rows:
        return refusing_units(joined(refusing_totals(self.runs(request))))

    def dataset(self, path: Path, roles: Roles, dialect: Dialect) -> Dataset:
        roles = replace(roles, **self.own_roles)
        rows = self.whole(Request(path, dialect, tags=roles.stated("tags")))
        (data,) = TableReader([rows], roles, dialect, None).datasets()
        if not self.own_roles:
            return data
        return replace(data, _schema=replace(schema_of(data), plain_format=self.name))

    def blocks(self, matcher: Matcher, request: Request) -> Iterator[InputBlock]:
        runs = refusing_totals(self.runs(request), matcher.schema.of_kind("categorical"))
        if request.block_rows is None:
            yield matcher.table_block(refusing_units(joined(runs)))
        else:
            before = 0.0
            for rows in runs:
                # The whole run is parsed at once, so that all of it has a say in the decimal mark.
                block = matcher.table_block(rows, fills_from_above=True)
                for start, stop, share in spans(len(rows), request.block_rows):
                    done = rows.done - (rows.done - before) * (1 - share)
                    yield replace(block.part(start, stop), done=done)
                before = rows.done
        matcher.warn_of_empty_features()


def spans(count: int, size: int | None) -> Iterator[tuple[int, int, float]]:
    """Yield each block's start and stop, and the fraction done. With no size, there is one."""
    size = size or count
    for start in range(0, count, size):
        stop = min(count, start + size)
        yield start, stop, stop / count
