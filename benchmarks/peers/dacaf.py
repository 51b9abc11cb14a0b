"""dacaf-mlc, which scores all 2^m sets a level at a time."""

from typing import Any

from dacaf_mlc.probability_classifier_chains import ProbabilisticClassifierChain, bop_subset
from exchange import serve


def predictor(links: list[Any]) -> Any:
    chain = ProbabilisticClassifierChain()
    chain.ensemble, chain.L, chain.chain = links, len(links), list(range(len(links)))
    return lambda X: bop_subset(chain.compute_stats(X, needs={"map"}))


serve(predictor)
