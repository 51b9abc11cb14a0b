"""Turning the parts of an older model file into today's, as it loads.

No other code knows of old formats. A field that was only added needs no step here, if its default
means what the old release did.
"""

from collections.abc import Callable

import numpy as np

from labelchain._calibration.evidence import Evidence, Outcomes
from labelchain._calibration.memory import RowHashes
from labelchain._features.embedding.sources import NETWORK, VOCABULARY
from labelchain._features.table import table_fields
from labelchain._files.dataset import Schema
from labelchain._links.tree_classifier import StoredTrees
from labelchain._model.fitted import Findings
from labelchain._solvers.linear import LinearScorer
from labelchain._util.arrays import State
from labelchain._util.stored import fields_of, restored

_HASHES_IN_FORMAT_3 = 4096


def migrated(name: str, fields: State, version: int) -> State:
    """Return today's fields of the part `name`, from those that a file of this `version` has."""
    # Of an estimator, only the `state` has changed. It has none unless it was fitted.
    state = fields.get("state", fields)
    for last_version, step in _STEPS.get(name, ()):
        if version <= last_version and state is not None:
            step(state)
    return fields


def _without_findings(model: State) -> None:
    model.update(parents=None, findings=Findings())


def _from_a_plain_schema(model: State) -> None:
    """Files are read by today's rules, whichever the model was trained under."""
    if model["schema"] is not None:
        model["schema"].pop("reading_rules", None)
        model["schema"] = restored(Schema, **model["schema"])


def _from_a_plain_table(table: State) -> None:
    table.update(table_fields(table))


def _from_plain_numbers(numbers: State) -> None:
    numbers.update(mean_=numbers["means"], scale_=numbers["scales"], centred_=numbers["centred"])
    _name_the_columns(numbers, len(numbers["means"]))


def _from_plain_rbf(rbf: State) -> None:
    rbf["gamma_"] = rbf["gamma"]
    for name in ("stretch", "centre", "landmarks", "normalisation"):
        rbf[f"_{name}"] = rbf[name]
    _name_the_columns(rbf, len(rbf["stretch"]))


def _name_the_columns(transformer: State, count: int) -> None:
    transformer["n_features_in_"] = count
    if transformer["names"] is not None:
        transformer["feature_names_in_"] = np.array(transformer["names"], object)


def _from_plain_trees(classifier: State) -> None:
    """With more than two classes, a classifier held another for each class."""
    if "by_class" in classifier:
        classifier["trees_"] = [own.trees_[0] for own in classifier["by_class"]]
    else:
        classifier["trees_"] = [restored(StoredTrees, **classifier)]


def _from_bare_weights(links: State) -> None:
    links["scorer"] = LinearScorer(links.pop("weights"), links.pop("intercept"))


def _from_wrapped_links(gated: State) -> None:
    gated.update(fields_of(gated.pop("links")))


def _from_no_files(embedding: State) -> None:
    """Format 2 hashed the network and the vocabulary, and averaged whatever came out first."""
    if not embedding.get("files"):
        embedding.update(files=(NETWORK, VOCABULARY), takes_first_output=True)


def _scores_of_format_2(findings: State) -> None:
    findings["has_format_2_scores"] = True


def _from_a_sketch(memory: State) -> None:
    """Repeated rows were not counted. They are at most twice the later copies."""
    hashes, n_rows = memory.pop("sketch"), memory.pop("n_rows")
    is_sample = len(hashes) == _HASHES_IN_FORMAT_3
    n_later = memory["n_copies"] if is_sample else n_rows - len(hashes)
    memory["rows"] = RowHashes(hashes, min(2 * n_later / n_rows, 1), n_rows, is_sample)


def _from_one_reading(record: State) -> None:
    """Only independent, familiar rows were kept, and their hashes were not."""
    scores, right = record.pop("scores"), record.pop("right")
    in_training = record.pop("in_training", None)
    held_out = Outcomes(scores, right, Evidence.plain(len(scores)))
    record["samples"] = [held_out, *(in_training.samples if in_training else ())]


def _from_truth_scores(calibration: State) -> None:
    scores = calibration.pop("truth_scores")
    calibration["truths"] = [Outcomes(scores, scores > -np.inf, Evidence.plain(len(scores)))]


def _from_one_threshold(floors: State) -> None:
    """One threshold set each label, and the calibration is of those answers."""
    both = floors.pop("thresholds")
    floors["on_from"] = np.where(np.isnan(both), np.inf, both)
    floors["off_below"] = np.where(np.isnan(both), 0, both)


def _from_a_sign(scores: State) -> None:
    """All that was recorded of the scores' scale is whether some lay below 0."""
    scores["chance_in_0_to_1"] = 0.5 if scores.pop("is_signed") else 1.0


def _renaming(**new_names: str) -> Callable[[State], None]:
    def rename(part: State) -> None:
        for old, new in new_names.items():
            part[new] = part.pop(old)

    return rename


# For each part: the last format that needs a step, and the step. The oldest come first.
_STEPS: dict[str, list[tuple[int, Callable[[State], None]]]] = {
    "chain": [(1, _without_findings), (3, _from_a_plain_schema)],
    "ensemble": [(1, _without_findings), (3, _from_a_plain_schema)],
    "multi_target": [(3, _from_a_plain_schema)],
    "table_features": [(3, _from_a_plain_table)],
    "number_features": [(3, _from_plain_numbers)],
    "rbf_features": [(3, _from_plain_rbf)],
    "trees": [(3, _from_plain_trees)],
    "linear_links": [(3, _from_bare_weights)],
    "gated_generic_links": [(3, _from_wrapped_links)],
    "embedding": [(3, _from_no_files)],
    "head": [(3, _renaming(floor="cutoff"))],
    "class_head": [(3, _renaming(floor="cutoff", stretches="term_weights"))],
    "findings": [(2, _scores_of_format_2)],
    "memory": [(3, _from_a_sketch)],
    "track_record": [(3, _from_one_reading)],
    "calibration": [(3, _from_truth_scores)],
    "certified_floors": [(3, _from_one_threshold)],
    "recalibrated_scores": [(3, _from_a_sign)],
}
