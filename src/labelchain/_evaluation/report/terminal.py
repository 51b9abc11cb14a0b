"""What the terminal shows of an evaluation, and of an explanation."""

import itertools
from collections.abc import Iterator, Sequence

from labelchain._evaluation.explain.explanation import Explanation
from labelchain._evaluation.explain.reasons import Reason
from labelchain._evaluation.report import tables, wording
from labelchain._evaluation.report.tables import Cell, Row, TextTable
from labelchain._evaluation.results import Evaluation
from labelchain._util.messages import shortened

_MOST_LABELS = 30
_MOST_MARGINALS = 60
_LONGEST_REASON = 60


def evaluation_output(evaluation: Evaluation) -> Iterator[str | TextTable]:
    """Yield lines and tables: the verdict, then its details, and last the search methods."""
    predictions = evaluation.predictions
    first, *others = predictions.featured
    for variant in predictions.featured:
        who = f"{predictions.title(variant)}: " if others else ""
        yield who + wording.verdict(evaluation, variant)
    for variant in predictions.answers:
        who = f"{', '.join(variant)}: " if len(predictions.answers) > 1 else ""
        yield from (who + line for line in wording.audit_lines(evaluation, variant))
    yield wording.heading(evaluation)
    yield from evaluation.notes
    yield tables.metrics_table(evaluation, predictions.featured)
    yield f"The commonest set is {wording.commonest_set(evaluation)}."
    if evaluation.results[first]["periods"]:
        yield tables.periods_table(evaluation, first)
    for difference in tables.differences(evaluation):
        yield f"{' against '.join(difference.titles)}:"
        yield difference.metrics
        yield from _largest_changes(difference)
    if others:
        labels = tables.labels_side_by_side(evaluation)
    else:
        labels = tables.labels_table(evaluation.results[first]["per_label"])
    yield labels._replace(rows=labels.rows[:_MOST_LABELS])
    if (n_labels := len(labels.rows)) > _MOST_LABELS:
        yield f"Those are the {_MOST_LABELS} weakest of {n_labels:,}. --report and --json have all."
    for variant in predictions.featured:
        by_whom = f" by {predictions.title(variant)}" if others else ""
        yield from wording.never_predicted(evaluation, variant, by_whom)
    yield tables.methods_table(evaluation)


def _largest_changes(difference: tables.Difference) -> Iterator[str | TextTable]:
    rows, changes = difference.labels.rows, difference.label_changes
    if not rows:
        yield tables.NO_LABEL_CHANGED
        return
    largest = sorted(range(len(rows)), key=lambda at: -abs(changes[at]))[:_MOST_LABELS]
    yield difference.labels._replace(rows=[rows[at] for at in sorted(largest)])
    if len(rows) > len(largest):
        yield f"Those are the {len(largest)} largest of {len(rows):,} changes."


def explanation_tables(explanation: Explanation) -> list[TextTable]:
    """Show the prediction, the likeliest sets and greedy's, and the labels' marginals."""

    def row(name: str, found: tuple[Sequence[str], float]) -> Row:
        labels, probability = found
        return [name, Cell(f"{probability:.4g}"), "; ".join(labels) or "(no labels)"]

    best = "exact" if explanation.optimal else "best found"
    sets = [
        row(f"#{rank}" if rank > 1 else f"#1, {best}", found)
        for rank, found in enumerate(explanation.top, 1)
    ]
    sets.append(row("greedy", explanation.greedy))
    chosen = {best: explanation.top[0][0], "greedy": explanation.greedy[0]}
    if predicted := explanation.predicted:
        sets.insert(0, row(f"predicted ({explanation.loss})", predicted))
        chosen = {"predicted": predicted[0]} | chosen
    return [
        TextTable(["set", "probability", "labels"], sets),
        _marginals_table(explanation, chosen),
    ]


def _marginals_table(explanation: Explanation, chosen: dict[str, tuple[str, ...]]) -> TextTable:
    """Show the likeliest labels, and which of the `chosen` sets have each."""
    thresholds = explanation.thresholds
    ranked = sorted(explanation.marginals.items(), key=lambda item: -item[1])
    rows: list[Row] = []
    for name, probability in ranked[:_MOST_MARGINALS]:
        numbers = [Cell(f"{probability:.3f}")]
        if thresholds:
            numbers.append(Cell(f"{thresholds[name]:.3f}" if name in thresholds else ""))
        marks = ["yes" if name in labels else "" for labels in chosen.values()]
        rows.append([name, *numbers, *marks])
    if rest := ranked[_MOST_MARGINALS:]:
        rows.append([f"{len(rest)} more labels", Cell(f"≤ {rest[0][1]:.3f}")])
    numeric = ["marginal", "threshold"] if thresholds else ["marginal"]
    return TextTable(["label", *numeric, *chosen], rows)


def reasons_table(explanation: Explanation, most: int) -> TextTable:
    """Show the words and columns that most raise and lower each label's marginal."""
    rows: list[Row] = []
    for label, reasons in explanation.reasons.items():
        raising = [reason for reason in reasons if reason.effect > 0][:most]
        lowering = [reason for reason in reversed(reasons) if reason.effect < 0][:most]
        names = [f"{label} ({explanation.marginals[label]:.1%})"]
        sides = map(_reason, raising), map(_reason, lowering)
        rows += itertools.zip_longest(names, *sides, fillvalue="")
    return TextTable(["why", "raised by (points)", "lowered by (points)"], rows)


def _reason(reason: Reason) -> str:
    value = f"{reason.value:g}" if isinstance(reason.value, float) else str(reason.value)
    what = f'"{value}" in {reason.column}' if reason.is_word else f"{reason.column} = {value}"
    return f"{100 * reason.effect:+5.1f} {shortened(what, _LONGEST_REASON)}"
