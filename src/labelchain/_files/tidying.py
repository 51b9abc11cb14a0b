"""Tidying tags as they are read: `--rename`, `--drop-tags` and `--min-count`."""

import csv
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from labelchain._files.dataset import Dataset, Schema, schema_of
from labelchain._files.labels import lineage, parents_by_path, with_classes, without_classes
from labelchain._util.errors import InputError, check_count
from labelchain._util.messages import listed, shown, warn

Renames = Mapping[str, str | Iterable[str]] | str | Iterable[str] | None


def split_names(text: str, mark: str = ",") -> list[str]:
    """Double quotes protect a name that has the mark."""
    cells = csv.reader([" ".join(text.splitlines())], delimiter=mark, skipinitialspace=True)
    return [name.strip() for name in next(cells, [])]


def rename_option(*names: str) -> str:
    """Write OLD=NEW so that `--rename` reads it back."""
    return "=".join('"' + n.replace('"', '""') + '"' if {*n} & {*'="'} else n for n in names)


@dataclass(frozen=True)
class Tidying:
    """A tag takes its new names before it gains its ancestors, and is dropped after that."""

    renamed: dict[str, list[str]] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    min_count: int = 0
    # The mark between the levels of a name. What is done to a tag is done to those under it.
    mark: str | None = None
    # The names in `renamed` that some file had.
    used: set[str] = field(default_factory=set)

    @classmethod
    def stated(
        cls, rename: Renames, drop_tags: str | Iterable[str] | None, min_count: int | None = None
    ) -> "Tidying":
        renamed: dict[str, list[str]] = {}
        for old, new in _pairs(rename):
            renamed[old] = list(dict.fromkeys([*renamed.get(old, ()), new]))
        if twice := [n for own in renamed.values() for n in own if n not in renamed.get(n, [n])]:
            raise InputError(f"--rename both gives the name {shown(twice[0])}, and changes it.")
        items = [drop_tags] if isinstance(drop_tags, str | int) else drop_tags
        dropped = [str(item) for item in (() if items is None else items)]
        least = 0 if min_count is None else check_count("--min-count", min_count, 0, 10**12)
        return cls(renamed, dropped, least)

    @classmethod
    def of(cls, schema: Schema) -> "Tidying":
        return cls(
            schema.renamed_tags, schema.dropped_tags, schema.min_count, schema.hierarchy_mark
        )

    def new_names(self, name: str) -> list[str]:
        levels = self._lineage(name) if self.renamed else []
        for old in reversed(levels):
            if old in self.renamed:
                self.used.add(old)
                return [new + levels[-1].removeprefix(old) for new in self.renamed[old]]
        return [name]

    def _all_new_names(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys(new for name in names for new in self.new_names(name)))

    def _lineage(self, name: str) -> list[str]:
        return lineage(name, self.mark, Path("A tag")) if self.mark else [name]

    def merged(self, names: list[str], Y: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Rename columns. One that merges others is on if any is, and else unknown if any is."""
        sources: dict[str, list[int]] = {}
        for column, name in enumerate(names if self.renamed else ()):
            for new in self.new_names(name):
                sources.setdefault(new, []).append(column)
        parts = (Y[:, own] for own in sources.values())
        columns = [np.where((own == 1).any(axis=1), 1.0, own.max(axis=1)) for own in parts]
        return (list(sources), np.column_stack(columns)) if sources else (names, Y)

    def dropped_among(self, names: Collection[str]) -> set[str]:
        """`dropped` has names, patterns with a star, and lists of these joined by commas."""
        names = {*names}
        words = {*self.dropped} & names
        words |= {word for item in {*self.dropped} - names for word in split_names(item)}
        stars = [word for word in words - names if "*" in word]
        return {
            name
            for name in (names if words else ())
            if words.intersection(self._lineage(name)) or any(fnmatchcase(name, s) for s in stars)
        }

    def applied(self, data: Dataset, source: object) -> Dataset:
        """Drop tags from data that was read to learn from, and keep all this in its schema."""
        schema, n_targets = schema_of(data), len(data.targets)
        names, gone = schema.binary_labels, {*schema.dropped_tags}
        every = {*names, *gone}
        idle = [old for old in self.renamed if old not in self.used]
        idle += [one for one in self.dropped if not Tidying({}, [one]).dropped_among(every)]
        if idle:
            warn(f"{source} has no tag {listed(idle)} to rename or drop. It has {listed(names)}.")
        if not (self.renamed or self.dropped or self.min_count):
            return data
        Y = without_classes(data.Y, n_targets)
        is_kept = (Y == 1).sum(axis=0) >= self.min_count
        is_kept &= ~np.isin(names, [*self.dropped_among(names)])
        if not is_kept.any() and not n_targets:
            raise InputError(f"--drop-tags and --min-count leave {source} with no tag.")
        gone.update(np.array(names, object)[~is_kept])
        schema = _with_labels(schema, names, self.renamed, gone, self.min_count)
        Y = with_classes(list(data.Y.T[:n_targets]), Y[:, is_kept])
        return replace(
            data, Y=Y, label_names=schema.label_names, hierarchy=schema.hierarchy, _schema=schema
        )

    def aligned(self, schema: Schema) -> Schema:
        """Return how a model reads files, if its tags and theirs are tidied further in this way."""
        if not (self.renamed or self.dropped):
            return schema
        marked = replace(self, mark=schema.hierarchy_mark)
        names = marked._all_new_names(schema.binary_labels)
        earlier = {old: marked._all_new_names(own) for old, own in schema.renamed_tags.items()}
        gone = marked.dropped_among(names)
        gone |= {*self.dropped, *schema.dropped_tags} - {*names}
        if {*names} <= gone and not schema.targets:
            raise InputError("--drop-tags leaves the model with no tag.")
        return _with_labels(schema, names, self.renamed | earlier, gone, schema.min_count)


def _with_labels(
    schema: Schema, names: list[str], renamed: dict[str, list[str]], gone: set[str], min_count: int
) -> Schema:
    names, mark = [name for name in names if name not in gone], schema.hierarchy_mark
    parents = parents_by_path(names, mark, Path("A tag")) if mark else schema.hierarchy or {}
    kept, hierarchy = set(names), {}
    for child, ups in parents.items():
        ups = [up for up in ([ups] if isinstance(ups, str) else ups) if up in kept]
        if ups and child in kept:
            hierarchy[child] = ups if len(ups) > 1 else ups[0]
    return replace(
        schema,
        label_names=schema.targets + names,
        hierarchy=hierarchy or None,
        implied_labels=[name for name in schema.implied_labels if name in kept],
        renamed_tags=renamed,
        dropped_tags=sorted(gone),
        min_count=min_count,
    )


def _pairs(stated: Renames) -> Iterator[tuple[str, str]]:
    if isinstance(stated, Mapping):
        for old, own in stated.items():
            for new in own if isinstance(own, list | tuple | set) else [own]:
                yield from _pairs(rename_option(str(old), "" if new is None else str(new)))
    elif not isinstance(stated, str):
        for one in stated or ():
            yield from _pairs(one)
    elif len(pair := split_names(stated, "=")) == 2 and all(pair):
        yield pair[0], pair[1]
    elif len(pair) > 2 and "," in stated:
        yield from _pairs(stated.split(","))
    else:
        raise InputError(
            f"--rename takes OLD=NEW, such as Enhancement=Feature, not {shown(stated)}."
        )
