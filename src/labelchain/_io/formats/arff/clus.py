"""Clus's `hierarchical` attribute: a tree of paths, or a graph of `parent/child` edges."""

from collections import defaultdict
from typing import Any

import numpy as np

from labelchain._base.messages import shown
from labelchain._io.ancestors import Parents, laid_out, lineage, parents_by_path
from labelchain._io.columns.tags import TagStyle, read_tags
from labelchain._io.formats.arff.rows import Arff
from labelchain._io.label_matrix import check_label_count

_ROOT, _LEVELS, _SEVERAL = "root", "/", "@"


def tree_labels(arff: Arff, column: int) -> tuple[np.ndarray, list[str], dict[str, Any]]:
    """Return Y with ancestors set, the declared labels, and the schema's fields."""
    attribute = arff.attributes[column]
    check_label_count(
        arff.path, len(arff.lines), len({e.rpartition(_LEVELS)[2] for e in attribute.tree})
    )
    edges = [entry.split(_LEVELS) for entry in attribute.tree]
    # A tree declares its top level by itself, and its cells hold whole paths.
    is_graph = all(len(edge) == 2 for edge in edges) and not any(
        _LEVELS in cell for cell in attribute.values
    )
    if is_graph:
        names, parents = _graph(edges)
    else:
        names = sorted(
            {up for entry in attribute.tree for up in lineage(entry, _LEVELS, arff.path)}
        )
        parents = parents_by_path(names, _LEVELS, arff.path)
    rows, mark = arff.as_rows([column]), None if is_graph else _LEVELS
    style = TagStyle(_SEVERAL, None, mark, known=set(names), by_position=False)
    tags = read_tags(rows, attribute.name, style)
    declared = {*names, _ROOT}
    for code, stated in enumerate(tags.sets):
        if undeclared := sorted(set(stated or ()) - declared):
            cause = f"has {shown(undeclared[0])}, which the attribute does not declare."
            raise rows.cell_error(attribute.name, tags.codes == code, cause)
    Y = tags.matrix(rows, names)
    fields: dict[str, Any] = {"tags_column": attribute.name, "tag_separator": _SEVERAL}
    fields |= {"hierarchy": parents or None, "hierarchy_mark": mark}
    return laid_out(Y, names, names, parents, arff.path), names, fields


def _graph(edges: list[list[str]]) -> tuple[list[str], Parents]:
    above = defaultdict(set)
    for parent, child in edges:
        if parent != _ROOT:
            above[child].add(parent)
    parents = {child: min(ups) if len(ups) == 1 else sorted(ups) for child, ups in above.items()}
    return sorted({name for edge in edges for name in edge} - {_ROOT}), parents
