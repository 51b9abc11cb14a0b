"""Run the named benchmarks, or all that measure speed, and write their tables as Markdown."""

import argparse
import warnings

from benchmarks import (
    auto,
    doubtful,
    drift,
    floors,
    inspection,
    likeness,
    many_labels,
    pictures,
    prediction,
    processes,
    promises,
    release,
    scaling,
    scores,
    service,
    solvers,
    targets,
    training,
    tuning,
    validity,
)
from benchmarks.harness import OUT, Table

SPEED = {
    "prediction": prediction.against_greedy,
    "marginals": prediction.marginals_against_greedy,
    "chains": prediction.five_chains,
    "release-auto": release.auto,
    "release-texts": release.texts,
    "release-targets": release.targets,
    "release-ranking": release.ranking,
    "release-prediction": release.prediction,
    "release-training": release.training,
    "service": service.one_ticket,
    "answer": service.one_answer,
    "load": service.under_load,
    "training": training.fixed_c,
    "tuned-training": training.tuned,
    "auto-speed": auto.speed,
    "time-limits": auto.time_limits,
    "class-speed": targets.class_speed,
    "scaling": scaling.growth,
    "copies": likeness.copies,
    "reading": scaling.reading,
    "inspect": inspection.against_training,
    "start": processes.start_up,
    "first-run": processes.first_run,
    "memory": processes.peak_memory,
}
ALL = SPEED | {
    "auto": auto.against_rivals,
    "few-rows": auto.few_rows,
    "tuned": tuning.tuned,
    "tuned-all": tuning.tuned_on_all,
    "tuned-larger": tuning.tuned_larger,
    "setfit": tuning.setfit,
    "epoch": tuning.epoch,
    "pictures": pictures.pictures,
    "picture-speed": pictures.picture_speed,
    "many-labels": many_labels.many_labels,
    "intents": targets.intents,
    "diagnoses": targets.diagnoses,
    "hierarchies": targets.hierarchies,
    "solvers": solvers.solvers,
    "validity": validity.validity,
    "drift": drift.drift,
    "triage": drift.triage,
    "ordinary": likeness.ordinary,
    "unfamiliar": likeness.unfamiliar,
    "acceptance": promises.acceptance,
    "coverage": promises.coverage,
    "confidence": promises.confidence,
    "thresholds": promises.thresholds,
    "floors": floors.floors,
    "scores": scores.scores,
    "doubtful": doubtful.planted_mistakes,
}


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ALL))
    names = parser.parse_args().names or list(SPEED)
    if unknown := set(names) - set(ALL):
        parser.error(f"no benchmark {unknown.pop()}; choose from {', '.join(ALL)}")
    # The peers' solvers often stop at their default iteration limits, and say so for every link.
    warnings.simplefilter("ignore")
    OUT.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"\n## {name}\n", flush=True)
        table = Table()
        for row in ALL[name]():
            table.add(row)
        (OUT / f"{name}.md").write_text("\n".join(table.lines) + "\n", "utf-8")


if __name__ == "__main__":
    main()
