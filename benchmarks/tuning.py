"""Fine-tuning: what it gains on published test files, and its speed. These need the tune extra."""

import resource
import tempfile
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd

import labelchain as lc
from benchmarks.auto import SEED, scores, timed
from benchmarks.data import brighter, goemotions, goemotions_names
from benchmarks.harness import Rows, seconds, times
from labelchain._features.embedding import Embedding

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_TIMED_ROWS = 1024


def _figures(
    title: str, model: str, X: pd.DataFrame, Y: pd.DataFrame, test: tuple[pd.DataFrame, np.ndarray]
) -> dict[str, str]:
    learner = lc.AutoLinks(embedding=model, fine_tune=True)
    chain = lc.ProbabilisticClassifierChain(learner, random_state=SEED)
    taken = timed(partial(chain.fit, X, Y))
    losses = {"subset loss": "subset", "macro F1": "macro-f1", "micro F1": "micro-f1"}
    found = dict(zip(losses, scores(chain, *test, *losses.values()), strict=True))
    return (
        {"data set": title}
        | {name: f"{value:.1f}" for name, value in found.items()}
        | {
            "training": seconds(taken),
            "peak memory": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB",
        }
    )


def _goemotions(n_rows: int | None) -> dict[str, str]:
    X, Y = (part[:n_rows] for part in goemotions("train"))
    Y = pd.DataFrame(Y, columns=goemotions_names())
    return _figures(f"goemotions, {len(Y):,} rows", ENGLISH, X, Y, goemotions("test"))


def tuned() -> Rows:
    yield _goemotions(10_000)
    yield _figures("brighter-deu", MULTILINGUAL, *brighter("train"), brighter("test"))


def tuned_on_all() -> Rows:
    yield _goemotions(None)


def epoch() -> Rows:
    """Beside transformers' Trainer with its defaults and padding by batch. It needs accelerate."""
    import transformers

    from labelchain._features.embedding import tuning

    X, Y = (part[:_TIMED_ROWS] for part in goemotions("train"))
    texts, encoder = X.iloc[:, 0].tolist(), Embedding.fetch(ENGLISH, tunable=True).torch_encoder()

    def ours(**changes: object) -> None:
        lesson = tuning.Lesson(*encoder.beginnings(texts), Y, np.ones(len(Y)), np.zeros(Y.shape[1]))
        with mock.patch.multiple(tuning, _MOST_EPOCHS=1, **changes):
            tuning.tune(encoder, lesson, [SEED], 256, lambda done: done)

    tokenizer = transformers.AutoTokenizer.from_pretrained(ENGLISH)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        ENGLISH, num_labels=Y.shape[1], problem_type="multi_label_classification"
    )
    rows = [
        dict(tokenizer(text, truncation=True), labels=y.astype(float).tolist())
        for text, y in zip(texts, Y, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, num_train_epochs=1, save_strategy="no", disable_tqdm=True
        )
        padding = transformers.DataCollatorWithPadding(tokenizer)
        theirs = timed(transformers.Trainer(model, settings, padding, rows).train)
    for title, changes in {
        "as it runs here": {},
        "in float32": {"_has_half_precision": _no},
    }.items():
        own = timed(partial(ours, **changes))
        yield {
            "an epoch": title,
            "labelchain": seconds(own),
            "`Trainer`": seconds(theirs),
            "faster": times(theirs / own),
        }


def _no(device: object) -> bool:
    return False
