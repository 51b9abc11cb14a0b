"""The page's details: periods, labels, confusions, acceptance, reliability and rows to check."""

import math
from itertools import compress
from numbers import Integral
from pathlib import PurePath

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from labelchain._evaluation import diagnostics
from labelchain._evaluation.audit import share_interval
from labelchain._evaluation.diagnostics import Ranking, Reliability, reliability
from labelchain._evaluation.figures import BLUE, GREY, ORANGE, as_svg
from labelchain._evaluation.metrics import share
from labelchain._evaluation.predictions import Answers, Predictions, Variant
from labelchain._evaluation.report import tables
from labelchain._evaluation.report.markup import Html, chips, html_table, joined, section, tag
from labelchain._evaluation.report.tables import LABEL_SCORES, Cell, Row, TextTable
from labelchain._evaluation.report.wording import percent
from labelchain._evaluation.results import Evaluation, History, Result
from labelchain._evaluation.splits import period_of
from labelchain._files.columns.features import PICTURE_COLUMNS
from labelchain._files.columns.times import written_time
from labelchain._files.pictures import thumbnail_url
from labelchain._util.arrays import Table, is_picture
from labelchain._util.messages import Malformed, shortened

_STRETCHES, _MOST_TAGS, _MOST_TICKS = 8, 12, 10
_MOST_CONFUSIONS = 12
# A square table of more classes is wider than a page, and nearly all zeros.
_LARGEST_SQUARE, _MISTAKES_A_CLASS = 12, 3
_MOST_PRECISIONS, _MOST_POINTS = 6, 400
_MOST_ROWS, _MOST_CHIPS = 20, 12
_LONGEST_TEXT, _MOST_CELLS, _LONGEST_CELL = 280, 5, 40
_THUMBNAIL = 160
_GRID = "#e6e9ed"


def history_sections(evaluation: Evaluation, variant: Variant) -> Html:
    if (history := evaluation.history) is None or not evaluation.results[variant]["periods"]:
        return Html()
    plot = _periods_plot(evaluation, history, variant)
    table = tables.periods_table(evaluation, variant)
    note = (
        "The latest periods are the best guide to the next. Where the model is surer than it is "
        "right, the rows have changed since it was trained. Bars are 95% intervals."
    )
    periods = section("Over time", note, tag("div", plot, html_table(table), class_="pair"))
    return joined([periods, _changing_tags(history, evaluation.predictions.label_names)])


def _periods_plot(evaluation: Evaluation, history: History, variant: Variant) -> Html:
    found, answers = evaluation.predictions, evaluation.predictions.answers[variant]
    right, is_scored = found.is_right(variant), found.is_scored
    periods = np.unique(history.periods[history.periods >= 0])
    points = np.full((4, len(periods)), np.nan)
    for place, period in enumerate(periods):
        if (rows := (history.periods == period) & is_scored).any():
            weights = found.row_weights[rows]
            points[:2, place] = np.average([right[rows], answers.certainty[rows]], 1, weights)
            points[2:, place] = share_interval(right[rows], weights, evaluation.units[rows])
    figure, axes = _plot_of_shares((4.8, 3.4))
    places = np.arange(len(periods))
    axes.vlines(places, *points[2:], color=BLUE, alpha=0.35, lw=3)
    axes.plot(places, points[0], "o-", color=BLUE, label="rows wholly right", clip_on=False)
    stated = "probability" if answers.confidence is None else "confidence"
    axes.plot(places, points[1], ".--", color=ORANGE, lw=1, label=f"mean {stated}")
    starts = [str(own["start"]) for own in evaluation.results[variant]["periods"]]
    step = math.ceil(len(periods) / _MOST_TICKS)
    axes.set_xticks(places[::step], starts[::step], rotation=40, ha="right")
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return Html(as_svg(figure))


def _changing_tags(history: History, names: list[str]) -> Html:
    """Show the tags whose share differs most between stretches of all the rows, by chi-squared."""
    stretches, Y = period_of(history.times, _STRETCHES), np.asarray(history.Y, float)
    numbers = np.unique(stretches[stretches >= 0])
    if len(numbers) < 2:
        return Html()
    row_weights = 1.0 if history.weights is None else history.weights
    weights = (stretches == numbers[:, None]) * row_weights
    n_on, n_known = weights @ (Y == 1), weights @ ~np.isnan(Y)
    shares, overall = share(n_on, n_known), share(n_on.sum(axis=0), n_known.sum(axis=0))
    change = share((n_known * (shares - overall) ** 2).sum(axis=0), overall * (1 - overall))
    shown = [at for at in np.argsort(-change, kind="stable")[:_MOST_TAGS] if change[at] > 0]
    rows: list[Row] = [
        [names[at], *(Cell(f"{own:.0%}", bar=own / shares[:, at].max()) for own in shares[:, at])]
        for at in sorted(shown, key=lambda at: np.average(numbers, weights=shares[:, at]))
    ]
    starts = [str(written_time(history.times[stretches == number].min())) for number in numbers]
    note = "The share of rows with each tag, from each time on, for the tags that change most."
    table = html_table(TextTable(["tag", *starts], rows))
    return section("Tags that come and go", note, table) if rows else Html()


def labels_section(evaluation: Evaluation, variant: Variant) -> Html:
    if not (labels := _plain_labels(evaluation, variant)):
        return Html()
    note = "Weakest first. Support is the number of rows that have the label."
    return section("Labels", note, html_table(tables.labels_table(labels)))


def _plain_labels(evaluation: Evaluation, variant: Variant) -> list[Result]:
    labels = evaluation.results[variant]["per_label"]
    return [labels[at] for at in evaluation.predictions.plain_labels]


def confusions_section(evaluation: Evaluation, variant: Variant) -> Html:
    predictions = evaluation.predictions
    if len(plain := predictions.plain_labels) < 2:
        return Html()
    labels = _plain_labels(evaluation, variant)
    truth, predicted = predictions.truth[:, plain], predictions.answers[variant].labels[:, plain]
    rows: list[Row] = []
    commonest = diagnostics.confusions(truth, predicted, predictions.row_weights, _MOST_CONFUSIONS)
    for missed, given, count in commonest:
        sizes = Cell.count(count), Cell.share(count / labels[missed]["support"])
        rows.append([labels[missed]["label"], labels[given]["label"], *sizes])
    if not rows:
        return section("Confusions", "No label took another's place.")
    found = html_table(TextTable(["missed", "given instead", "rows", "of its support"], rows))
    return section("Confusions", "One label was missed, and another wrongly given.", found)


def target_section(evaluation: Evaluation, variant: Variant, target: str) -> Html:
    predictions, result = evaluation.predictions, evaluation.results[variant]
    counts = diagnostics.class_confusions(predictions, target, predictions.answers[variant].labels)
    names = [*predictions.class_names(target), "(none)"]
    scores = [result["per_label"][at] for at in predictions.targets[target]]
    if len(counts) <= _LARGEST_SQUARE:
        note, layout = "Each row is a stated class, each column a predicted one.", _square
    else:
        note, layout = "Weakest first.", _by_class
    note = f"Accuracy {percent(result['accuracy'][target])}. {note}"
    title = joined(["Target ", tag("bdi", target)])
    return section(title, note, html_table(layout(counts, names, scores)))


def _square(counts: np.ndarray, names: list[str], scores: list[Result]) -> TextTable:
    # The last column, for no single class, is shown only if it is used.
    shown = names if counts[:, -1].any() else names[:-1]
    rows: list[Row] = []
    for true, row in enumerate(counts.tolist()):
        cells, total = [], max(sum(row), 1)
        for at, count in enumerate(row[: len(shown)]):
            style = "" if at == true else "wrong"
            cells.append(Cell(f"{count:,}" if count else "", style=style, bar=count / total))
        shares = [Cell(percent(scores[true][key])) for key in LABEL_SCORES]
        rows.append([names[true], *cells, *shares])
    return TextTable(["stated", *shown, *LABEL_SCORES.values()], rows, "square")


def _by_class(counts: np.ndarray, names: list[str], scores: list[Result]) -> TextTable:
    mistakes = counts * (1 - np.eye(*counts.shape, dtype=np.int64))
    rows: list[Row] = [
        [
            names[true],
            Cell.count(scores[true]["support"]),
            *(Cell.share(scores[true][key]) for key in LABEL_SCORES),
            joined(
                tag("span", tag("bdi", names[at]), f" ×{mistakes[true, at]:,}", class_="chip")
                for at in np.argsort(-mistakes[true], kind="stable")[:_MISTAKES_A_CLASS]
                if mistakes[true, at]
            ),
        ]
        for true in tables.weakest_first(scores)
    ]
    headers = ["class", "support", *LABEL_SCORES.values(), "most often taken for"]
    return TextTable(headers, rows, "sortable classes")


def trust_sections(predictions: Predictions, answers: Answers, ranking: Ranking) -> Html:
    """Show acceptance beside reliability. Both need rows whose labels are all known."""
    if np.isnan(answers.certainty).all():
        return section("Reliability", "This model states no probabilities.")
    if not len(ranking.right):
        note = "No row has all its labels known, so no whole answer can be judged."
        return section("Reliability", note)
    both = _acceptance(ranking), _reliability(predictions, answers, ranking)
    return tag("div", *both, class_="pair")


def _reliability(predictions: Predictions, answers: Answers, ranking: Ranking) -> Html:
    truth, known, labels = predictions.truth, ~np.isnan(predictions.truth), None
    if answers.probabilities is not None:
        weights = predictions.row_weights.repeat(known.sum(axis=1))
        labels = reliability(answers.probabilities.marginals[known], truth[known], weights)
    name = "probability" if answers.confidence is None else "confidence"
    return section(
        "Reliability",
        f"The mean {name} is {percent(ranking.mean(ranking.certainty))}, and "
        f"{percent(ranking.mean(ranking.right))} of the {len(ranking.right):,} fully labelled rows "
        "are right. Below the diagonal, the model is too sure.",
        _reliability_plot(reliability(ranking.certainty, ranking.right, ranking.weights), labels),
    )


def _acceptance(ranking: Ranking) -> Html:
    title, plot = "Accepting rows unchecked", _acceptance_plot(ranking)
    if not (promises := list(ranking.promises().items())):
        rows_counted = f"These {ranking.n_units:,} independent rows"
        return section(title, f"{rows_counted} support no promise of precision.", plot)
    places = np.unique(np.linspace(0, len(promises) - 1, _MOST_PRECISIONS).round().astype(int))
    rows: list[Row] = [
        [
            f"{precision:.0%}",
            Cell.share(promised),
            Cell.share(ranking.share_in_hindsight(precision)),
            Cell(percent(ranking.share_lost(precision))),
        ]
        for precision, promised in (promises[at] for at in places)
    ]
    note = [
        "A promised share keeps its precision on new rows with 95% confidence. The best share in "
        "hindsight has no such margin. A tagged row is lost if it is accepted with a wrong answer. "
        "The share that ",
        tag("code", "predict --accept"),
        " takes can differ: it goes by the model's own calibration, and leaves out unfamiliar rows "
        "and, if every training row has a label, empty answers.",
    ]
    if ranking.n_units < len(ranking.right):
        note.append(f" Copies and groups count once, which leaves {ranking.n_units:,} rows.")
    shares = TextTable(["precision", "promised", "in hindsight", "tagged rows lost"], rows)
    return section(title, joined(note), plot, html_table(shares))


def _reliability_plot(sets: Reliability, labels: Reliability | None) -> Html:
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


def _acceptance_plot(ranking: Ranking) -> Html:
    figure, axes = _unit_square("share of rows accepted, surest first", "share wholly right")
    shares, precisions = ranking.curve()
    shown = np.unique(np.linspace(0, len(shares) - 1, _MOST_POINTS).astype(int))
    axes.plot(shares[shown], precisions[shown], "o-", color=BLUE, markevery=[-1], clip_on=False)
    return Html(as_svg(figure))


def _plot_of_shares(size: tuple[float, float]) -> tuple[Figure, Axes]:
    """A plot goes into the page as markup, so it may hold no text of the user's."""
    figure = Figure(figsize=size)
    axes = figure.add_subplot(ylim=(0, 1), axisbelow=True)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color=_GRID)
    return figure, axes


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure, axes = _plot_of_shares((4.4, 3.5))
    axes.set(xlim=(0, 1), xlabel=across, ylabel=up)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", color=_GRID)
    return figure, axes


def doubtful_section(evaluation: Evaluation, variant: Variant) -> Html:
    predictions, answers = evaluation.predictions, evaluation.predictions.answers[variant]
    places = diagnostics.doubtful_rows(predictions, variant)[:_MOST_ROWS]
    if answers.probabilities is None or not len(places):
        return Html()
    rows: list[Row] = []
    names, ids = np.array(predictions.label_names, object), evaluation.ids
    for at in places:
        truth, suggested, row = predictions.truth[at], answers.labels[at], predictions.rows[at]
        place = row if evaluation.file_rows is None else evaluation.file_rows[row]
        rows.append(
            [
                Cell(str(place)),
                "" if ids is None else _id(ids[row], row),
                _excerpt(evaluation.X, row),
                _set(names, truth, suggested, "missed", answers.probabilities.truth_log_proba[at]),
                _set(names, suggested, truth, "added", answers.log_proba[at]),
            ]
        )
    # A column with no ids, or no input to quote, is left out.
    filled = [any(column) for column in zip(*rows, strict=True)]
    headers = list(compress(["row", "id", "input", "stated", "suggested"], filled))
    return section(
        "Rows to check",
        "These rows' inputs speak most against their stated labels, so labelling mistakes gather "
        "here. Colour marks where the two sets differ. Rows count from 0.",
        html_table(TextTable(headers, [list(compress(row, filled)) for row in rows], "stacking")),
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
    rest = "" if n_on else "no labels"
    if n_on > _MOST_CHIPS:
        rest = f" and {n_on - _MOST_CHIPS:,} more"
    chance = math.exp(log_proba)
    note = tag("small", f"probability {chance:{'.2g' if chance >= 1e-4 else '.0e'}}")
    return joined([chips(differing, style), chips(agreeing), rest, note])


def _excerpt(X: Table, row: int) -> Html:
    """Quote a row's longest text, and a few of its other cells. Bare numbers would say little."""
    if not isinstance(X, pd.DataFrame):
        if X.ndim > 1:
            return Html()
        X = pd.DataFrame({"": np.asarray(X, object)})
    cells = {str(name): cell for name, cell in X.iloc[row].dropna().items()}
    named = X.attrs.get(PICTURE_COLUMNS, ())
    shown = [_thumbnail(cells.pop(n)) for n in list(cells) if is_picture(cells[n]) or n in named]
    texts = [name for name, cell in cells.items() if isinstance(cell, str)]
    text = cells.pop(max(texts, key=lambda name: len(cells[name]))) if texts else ""
    others = [
        shortened(f"{name}: {f'{cell:g}' if isinstance(cell, float) else cell}", _LONGEST_CELL)
        for name, cell in list(cells.items())[:_MOST_CELLS]
    ]
    quoted = tag("bdi", shortened(text, _LONGEST_TEXT))
    return joined([*shown, quoted, tag("small", " · ".join(others))])


def _thumbnail(cell: object) -> Html:
    """A user's own transformer may have read a path that leads to no picture."""
    name = tag("small", tag("bdi", cell.name)) if isinstance(cell, PurePath) else ""
    try:
        return joined([Html(f'<img alt="" src="{thumbnail_url(cell, _THUMBNAIL)}">'), name])
    except Malformed:
        return joined([name])
