"""Which labels and classes fail, and what they are taken for."""

import numpy as np

from labelchain._evaluation.diagnostics import class_confusions, confusions
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Evaluation
from labelchain._report.page.markup import Html, Number, Rows, joined, section, table, tag
from labelchain._report.wording import percent, weakest_first

_MOST_CONFUSIONS = 12
# A square table of more classes is wider than a page, and nearly all zeros.
_LARGEST_SQUARE, _MISTAKES_A_CLASS = 12, 3
_SCORES = ("precision", "recall", "f1")


def labels_section(evaluation: Evaluation, variant: Variant) -> Html:
    """Show a table of the labels that belong to no target, weakest first."""
    result, plain = evaluation.results[variant], set(evaluation.predictions.plain_labels)
    labels = [result["per_label"][at] for at in weakest_first(result) if at in plain]
    if not labels:
        return Html()
    rows: Rows = [
        [
            label["label"],
            *(Number.count(label[key]) for key in ("support", "predicted")),
            *(Number.share(label[key]) for key in _SCORES),
        ]
        for label in labels
    ]
    return section(
        "Labels",
        "Weakest first. Support is the number of rows that have the label.",
        table(["label", "support", "predicted", "precision", "recall", "F1"], rows, "sortable"),
    )


def confusions_section(evaluation: Evaluation, variant: Variant) -> Html:
    """Show the labels that are most often given in another's place."""
    predictions = evaluation.predictions
    if len(plain := predictions.plain_labels) < 2:
        return Html()
    labels = [evaluation.results[variant]["per_label"][at] for at in plain]
    truth, predicted = predictions.truth[:, plain], predictions.answers[variant].labels[:, plain]
    rows: Rows = [
        [
            labels[missed]["label"],
            labels[given]["label"],
            Number.count(count),
            Number.share(count / labels[missed]["support"]),
        ]
        for missed, given, count in confusions(truth, predicted, _MOST_CONFUSIONS)
    ]
    if not rows:
        return section("Confusions", "No label took another's place.")
    found = table(["missed", "given instead", "rows", "of its support"], rows)
    return section("Confusions", "One label was missed, and another wrongly given.", found)


def target_section(evaluation: Evaluation, variant: Variant, target: str) -> Html:
    """Show what each class of a target is predicted as."""
    predictions, result = evaluation.predictions, evaluation.results[variant]
    counts = class_confusions(predictions, target, predictions.answers[variant].labels)
    names = [*predictions.class_names(target), "(none)"]
    scores = [result["per_label"][at] for at in predictions.targets[target]]
    if len(counts) <= _LARGEST_SQUARE:
        note, layout = "Each row is a stated class, each column a predicted one.", _square
    else:
        note, layout = "Weakest first.", _by_class
    note = f"Accuracy {percent(result['accuracy'][target])}. {note}"
    return section(joined(["Target ", tag("bdi", target)]), note, layout(counts, names, scores))


def _square(counts: np.ndarray, names: list[str], scores: list[dict]) -> Html:
    width = len(names) - (not counts[:, -1].any())
    rows: Rows = [
        [
            names[true],
            *(
                Number(
                    n, f"{n:,}" if n else "", "" if at == true else "wrong", n / max(sum(row), 1)
                )
                for at, n in enumerate(row[:width])
            ),
            *(Number(scores[true][key], percent(scores[true][key])) for key in _SCORES),
        ]
        for true, row in enumerate(counts.tolist())
    ]
    return table(["stated", *names[:width], "precision", "recall", "F1"], rows, "square")


def _by_class(counts: np.ndarray, names: list[str], scores: list[dict]) -> Html:
    mistakes = counts * (1 - np.eye(*counts.shape, dtype=np.int64))
    rows: Rows = [
        [
            names[true],
            Number.count(scores[true]["support"]),
            *(Number.share(scores[true][key]) for key in _SCORES),
            joined(
                tag("span", tag("bdi", names[at]), f" ×{mistakes[true, at]:,}", class_="chip")
                for at in np.argsort(-mistakes[true], kind="stable")[:_MISTAKES_A_CLASS]
                if mistakes[true, at]
            ),
        ]
        for true in weakest_first({"per_label": scores})
    ]
    headers = ["class", "support", "precision", "recall", "F1", "most often taken for"]
    return table(headers, rows, "sortable classes")
