"""Reading an ARFF file for a trained model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from labelchain._io.formats.arff.dataset import recoded
from labelchain._io.formats.arff.header import Attribute
from labelchain._io.formats.arff.labels import label_values
from labelchain._io.formats.arff.rows import Arff
from labelchain._io.label_matrix import check_label_count
from labelchain._io.matching import InputBlock, Matcher, spans
from labelchain._io.rows import Rows


def arff_blocks(matcher: Matcher, arff: Arff, size: int) -> Iterator[InputBlock]:
    needed = matcher.choose(arff.names)
    column_of = {name: column for column, name in enumerate(arff.names)}
    features = [column_of[name] for name in matcher.features]
    lookups = _lookups(matcher, [arff.attributes[column] for column in features])
    X = None if lookups is None else recoded(arff, features, lookups)
    has_tags = matcher.label_columns == [matcher.schema.tags_column]
    if X is not None:
        needed = list(dict.fromkeys(matcher.kept + matcher.label_columns * has_tags))
    for start, stop, done in spans(len(arff.lines), size):
        part = replace(arff, cells=arff.cells[start:stop], lines=arff.lines[start:stop])
        rows = _as_rows(part, [column_of[name] for name in needed])
        Y = matcher.table_labels(rows) if has_tags else _labels(matcher, part, column_of)
        block = matcher.table_features(rows) if X is None else X[start:stop]
        yield InputBlock(block, matcher.kept_columns(rows), Y, done)


def _lookups(matcher: Matcher, attributes: list[Attribute]) -> dict[int, np.ndarray] | None:
    """The training codes of each nominal value, or None if the cells need reading as text."""
    if matcher.schema.kinds:
        return None
    lookups = {}
    names = matcher.schema.feature_names or matcher.features
    for at, (name, attribute) in enumerate(zip(names, attributes, strict=True)):
        coding = matcher.schema.codings.get(name)
        if coding is not None and attribute.kind != "numeric":
            lookups[at] = matcher.codes(attribute.name, attribute.values, coding)
        elif attribute.kind == "nominal" and all(map(str.isdecimal, attribute.values)):
            lookups[at] = np.array(list(map(float, attribute.values)))
        elif coding is not None or attribute.kind != "numeric":
            return None
    return lookups


def _labels(matcher: Matcher, arff: Arff, column_of: dict[str, int]) -> np.ndarray | None:
    if not matcher.labels:
        return None
    known = label_values(arff, [column_of[name] for name in matcher.label_columns])
    if matcher.labels == "all":
        return known
    check_label_count(matcher.path, len(known), len(matcher.schema.label_names))
    Y = np.full((len(known), len(matcher.schema.label_names)), np.nan)
    Y[:, np.isin(matcher.schema.label_names, matcher.label_columns)] = known
    return Y


def _as_rows(arff: Arff, columns: list[int]) -> Rows:
    """Some attributes as a table, with nominal values spelled out."""
    arrays = {}
    for column, cells in zip(columns, arff.dense(columns).T, strict=True):
        attribute = arff.attributes[column]
        array = pa.array(cells, from_pandas=True)
        if attribute.kind != "numeric":
            array = pa.array(attribute.values, pa.large_string()).take(array.cast(pa.int64()))
        arrays[attribute.name] = array
    return Rows(arff.path, list(arrays), pa.table(arrays), arff.lines)
