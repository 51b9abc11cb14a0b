"""Whether the promises keep their word on data as people have it, trained again each time."""

import os
import re
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import labelchain as lc
from benchmarks.data import clinc, hoc
from benchmarks.harness import Rows
from labelchain._calibration.promises import PromiseWarning
from labelchain._model.fitting import fit_plan
from labelchain._model.predictor import plan_of, settings_of, with_fit

N_RUNS, FIRST_SEED = int(os.environ.get("RUNS", "40")), 1000 * int(os.environ.get("SEED", "1"))
N_ITEMS, N_FRESH, N_LISTED, N_TAGS = 200, 2000, 400, 100
PRECISION, COVERAGE, TAG_PRECISION, TAG_RECALL = 0.7, 0.8, 0.8, 0.8
FORMS = ("{}", "Re: {}", "Fwd: {} thanks")


class Items(NamedTuple):
    X: np.ndarray
    Y: np.ndarray
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    # The labels that an annotator would give with no slip.
    meant: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "Items":
        return Items(*(None if part is None else part[rows] for part in self))


Source = Callable[[int, np.random.Generator], Items]
Spoil = Callable[[Items, np.random.Generator], Items]


def numbers(n: int, rng: np.random.Generator) -> Items:
    X = rng.normal(size=(n, 6))
    return Items(X, (X[:, :3] + 0.4 * rng.normal(size=(n, 3)) > 0).astype(int))


def words(n: int, rng: np.random.Generator, n_tags: int = 4) -> Items:
    """Ten words of noise, and for most rows one that gives the tag away. Tag k has weight 1 / k."""
    tags = rng.choice(n_tags, n, p=_zipf(n_tags))
    texts = [
        " ".join([*(f"w{word}x" for word in rng.integers(400, size=10)), *[f"k{tag}z"] * hinted])
        for tag, hinted in zip(tags, (rng.random(n) < 0.7).tolist(), strict=True)
    ]
    return Items(np.array(texts, object), np.eye(n_tags, dtype=int)[tags])


def customers(n: int, rng: np.random.Generator) -> Items:
    """Four similar rows from each customer, with the same labels."""
    X, Y, *_ = numbers(n, rng)
    groups = np.arange(n).repeat(4)
    return Items(X[groups] + 0.1 * rng.normal(size=(4 * n, 6)), Y[groups], groups)


def requests(n: int, rng: np.random.Generator, *, long_tail: bool = False) -> Items:
    """clinc's requests with their domain or, for a long tail, with some intents in Zipf's law."""
    texts, domains, intents = _clinc()
    if not long_tail:
        rows = rng.choice(len(texts), n, replace=False)
        return Items(texts[rows], np.eye(10, dtype=int)[domains[rows]])
    # An intent has 100 requests, so the commonest ones can fill only so many rows.
    keys = rng.exponential(size=len(texts)) * (1 + intents)
    rows = rng.permutation(np.argsort(np.where(intents < N_TAGS, keys, np.inf))[:n])
    return Items(texts[rows], np.eye(N_TAGS, dtype=int)[intents[rows]])


def passages(n: int, rng: np.random.Generator) -> Items:
    """hoc's abstracts, each cut into three passages that keep its labels."""
    abstracts, Y = _hoc()
    chosen = rng.permutation(len(Y))[:n]
    pieces = [np.array_split(re.split(r"(?<=\.) ", abstracts[at]), 3) for at in chosen]
    texts = np.array([" ".join(piece) for own in pieces for piece in own], object)
    return Items(texts, Y[chosen].repeat(3, axis=0), np.arange(len(chosen)).repeat(3))


def scenes(n: int, rng: np.random.Generator) -> Items:
    data = _scene()
    return Items(data.X, data.Y).take(rng.choice(len(data.Y), n, replace=False))


def with_footer(source: Source, n: int, rng: np.random.Generator) -> Items:
    items = source(n, rng)
    return items._replace(X=items.X + " " + " ".join(f"legal{word}" for word in range(100)))


def with_serial_number(source: Source, n: int, rng: np.random.Generator) -> Items:
    items = source(n, rng)
    return items._replace(X=np.column_stack([items.X, rng.random(n)]))


def with_templates(source: Source, n: int, rng: np.random.Generator) -> Items:
    """Half of all rows fill a number into one of 12 texts, and a third of those get another tag."""
    X, Y, *_ = source(n + 12, rng)
    rows = 12 + np.flatnonzero(rng.random(n) < 0.5)
    templates = rng.integers(12, size=len(rows))
    X[rows] = [f"{X[one]} {rng.integers(1000)}" for one in templates]
    Y[rows] = np.where(rng.random((len(rows), 1)) < 1 / 3, Y[rows], Y[templates])
    return Items(X[12:], Y[12:])


def annotated(source: Source, n: int, rng: np.random.Generator) -> Items:
    return _labelled_anew((items := source(n, rng))._replace(meant=items.Y), rng)


def _labelled_anew(items: Items, rng: np.random.Generator) -> Items:
    """An annotator leaves one row in five without its labels."""
    return items._replace(Y=items.meant * (rng.random((len(items.Y), 1)) > 0.2))


@cache
def _scene() -> lc.Dataset:
    return lc.fetch_dataset("scene")


@cache
def _clinc() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    texts, classes = zip(*map(clinc, ("train", "val", "test")), strict=True)
    codes = pd.concat(classes).apply(lambda column: pd.factorize(column)[0]).to_numpy()
    return np.array([text for part in texts for text in part], object), *codes.T


@cache
def _hoc() -> tuple[list[str], np.ndarray]:
    X, Y = zip(*map(hoc, ("train", "test")), strict=True)
    return pd.concat(X).iloc[:, 0].tolist(), np.vstack(Y)


def _zipf(n: int) -> np.ndarray:
    return (weights := 1 / np.arange(1, n + 1)) / weights.sum()


def _copied(items: Items, rng: np.random.Generator) -> Items:
    return items.take(np.arange(len(items.Y)).repeat(3))


def _nearly_copied(items: Items, rng: np.random.Generator) -> Items:
    texts = np.array([form.format(text) for text in items.X for form in FORMS], object)
    return Items(texts, items.Y.repeat(3, axis=0))


def _copied_and_renumbered(items: Items, rng: np.random.Generator) -> Items:
    copies = _copied(items, rng)
    copies.X[:, -1] = rng.random(len(copies.Y))
    return copies


def _thinned(items: Items, rng: np.random.Generator) -> Items:
    """Keep a fifth of the rows that have one of the first labels, and weigh those five times."""
    weights = np.where(items.Y[:, : items.Y.shape[1] // 2].any(axis=1), 5.0, 1.0)
    return items._replace(weights=weights).take(rng.random(len(weights)) < 1 / weights)


def _thrice_labelled_and_sorted(items: Items, rng: np.random.Generator) -> Items:
    copies = _labelled_anew(_copied(items, rng), rng)
    return copies.take(np.argsort(-copies.Y.sum(axis=1), kind="stable"))


def _both(change: Callable[..., Items], *sources: Source) -> list[Source]:
    return [partial(change, source) for source in sources]


# By case: the invented source and the real one, the items to train on, and what is done to them.
CASES: dict[str, tuple[list[Source], int, Spoil | None]] = {
    "clean rows": ([numbers, requests], N_ITEMS, None),
    "exact copies": ([numbers, requests], N_ITEMS, _copied),
    "near copies": ([words, requests], N_ITEMS, _nearly_copied),
    "near copies with a footer": (_both(with_footer, words, requests), N_ITEMS, _nearly_copied),
    "a differing column": (
        _both(with_serial_number, numbers, scenes),
        N_ITEMS,
        _copied_and_renumbered,
    ),
    "sorted copies that conflict": (
        _both(annotated, numbers, requests),
        N_ITEMS,
        _thrice_labelled_and_sorted,
    ),
    "recurring templates": (_both(with_templates, words, requests), 400, None),
    "weights": ([numbers, requests], 500, _thinned),
    "groups": ([customers, passages], N_ITEMS, None),
    "a long tail": ([partial(words, n_tags=N_TAGS), partial(requests, long_tail=True)], 300, None),
    "50 rows": ([numbers, requests], 50, None),
}


def validity() -> Rows:
    """A run misses if its accepted fresh rows fall short, which adds their own sampling error."""
    for case, (sources, n_items, spoil) in CASES.items():
        for data, source in zip(("invented", "real"), sources, strict=True):
            row = {"case": case, "data": data}
            for learner in ("auto", "--calibrate"):
                runs = [_run(source, n_items, spoil, learner, n) for n in range(N_RUNS)]
                accepted, missed, covered, warned, *tags_missed = np.array(runs).T
                row |= {
                    f"{learner}: accepted": f"{accepted.mean():.0%}",
                    f"{learner}: misses": f"{missed.sum():.0f}",
                    f"{learner}: covered": f"{covered.mean():.1%}",
                    f"{learner}: warned": f"{warned.sum():.0f}",
                    f"{learner}: triage misses": ", ".join(f"{m.sum():.0f}" for m in tags_missed),
                }
            yield row


def _run(
    source: Source, n_items: int, spoil: Spoil | None, learner: str, number: int
) -> tuple[float, ...]:
    """Return the share accepted, whether it missed, the share covered, and whether cover warned.

    Then come whether triage missed its precision, and its recall.
    """
    rng = np.random.default_rng(FIRST_SEED + number)
    X, Y, groups, *_ = items = source(n_items + N_FRESH, rng)
    cut = n_items if groups is None else np.searchsorted(groups, n_items)
    training = items.take(slice(cut))
    model = _trained(training if spoil is None else spoil(training, rng), learner, number)
    X, Y = _table(X[cut : cut + N_FRESH]), Y[cut : cut + N_FRESH]
    taken = np.flatnonzero(model.accept(X, PRECISION))
    missed = len(taken) and model.score(X.iloc[taken], Y[taken]) < PRECISION
    with warnings.catch_warnings(record=True, action="always", category=PromiseWarning) as caught:
        lists = model.cover(X[:N_LISTED], COVERAGE)
    covered = np.mean([(sets == y).all(axis=1).any() for sets, y in zip(lists, Y, strict=False)])
    warned = any(warning.category is PromiseWarning for warning in caught)
    triage = model.triage(X, TAG_PRECISION, TAG_RECALL)
    too_few_right = Y[triage == 1].sum() < TAG_PRECISION * (triage == 1).sum()
    too_few_found = (triage[Y == 1] != 0).mean() < TAG_RECALL
    return len(taken) / len(Y), bool(missed), covered, warned, too_few_right, too_few_found


def _trained(items: Items, learner: str, seed: int) -> lc.ProbabilisticClassifierChain:
    """Train as the command does."""
    parts = (
        {"estimator": lc.AutoLinks()} if learner == "auto" else {"transformer": lc.TableFeatures()}
    )
    model = lc.ProbabilisticClassifierChain(**parts, random_state=seed)
    data = _table(items.X), items.Y, items.weights, items.groups
    return with_fit(model, fit_plan(plan_of(model), settings_of(model), *data, calibrate=True))


def _table(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X if X.ndim == 2 else {"text": X}).rename(columns=str)
