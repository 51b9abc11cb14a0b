"""Which attributes of an ARFF file are labels (Mulan's XML, MEKA's `-C`), and their values."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.messages import line_error, listed, shown
from labelchain._io.files import unpacked_name
from labelchain._io.formats.arff.rows import Arff
from labelchain._io.label_map import NO_LABEL, LabelMap, meaning_of
from labelchain._io.label_matrix import LABEL_RULE, LABEL_WORDS, check_label_count

_MEKA_OPTION = re.compile(r"(?:^|[\s:])-[Cc]\s*(-?\d{1,12})(?!\d)")
_PART_SUFFIX = re.compile(r"[-_.](?:train|test|val|valid|dev|sparse|unlabell?ed)\d*$", re.I)


def declares_labels(arff: Arff) -> bool:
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


def multi_class(arff: Arff, columns: list[int], label_map: LabelMap | None) -> list[int]:
    """Those of MEKA's targets that hold classes. Mulan's labels are always binary."""
    found = []
    for column in [] if _mulan_file(arff.path) else columns:
        attribute = arff.attributes[column]
        if attribute.kind == "nominal" and not _all_label_words(attribute.values):
            codes = np.unique(arff.dense([column]))
            used = [attribute.values[int(code)] for code in codes[~np.isnan(codes)]]
            if any(meaning_of(value, label_map, arff.path) is None for value in used):
                found.append(column)
    return found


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


def label_values(arff: Arff, columns: list[int], label_map: LabelMap | None = None) -> np.ndarray:
    """The columns as 0, 1 and NaN, in whatever order their values were declared."""
    check_label_count(arff.path, len(arff.lines), len(columns))
    Y = arff.dense(columns)
    attributes = [arff.attributes[column] for column in columns]
    for attribute, cells in zip(attributes, Y.T, strict=True):
        if attribute.values == ["0", "1"] and not label_map:
            continue
        known = np.flatnonzero(~np.isnan(cells))
        values = cells[known]
        if attribute.kind != "numeric" or label_map:
            codes, positions = np.unique(values, return_inverse=True)
            words = [attribute.values[int(c)] if attribute.values else f"{c:g}" for c in codes]
            meanings = [meaning_of(word, label_map, arff.path) for word in words]
            values = np.array([NO_LABEL if m is None else m for m in meanings])[positions]
        if len(wrong := known[(values != 0) & (values != 1) & ~np.isnan(values)]):
            cell = cells[wrong[0]]
            value = attribute.values[int(cell)] if attribute.values else f"{cell:g}"
            cause = f"label {shown(attribute.name)} is {shown(value)}. {LABEL_RULE}"
            raise line_error(arff.path, arff.lines[wrong[0]], cause)
        cells[known] = values
    return Y
