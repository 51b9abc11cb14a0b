"""How many rows are unfamiliar, and how the time to find copies grows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import labelchain as lc
from benchmarks.auto import NINE
from benchmarks.data import brighter, clinc, dated, goemotions, hoc, tagged
from benchmarks.harness import Rows, medians, seconds, times
from labelchain._calibration.memory import Survey, copies_of
from labelchain._util.arrays import Table, take_rows


def _flagged(X: Table, Y: np.ndarray, new: Table) -> np.ndarray:
    """Familiarity does not depend on the learner, so none is trained."""
    memory = Survey.of(X, Y, None, None).memory
    return ~memory.familiar(memory.roles.split(new))


def _texts(texts: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    return pd.DataFrame({"text": texts}), np.zeros((len(texts), 1))


def _sets() -> Iterator[tuple[str, Table, np.ndarray]]:
    for name in NINE:
        data = lc.fetch_dataset(name)
        yield name, data.X, data.Y
    for name, read in {"goemotions": goemotions, "hoc": hoc, "brighter": brighter}.items():
        yield name, *read("train")
    yield "clinc", *_texts(clinc("train")[0])
    for name in ("codiesp", "citeulike"):
        yield name, *tagged(name)[0]
    for name in ("blog", "rustsec"):
        yield name, *_texts(dated(name)["text"].tolist())


def ordinary() -> Rows:
    """The share of rows that is flagged, over five shuffled folds."""
    for name, X, Y in _sets():
        flagged = [
            _flagged(take_rows(X, train), Y[train], take_rows(X, test))
            for train, test in KFold(5, shuffle=True, random_state=1).split(Y)
        ]
        yield {"data": name, "unfamiliar": f"{np.concatenate(flagged).mean():.1%}"}


def unfamiliar() -> Rows:
    """The share of each test file that is flagged."""
    tests = {
        "clinc": clinc("test")[0],
        "clinc, out of scope": clinc("oos_test")[0],
        "GoEmotions": goemotions("test")[0].iloc[:, 0].tolist(),
        "German": brighter("test")[0].iloc[:, 0].tolist(),
    }
    trained = {"clinc": clinc("train")[0], "GoEmotions": goemotions("train")[0].iloc[:, 0].tolist()}
    for name, texts in trained.items():
        yield {"trained on": name} | {
            test: f"{_flagged(*_texts(texts), _texts(own)[0]).mean():.1%}"
            for test, own in tests.items()
        }


def copies() -> Rows:
    """A third of the rows are near copies."""
    rng, comments = np.random.default_rng(0), goemotions("train")[0].iloc[:40_000, 0].to_numpy()
    kinds = {
        "comments": (comments, lambda texts: "Re: " + texts),
        "20 numbers": (rng.normal(size=(200_000, 20)), lambda X: X * (np.arange(20) > 0)),
        "30 codes": (rng.integers(1, 5, (200_000, 30)), lambda X: X * (np.arange(30) > 0)),
    }
    for name, (items, changed) in kinds.items():
        small, large = (
            np.concatenate([items[:n], changed(items[: n // 2])])
            for n in (len(items) // 10, len(items))
        )
        few, many = medians(lambda X=small: copies_of(X), lambda X=large: copies_of(X))
        yield {
            "data": name,
            "rows": f"{len(large):,}",
            "time": seconds(many),
            "against a tenth of the rows": times(many / few),
        }
