"""Weka's ARFF as a data set, with the conventions of Mulan, MEKA and Clus."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy import sparse

from labelchain._files.audit.doubts import Doubt
from labelchain._files.columns.labels import StatedLabels, checked_tags, class_column
from labelchain._files.columns.tags import TagStyle
from labelchain._files.dataset import Dataset, Schema, described_dataset
from labelchain._files.formats.arff_parser import Arff, Attribute, parse_arff
from labelchain._files.formats.base import LABEL_OPTIONS, Format, spans
from labelchain._files.labels import (
    LABEL_RULE,
    LABEL_WORDS,
    NO_LABEL,
    LabelMap,
    Parents,
    check_label_count,
    laid_out,
    lineage,
    meaning_of,
    not_labels,
    parents_by_path,
)
from labelchain._files.matching import InputBlock, Matcher
from labelchain._files.opening import unpacked_name
from labelchain._files.options import Dialect, Roles
from labelchain._files.rows import EXACT_FLOATS, Request, Rows, each_column, refuse_unchosen_repeats
from labelchain._files.tidying import Tidying
from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError
from labelchain._util.limits import MAX_LABEL_CELLS
from labelchain._util.messages import line_error, listed, shown, warn

_MEKA_OPTION = re.compile(r"(?:^|[\s:])-[Cc]\s*(-?\d{1,12})(?!\d)")
_PART_SUFFIX = re.compile(r"[-_.](?:train|test|val|valid|dev|sparse|unlabell?ed)\d*$", re.I)
_BITS = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0}
# The rows' weights, as --ignore names them.
_WEIGHTS = "weights"
# Clus's words: the top of a graph, and the marks between levels and between a cell's labels.
_ROOT, _LEVELS, _SEVERAL = "root", "/", "@"


class _ArffFormat(Format):
    """Features stay one matrix of numbers and codes, and so sparse rows stay sparse."""

    def dataset(self, path: Path, roles: Roles, dialect: Dialect) -> Dataset:
        return arff_dataset(parse_arff(path, dialect.encoding), roles, dialect)

    def blocks(self, matcher: Matcher, request: Request) -> Iterator[InputBlock]:
        arff = parse_arff(request.path, request.dialect.encoding)
        needed = matcher.choose(arff.names)
        if arff.is_weighted and matcher.labels == "all":
            warn(f"{arff.path} gives its rows weights, which are not used.")
        _refuse_rounded(arff, arff.columns(matcher.kept))
        X = _features_like(matcher, arff)
        if X is not None:
            # Only these still have to be spelled out as a table.
            targets = filter(None, map(matcher.label_columns.get, matcher.schema.targets))
            needed = list(dict.fromkeys([*matcher.kept, *matcher.tags_columns, *targets]))
        columns = arff.columns(needed)
        for start, stop, done in spans(len(arff.lines), request.block_rows):
            part = replace(arff, cells=arff.cells[start:stop], lines=arff.lines[start:stop])
            rows = part.as_rows(columns)
            features = matcher.table_features(rows) if X is None else X[start:stop]
            kept = matcher.kept_columns(rows)
            yield InputBlock(features, kept, _labels_like(matcher, part, rows), done)


_ROLES = ("labels", "targets", "features", "ignore", "group")
ARFF = _ArffFormat(
    name="ARFF",
    suffixes=(".arff",),
    options=(*_ROLES, "hierarchy", *LABEL_OPTIONS, "keep", "encoding"),
    recognises=lambda head: head[0].lower().startswith("@relation"),
)


def arff_dataset(arff: Arff, roles: Roles, dialect: Dialect) -> Dataset:
    names, label_map = arff.names, dialect.label_map
    role_of = roles.assign(names + [_WEIGHTS] * arff.is_weighted, arff.path)
    if arff.is_weighted and role_of.pop(_WEIGHTS, None) != "ignore":
        cause = "gives its rows weights, which only Python's fit takes, as sample_weight"
        raise Doubt(f"{arff.path} {cause}. Here the rows can only count alike.", ignore=[_WEIGHTS])
    labels, targets, group = (
        [column for column, name in enumerate(names) if role_of.get(name) == role]
        for role in ("labels", "targets", "group")
    )
    if not labels and (not targets or _declares_labels(arff)):
        labels = [column for column in declared_labels(arff) if names[column] not in role_of]
        if not _mulan_file(arff.path):  # Mulan's labels are always binary.
            targets = sorted(targets + [c for c in labels if _holds_classes(arff, c, label_map)])
        labels = sorted(set(labels) - set(targets))
    taken = {*labels, *targets}
    refuse_unchosen_repeats(names, {*role_of, *(names[column] for column in taken)}, arff.path)
    unread = roles.unchosen(names, role_of, arff.path)
    unread |= {name for name, role in role_of.items() if role != "features"}
    features = [c for c, name in enumerate(names) if c not in taken and name not in unread]
    if not features or not taken:
        raise InputError(f"{arff.path} has no {'features' if taken else 'labels'} left to read.")
    attributes = {names[column]: arff.attributes[column] for column in features}
    each_column(attributes, lambda name: _check_feature(arff, attributes[name]))
    codings, lookups = {}, {}
    for position, attribute in enumerate(attributes.values()):
        if attribute.kind == "nominal" and set(attribute.values) <= _BITS.keys():
            lookups[position] = np.array([_BITS[value] for value in attribute.values])
        elif attribute.kind == "nominal":
            codings[str(attribute.name)] = attribute.values
    stated = _binary_labels(arff, labels, dialect)
    rows = arff.as_rows(targets)
    stated.classes.update({name: class_column(rows, name, dialect.tidying) for name in rows.names})
    schema = Schema(
        n_features=len(features),
        feature_names=list(map(str, attributes)),
        codings=codings,
        units={},
        **stated.schema_fields(label_map),
    )
    X = _recoded(arff, features, lookups)
    groups = _groups(arff, group[0]) if group else None
    return described_dataset(schema, X, stated.with_classes(), groups=groups)


def _binary_labels(arff: Arff, columns: list[int], dialect: Dialect) -> StatedLabels:
    if any(arff.attributes[column].tree for column in columns):
        if len(columns) > 1 or dialect.tidying.renamed:
            raise InputError(
                f"{arff.path}: a hierarchical attribute must be the only one in --labels, and "
                "takes no --rename."
            )
        return _tree_labels(arff, columns[0])
    names = [arff.attributes[column].name for column in columns]
    stated = StatedLabels(names, label_values(arff, columns, dialect.label_map))
    return stated.tidied(dialect.tidying, arff.path)


def _check_feature(arff: Arff, attribute: Attribute) -> None:
    if attribute.kind not in ("numeric", "nominal"):
        raise InputError(
            f"{arff.path}: {shown(attribute.name)} is a {attribute.kind} attribute, and only "
            "numeric and nominal ones are features. Leave it out with --ignore or --features"
            + ("." if attribute.kind == "relational" else ", or save the data as CSV.")
        )


def _groups(arff: Arff, column: int) -> np.ndarray:
    attribute, cells = arff.attributes[column], arff.dense([column]).ravel()
    if len(unknown := np.flatnonzero(np.isnan(cells))):
        cause = f"the --group column {shown(attribute.name)} is missing."
        raise line_error(arff.path, arff.lines[unknown[0]], cause)
    return np.array(attribute.values, object)[cells.astype(int)] if attribute.values else cells


def _recoded(arff: Arff, columns: list[int], lookups: dict[int, np.ndarray]) -> Matrix:
    """Some columns, with the codes at each position in `lookups` replaced through its table."""
    arff.check(columns)
    X = arff.cells[:, columns] if sparse.issparse(arff.cells) else arff.cells.take(columns, axis=1)
    changed = [at for at, table in lookups.items() if (table != np.arange(len(table))).any()]
    if not changed:
        return X
    # A value that a sparse row leaves out is the first one declared, which may not become 0.
    if sparse.issparse(X) and len(changed) * X.shape[0] > MAX_LABEL_CELLS:
        raise InputError(f"{arff.path} is too large to recode. Declare {{0,1}}, not {{1,0}}.")
    new = arff.dense([columns[at] for at in changed])
    for at, cells in zip(changed, new.T, strict=True):
        known = ~np.isnan(cells)
        cells[known] = lookups[at][cells[known].astype(int)]
    if not sparse.issparse(X):
        X[:, changed] = new
        return X
    order = np.arange(X.shape[1])
    order[changed] = X.shape[1] + np.arange(len(changed))
    return sparse.hstack([X, sparse.csr_matrix(new)], format="csr")[:, order].sorted_indices()


# Reading an ARFF file for a trained model.


def _refuse_rounded(arff: Arff, kept: list[int]) -> None:
    rounded = np.argwhere(np.abs(arff.dense(kept)) >= EXACT_FLOATS)
    if len(rounded):
        row, at = rounded[0]
        cause = f"{shown(arff.names[kept[at]])} is too long a number for --keep to copy exactly."
        raise line_error(arff.path, arff.lines[row], f"{cause} Declare the attribute as string.")


def _features_like(matcher: Matcher, arff: Arff) -> Matrix | None:
    """The features with their training codes, or None if the cells need reading as a table's."""
    if matcher.schema.kinds:
        return None
    lookups = {}
    names = matcher.schema.feature_names or matcher.features
    columns = arff.columns(matcher.features)
    for at, (name, column) in enumerate(zip(names, columns, strict=True)):
        attribute = arff.attributes[column]
        coding = matcher.schema.codings.get(name)
        if coding is not None and attribute.kind != "numeric":
            lookups[at] = matcher.codes(attribute.name, attribute.values, coding)
        elif attribute.kind == "nominal" and all(map(str.isdecimal, attribute.values)):
            lookups[at] = np.array(list(map(float, attribute.values)))
        elif coding is not None or attribute.kind != "numeric":
            return None
    return _recoded(arff, columns, lookups)


def _labels_like(matcher: Matcher, arff: Arff, rows: Rows) -> np.ndarray | None:
    if not matcher.labels or matcher.tags_columns:
        return matcher.table_labels(rows)
    stated = matcher.stated_labels()
    Y = label_values(arff, arff.columns(stated.values()), matcher.dialect.label_map)
    return matcher.with_targets(rows, matcher.in_model_order(Y, list(stated)))


# Which attributes are labels, by Mulan's XML or MEKA's `-C`, and their values.


def _declares_labels(arff: Arff) -> bool:
    has_tree = any(attribute.tree for attribute in arff.attributes)
    return bool(has_tree or _mulan_file(arff.path) or _MEKA_OPTION.search(arff.relation))


def declared_labels(arff: Arff) -> list[int]:
    """The label columns. The XML comes first: filters can leave a stale `-C` in the relation."""
    names = arff.names
    if xml := _mulan_file(arff.path):
        labels = _mulan_labels(xml)
        if missing := sorted(labels - set(names)):
            raise InputError(f"{xml} names labels that {arff.path} lacks: {listed(missing)}.")
        return [column for column, name in enumerate(names) if name in labels]
    if trees := [at for at, attribute in enumerate(arff.attributes) if attribute.tree]:
        return trees
    # MEKA reads what follows the colon. What precedes it is the data's own name.
    after_colon = arff.relation.partition(":")[2]
    if option := _MEKA_OPTION.search(after_colon) or _MEKA_OPTION.search(arff.relation):
        count = int(option[1])
        if not 0 < abs(count) < len(names):
            raise InputError(
                f"{arff.path} says -C {count} but has {len(names):,} attributes. "
                "Name the labels with --labels."
            )
        return list(range(count) if count > 0 else range(len(names) + count, len(names)))
    likely = [a.name for a in arff.attributes if a.values and _all_label_words(a.values)]
    raise InputError(
        f"{arff.path} does not say which attributes are labels. Name them with --labels, put "
        f"{unpacked_name(arff.path).stem}.xml beside it, or add -C n to its @relation name."
        + (f" Likely labels: {listed(likely)}." if likely else "")
    )


def _holds_classes(arff: Arff, column: int, label_map: LabelMap) -> bool:
    attribute = arff.attributes[column]
    if attribute.kind != "nominal" or _all_label_words(attribute.values):
        return False
    codes = np.unique(arff.dense([column]))
    used = list(map(attribute.spelled, codes[~np.isnan(codes)]))
    return any(meaning_of(value, label_map, arff.path, used) is None for value in used)


def _all_label_words(values: list[str]) -> bool:
    return all(value.lower() in LABEL_WORDS for value in values)


def _mulan_file(path: Path) -> Path | None:
    """`yeast.xml` serves `yeast.arff`, and also `yeast-train.arff` and its like."""
    stem, stripped = unpacked_name(path).stem, 1
    while stripped:
        for suffix in (".xml", ".XML"):
            if (xml := path.with_name(stem + suffix)).is_file():
                return xml
        stem, stripped = _PART_SUFFIX.subn("", stem)
    return None


def _mulan_labels(xml: Path) -> set[str]:
    try:
        labels = {label.get("name", "") for label in ElementTree.parse(xml).iterfind(".//{*}label")}
    except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
        raise InputError(f"Cannot read the labels in {xml}: {error}.") from error
    if not labels:
        raise InputError(f'{xml} has no <label name="..."> element. Name the labels with --labels.')
    return labels


def label_values(arff: Arff, columns: list[int], label_map: LabelMap) -> np.ndarray:
    """The columns as 0, 1 and NaN, in whatever order their values were declared."""
    check_label_count(arff.path, len(arff.lines), len(columns))
    Y = arff.dense(columns)
    for column, cells in zip(columns, Y.T, strict=True):
        attribute = arff.attributes[column]
        if attribute.values == ["0", "1"] and not label_map:
            continue
        known = np.flatnonzero(~np.isnan(cells))
        values = cells[known]
        if attribute.kind != "numeric" or label_map:
            codes, positions = np.unique(values, return_inverse=True)
            spelled = list(map(attribute.spelled, codes))
            meanings = [meaning_of(cell, label_map, arff.path, spelled) for cell in spelled]
            values = np.array([NO_LABEL if m is None else m for m in meanings])[positions]
        if len(wrong := known[(values != 0) & (values != 1) & ~np.isnan(values)]):
            value = attribute.spelled(cells[wrong[0]])
            cause = f"label {shown(attribute.name)} is {shown(value)}. {LABEL_RULE}"
            used = attribute.values or list(map(attribute.spelled, np.unique(cells[known])))
            raise not_labels(line_error(arff.path, arff.lines[wrong[0]], cause), [used], label_map)
        cells[known] = values
    return Y


# Clus's `hierarchical` attribute: a tree of paths, or a graph of `parent/child` edges.


def _tree_labels(arff: Arff, column: int) -> StatedLabels:
    """Return all the declared labels, with ancestors set."""
    attribute = arff.attributes[column]
    edges = [entry.split(_LEVELS) for entry in attribute.tree]
    check_label_count(arff.path, len(arff.lines), len({edge[-1] for edge in edges}))
    # A tree declares its top level by itself, and its cells hold whole paths.
    has_paths = any(_LEVELS in cell for cell in attribute.values)
    if all(len(edge) == 2 for edge in edges) and not has_paths:
        (names, parents), mark = _graph(edges), None
    else:
        mark = _LEVELS
        names = sorted({up for entry in attribute.tree for up in lineage(entry, mark, arff.path)})
        parents = parents_by_path(names, mark, arff.path)
    rows = arff.as_rows([column])
    style = TagStyle(_SEVERAL, tidying=Tidying(mark=mark), known=set(names), by_position=False)
    (tags,) = checked_tags(rows, [attribute.name], style).values()
    declared = {*names, _ROOT}
    for code, stated in enumerate(tags.sets):
        if undeclared := sorted(set(stated or ()) - declared):
            cause = f"has {shown(undeclared[0])}, which the attribute does not declare."
            raise rows.cell_error(attribute.name, tags.codes == code, cause)
    Y = tags.matrix(rows, names)
    fields: dict[str, Any] = {"tags_column": attribute.name, "tag_separator": _SEVERAL}
    fields |= {"hierarchy": parents or None, "hierarchy_mark": mark}
    return StatedLabels(names, laid_out(Y, names, names, parents, arff.path), fields)


def _graph(edges: list[list[str]]) -> tuple[list[str], Parents]:
    above = defaultdict(set)
    for parent, child in edges:
        if parent != _ROOT:
            above[child].add(parent)
    parents = {child: min(ups) if len(ups) == 1 else sorted(ups) for child, ups in above.items()}
    return sorted({name for edge in edges for name in edge} - {_ROOT}), parents
