"""scikit-multilearn-ng, which scores all 2^m sets with one call a link, set and row."""

from typing import Any

from exchange import serve
from skmultilearn.problem_transform import ProbabilisticClassifierChain


def predictor(links: list[Any]) -> Any:
    chain = ProbabilisticClassifierChain(links[0], require_dense=[True, True])
    chain.classifiers_, chain._label_count = links, len(links)
    return lambda X: chain.predict(X).toarray()


serve(predictor)
