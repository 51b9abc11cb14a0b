"""Sums for each method on one fold, which are small enough to keep on disk."""

from collections.abc import Sequence

from labelchain._evaluation.comparison import Comparison
from labelchain._evaluation.metrics import set_terms
from labelchain._evaluation.out_of_fold import answer_split
from labelchain._evaluation.splits import Split

Tally = dict[str, float]


def tally_split(comparison: Comparison, split: Split) -> dict[str, Tally]:
    """Score every method on one split. With `exact` among them, also count who found its mode."""
    truth, tallies = comparison.Y[split[1]].astype(float), {}
    answers = {variant.method: found for variant, found in answer_split(comparison, split).items()}
    for method, found in answers.items():
        terms = set_terms(truth, found.labels)
        tallies[method] = {name: float(term.sum()) for name, term in terms.items()} | {
            "rows": len(truth),
            "nodes": int(found.nodes.sum()),
            "seconds": found.seconds,
            "optimal": int(found.optimal.sum()),
        }
        if exact := answers.get("exact"):
            is_mode = (found.labels == exact.labels).all(axis=1) & exact.optimal
            tallies[method]["modes"] = int(is_mode.sum())
    return tallies


def summarise(tallies: Sequence[Tally]) -> dict[str, float]:
    """Turn the sums of some folds into means."""

    def ratio(part: str, whole: str) -> float:
        return sum(tally[part] for tally in tallies) / sum(tally[whole] for tally in tallies)

    return {
        "subset_loss": ratio("wrong_rows", "scored_rows"),
        "hamming_loss": ratio("wrong_labels", "known_labels"),
        "f1": ratio("f1", "scored_rows"),
        "nodes": ratio("nodes", "rows"),
        "seconds_per_row": ratio("seconds", "rows"),
        "optimal_share": ratio("optimal", "rows"),
    }
