"""Reading an ARFF file for a trained model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from labelchain._base.messages import line_error, shown
from labelchain._io.formats.arff.dataset import recoded
from labelchain._io.formats.arff.header import Attribute
from labelchain._io.formats.arff.labels import label_values
from labelchain._io.formats.arff.rows import Arff
from labelchain._io.matching import InputBlock, Matcher, spans
from labelchain._io.rows import EXACT_FLOATS, Rows


def arff_blocks(matcher: Matcher, arff: Arff, size: int) -> Iterator[InputBlock]:
    needed = matcher.choose(arff.names)
    column_of = {name: column for column, name in enumerate(arff.names)}
    features = [column_of[name] for name in matcher.features]
    _refuse_rounded(arff, [column_of[name] for name in matcher.kept])
    lookups = _lookups(matcher, [arff.attributes[column] for column in features])
    X = None if lookups is None else recoded(arff, features, lookups)
    if X is not None:
        targets = [matcher.label_columns.get(name) for name in matcher.schema.targets]
        needed = list(dict.fromkeys([*matcher.kept, *matcher.tags_columns, *filter(None, targets)]))
    for start, stop, done in spans(len(arff.lines), size):
        part = replace(arff, cells=arff.cells[start:stop], lines=arff.lines[start:stop])
        rows = part.as_rows([column_of[name] for name in needed])
        block = matcher.table_features(rows) if X is None else X[start:stop]
        yield InputBlock(
            block, matcher.kept_columns(rows), _labels(matcher, part, rows, column_of), done
        )


def _refuse_rounded(arff: Arff, kept: list[int]) -> None:
    for row, at in np.argwhere(np.abs(arff.dense(kept)) >= EXACT_FLOATS)[:1]:
        cause = f"{shown(arff.names[kept[at]])} is too long a number for --keep to copy exactly."
        raise line_error(arff.path, arff.lines[row], f"{cause} Declare the attribute as string.")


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


def _labels(
    matcher: Matcher, arff: Arff, rows: Rows, column_of: dict[str, int]
) -> np.ndarray | None:
    if not matcher.labels or matcher.tags_columns:
        return matcher.table_labels(rows)
    stated = matcher.stated_labels()
    Y = label_values(arff, [column_of[name] for name in stated.values()], matcher.dialect.label_map)
    return matcher.with_targets(rows, matcher.in_model_order(Y, list(stated)))
