"""How many rows could go unchecked, and whether the stated chances hold."""

import numpy as np

from labelchain._evaluation.diagnostics import Ranking, reliability
from labelchain._evaluation.predictions import Answers
from labelchain._report.page.markup import Html, Number, Rows, joined, section, table, tag
from labelchain._report.page.plots import acceptance_plot, reliability_plot
from labelchain._report.wording import percent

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
