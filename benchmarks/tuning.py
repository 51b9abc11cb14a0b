"""Fine-tuning: what it gains on published test files, and its speed. These need the tune extra."""

import tempfile
import time
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd

import labelchain as lc
from benchmarks.auto import SEED, drawn_rows, scores, timed
from benchmarks.data import brighter, goemotions, goemotions_names
from benchmarks.harness import Rows, apart, peak_memory, seconds, times
from benchmarks.rivals import thresholded
from labelchain._auto.kinds import SCORERS, TUNED
from labelchain._auto.task import FoldTask, Trained
from labelchain._features.embedding import Embedding
from labelchain._losses import as_loss

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LARGER = "FacebookAI/roberta-base"
_TIMED_ROWS = 1024


def _figures(name: str, n_rows: int | None, model: str) -> dict[str, str]:
    """The encoder is tuned once, and serves both the blend and itself alone."""
    load = goemotions if name == "goemotions" else brighter
    X, Y = (part[:n_rows] for part in load("train"))
    Y = pd.DataFrame(Y, columns=goemotions_names() if load is goemotions else None)
    kind, kept = SCORERS[TUNED], list[Trained | None]()

    def train_once(texts: np.ndarray, task: FoldTask) -> Trained | None:
        kept[:] = kept or [kind.train(texts, task)]
        return kept[0]

    learners = {
        "`--fine-tune`": lc.AutoLinks(embedding=model, fine_tune=True),
        "the tuned encoder alone": lc.AutoLinks([TUNED], model),
        "`--embed` alone": lc.AutoLinks(embedding=model),
    }
    row = {"data set": name, "rows": f"{len(Y):,}", "encoder": model.partition("/")[2]}
    costs = dict[str, str]()
    with mock.patch.dict(SCORERS, {TUNED: kind._replace(train=train_once)}):
        for title, learner in learners.items():
            chain = lc.ProbabilisticClassifierChain(learner, random_state=SEED)
            start = time.process_time()
            chain.fit(X, Y)
            minutes = (time.process_time() - start) / 60
            costs = costs or {"processor time": f"{minutes:.0f} min", "peak memory": peak_memory()}
            found = scores(chain, *load("test"), "subset", "macro-f1")
            row[title] = " / ".join(f"{value:.1f}" for value in found)
    return row | costs


def tuned() -> Rows:
    yield apart(_figures, "goemotions", 10_000, ENGLISH)
    yield apart(_figures, "brighter-deu", None, MULTILINGUAL)


def tuned_larger() -> Rows:
    yield apart(_figures, "goemotions", 10_000, LARGER)


def tuned_on_all() -> Rows:
    yield apart(_figures, "goemotions", None, ENGLISH)


def setfit() -> Rows:
    """SetFit with its defaults, on the draws of `few-rows`. It needs setfit.

    Its own rows are too few to set a threshold, so it may choose one on 1,000 further rows.
    """
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    (X, Y), (X_test, Y_test), found = goemotions("train"), goemotions("test"), []
    texts, macro = X.iloc[:, 0].to_numpy(), as_loss("macro-f1")
    for rows in drawn_rows(100):
        model = SetFitModel.from_pretrained(ENGLISH, multi_target_strategy="one-vs-rest")
        lesson = Dataset.from_dict({"text": texts[rows].tolist(), "label": Y[rows].tolist()})
        with tempfile.TemporaryDirectory() as folder:
            settings = TrainingArguments(folder, save_strategy="no", show_progress_bar=False)
            Trainer(model, settings, lesson).train()
        further = np.setdiff1d(np.arange(len(Y)), rows)[:1000]
        held, tested = (
            model.predict_proba(list(own), as_numpy=True)
            for own in (texts[further], X_test.iloc[:, 0])
        )
        # The threshold is one for all labels, or a multiple of each label's rate.
        rates = np.maximum(Y[rows].mean(axis=0), 0.5 / len(rows))
        cuts = [*np.geomspace(0.01, 0.7, 40), *np.outer(np.geomspace(0.5, 10, 40), rates)]
        best = cuts[np.argmax([macro.score(Y[further], held >= cut) for cut in cuts])]
        subset = as_loss("subset").score(Y_test, thresholded(tested, held, Y[further], "subset"))
        found.append([subset, macro.score(Y_test, tested >= best)])
    subset, macro_f1 = 100 * np.mean(found, axis=0)
    yield {"training rows": "100", "subset loss": f"{subset:.1f}", "macro F1": f"{macro_f1:.1f}"}


def epoch() -> Rows:
    """Beside transformers' Trainer with its defaults and padding by batch. It needs accelerate."""
    import transformers

    from labelchain._features.embedding import tuning

    X, Y = (part[:_TIMED_ROWS] for part in goemotions("train"))
    texts, encoder = X.iloc[:, 0].tolist(), Embedding.fetch(ENGLISH, tunable=True).torch_encoder()

    def ours(**changes: object) -> None:
        training = tuning.TrainingTexts(
            *encoder.beginnings(texts), Y, np.ones(len(Y)), np.zeros(Y.shape[1])
        )
        with mock.patch.multiple(tuning, _MOST_EPOCHS=1, **changes):
            tuning.tune(encoder, training, [SEED], 256, lambda done: done)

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
