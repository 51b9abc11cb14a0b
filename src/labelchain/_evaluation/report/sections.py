"""The page's details: labels, confusions, acceptance, reliability and rows to check."""

import math
from itertools import compress
from numbers import Integral

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from labelchain._evaluation.diagnostics import (
    Ranking,
    Reliability,
    class_confusions,
    confusions,
    doubtful_rows,
    reliability,
)
from labelchain._evaluation.figures import BLUE, GREY, ORANGE, as_svg
from labelchain._evaluation.predictions import Answers, Variant
from labelchain._evaluation.report.markup import (
    Html,
    Number,
    Rows,
    chips,
    joined,
    section,
    table,
    tag,
)
from labelchain._evaluation.report.wording import percent, weakest_first
from labelchain._evaluation.results import Evaluation
from labelchain._util.arrays import Table
from labelchain._util.messages import shortened

# Which labels and classes fail, and what they are taken for.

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


# How many rows could go unchecked, and whether the stated chances hold.

_MOST_PRECISIONS = 6


def trust_sections(truth: np.ndarray, answers: Answers, ranking: Ranking) -> Html:
    """Show acceptance beside reliability. Both need rows whose labels are all known."""
    if np.isnan(answers.certainty).all():
        return section("Reliability", "This model states no probabilities.")
    if not len(ranking.right):
        note = "No row has all its labels known, so no whole answer can be judged."
        return section("Reliability", note)
    return tag("div", _acceptance(ranking), _reliability(truth, answers, ranking), class_="pair")


def _reliability(truth: np.ndarray, answers: Answers, ranking: Ranking) -> Html:
    known, labels = ~np.isnan(truth), None
    if answers.probabilities is not None:
        labels = reliability(answers.probabilities.marginals[known], truth[known])
    name = "probability" if answers.confidence is None else "confidence"
    return section(
        "Reliability",
        f"The mean {name} is {percent(ranking.certainty.mean())}, and "
        f"{percent(ranking.right.mean())} of the {len(ranking.right):,} fully labelled rows "
        "are right. Below the diagonal, the model is too sure.",
        reliability_plot(reliability(ranking.certainty, ranking.right), labels),
    )


def _acceptance(ranking: Ranking) -> Html:
    title, plot = "Accepting rows unchecked", acceptance_plot(ranking)
    if not (promises := list(ranking.promises().items())):
        rows_counted = f"These {len(ranking.counted):,} independent rows"
        return section(title, f"{rows_counted} support no promise of precision.", plot)
    places = np.unique(np.linspace(0, len(promises) - 1, _MOST_PRECISIONS).round().astype(int))
    rows: Rows = [
        [
            f"{precision:.0%}",
            Number.share(share),
            Number.share(ranking.share_in_hindsight(precision)),
        ]
        for precision, share in (promises[at] for at in places)
    ]
    note = [
        "A promised share keeps its precision on new rows with 95% confidence. The best share in "
        "hindsight has no such margin. The share that ",
        tag("code", "predict --accept"),
        " takes can differ: it goes by the model's own calibration, and leaves out unfamiliar rows "
        "and, if every training row has a label, empty answers.",
    ]
    if len(ranking.counted) < len(ranking.right):
        note.append(f" Copies and groups count once, which leaves {len(ranking.counted):,} rows.")
    shares = table(["precision", "promised", "in hindsight"], rows)
    return section(title, joined(note), plot, shares)


# The page's two plots. They hold no text of the user's.

_MOST_POINTS = 400


def reliability_plot(sets: Reliability, labels: Reliability | None) -> Html:
    """Draw the share that came true against the stated chance. A dot's area follows its rows."""
    figure, axes = _unit_square("stated chance", "share that came true")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    if labels is not None:
        axes.plot(labels.stated, labels.observed, ".-", color=ORANGE, lw=1, label="single labels")
    areas = 8 + 110 * sets.counts / sets.counts.max()
    axes.scatter(
        sets.stated, sets.observed, areas, color=BLUE, zorder=3, clip_on=False, label="whole sets"
    )
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return Html(as_svg(figure))


def acceptance_plot(ranking: Ranking) -> Html:
    """Draw the precision of the surest rows against how many of them are taken."""
    figure, axes = _unit_square("share of rows accepted, surest first", "share wholly right")
    shares, precisions = ranking.curve()
    shown = np.unique(np.linspace(0, len(shares) - 1, _MOST_POINTS).astype(int))
    axes.plot(shares[shown], precisions[shown], "o-", color=BLUE, markevery=[-1], clip_on=False)
    return Html(as_svg(figure))


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 3.5))
    axes = figure.add_subplot(xlim=(0, 1), ylim=(0, 1), xlabel=across, ylabel=up)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed")
    axes.set_axisbelow(True)
    return figure, axes


# The rows whose stated labels the model can least believe.

_MOST_ROWS, _MOST_CHIPS = 20, 12
_LONGEST_TEXT, _MOST_CELLS, _LONGEST_CELL = 280, 5, 40


def doubtful_section(evaluation: Evaluation, variant: Variant) -> Html:
    """List likely labelling mistakes, with the model's own answer beside each."""
    predictions, answers = evaluation.predictions, evaluation.predictions.answers[variant]
    places = doubtful_rows(predictions, variant)[:_MOST_ROWS]
    if answers.probabilities is None or not len(places):
        return Html()
    rows: Rows = []
    names, ids = np.array(predictions.label_names, object), evaluation.ids
    for at in places:
        truth, suggested, row = predictions.truth[at], answers.labels[at], predictions.rows[at]
        place = row if evaluation.file_rows is None else evaluation.file_rows[row]
        rows.append(
            [
                Number(place, str(place)),
                "" if ids is None else _id(ids[row], row),
                _excerpt(evaluation.X, row),
                _set(names, truth, suggested, "missed", answers.probabilities.truth_log_proba[at]),
                _set(names, suggested, truth, "added", answers.log_proba[at]),
            ]
        )
    filled = list(map(any, zip(*rows, strict=True)))
    headers = list(compress(["row", "id", "input", "stated", "suggested"], filled))
    return section(
        "Rows to check",
        "These rows' inputs speak most against their stated labels, so labelling mistakes gather "
        "here. Colour marks where the two sets differ. Rows count from 0.",
        table(headers, [list(compress(row, filled)) for row in rows], "stacking"),
    )


def _id(value: object, row: int) -> str:
    """A default index only repeats the row."""
    is_idle = value is None or (isinstance(value, Integral) and value == row)
    return "" if is_idle else tag("bdi", shortened(str(value), _LONGEST_CELL))


def _set(
    names: np.ndarray, own: np.ndarray, other: np.ndarray, style: str, log_proba: float
) -> Html:
    differing = names[(own == 1) & (other == 0)][:_MOST_CHIPS]
    agreeing = names[(own == 1) & (other != 0)][: _MOST_CHIPS - len(differing)]
    n_on = int((own == 1).sum())
    rest = (
        f" and {n_on - _MOST_CHIPS:,} more" if n_on > _MOST_CHIPS else "" if n_on else "no labels"
    )
    chance = math.exp(log_proba)
    note = tag("small", f"probability {chance:{'.2g' if chance >= 1e-4 else '.0e'}}")
    return joined([chips(differing, style), chips(agreeing), rest, note])


def _excerpt(X: Table, row: int) -> Html:
    """Quote a row's longest text, and a few of its other cells. Bare numbers would say little."""
    if not isinstance(X, pd.DataFrame):
        cell = X.iloc[row] if isinstance(X, pd.Series) else X[row] if X.ndim == 1 else None
        return joined([shortened(cell, _LONGEST_TEXT)] if isinstance(cell, str) else [])
    cells = {str(name): cell for name, cell in X.iloc[row].dropna().items()}
    texts = [name for name, cell in cells.items() if isinstance(cell, str)]
    text = cells.pop(max(texts, key=lambda name: len(cells[name]))) if texts else ""
    others = [
        shortened(f"{name}: {f'{cell:g}' if isinstance(cell, float) else cell}", _LONGEST_CELL)
        for name, cell in list(cells.items())[:_MOST_CELLS]
    ]
    return joined([tag("bdi", shortened(text, _LONGEST_TEXT)), tag("small", " · ".join(others))])
