"""The features of a few records, without building a table.

For one row, pandas, Arrow and scikit-learn's checks take a hundred times as long as the arithmetic.
This gives what `TableFeatures.transform` does, for cells that need no conversion and no warning.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from labelchain._features.encoders import OneHot, Tfidf, _folded
from labelchain._features.table import TableFeatures

_LARGEST_NUMBER = 2**53


def is_plain_number(cell: Any) -> bool:
    return type(cell) in (int, float) and abs(cell) < _LARGEST_NUMBER


class PlainRecords:
    """Encodes records as one fitted `TableFeatures` does."""

    def __init__(self, table: TableFeatures) -> None:
        self._width, self._sparse = table.n_features_out_, table._sparse
        numbers = table._numbers
        scaling = (
            zip(numbers.mean_.tolist(), numbers.scale_.tolist(), strict=True) if numbers else ()
        )
        self._numeric = list(zip(table._numeric, scaling, strict=True))
        self._encoded, first = [], len(self._numeric)
        for name, encoder in table._encoders.items():
            encode = _Category(encoder) if isinstance(encoder, OneHot) else _Words(encoder)
            self._encoded.append((name, first, encode))
            first += len(encoder.terms)

    def transform(self, records: Sequence[Mapping[Any, Any]]) -> Any:
        """Return the features, or None if some cell is not plain."""
        columns: list[int] = []
        values: list[float] = []
        starts = [0]
        for record in records:
            for column, (name, (mean, scale)) in enumerate(self._numeric):
                if not is_plain_number(cell := record.get(name)):
                    return None
                columns.append(column)
                values.append((cell - mean) / scale)
            for name, first, encode in self._encoded:
                if type(cell := record.get(name)) is not str or (found := encode(cell)) is None:
                    return None
                columns += [first + place for place in found]
                values += found.values()
            starts.append(len(columns))
        parts = np.array(values, float), np.array(columns, np.int32), np.array(starts, np.int32)
        X = sparse.csr_matrix(parts, shape=(len(records), self._width))
        return X if self._sparse else X.toarray()


class _Category:
    def __init__(self, encoder: OneHot) -> None:
        self._position = encoder._position

    def __call__(self, cell: str) -> dict[int, float] | None:
        place = self._position.get(_folded(cell))
        return None if place is None else {place: 1.0}


class _Words:
    def __init__(self, encoder: Tfidf) -> None:
        self._split = encoder._vectorizer.build_analyzer()
        self._position = {term: place for place, term in enumerate(encoder.terms)}
        self._idf = encoder.idf.tolist()

    def __call__(self, cell: str) -> dict[int, float]:
        counts = Counter(map(self._position.get, self._split(cell)))
        places = sorted(place for place in counts if place is not None)
        weights = [(1 + math.log(counts[place])) * self._idf[place] for place in places]
        length = math.hypot(*weights) or 1.0
        return {place: weight / length for place, weight in zip(places, weights, strict=True)}
