"""Times calls on whichever labelchain it imports. Requests and answers are pickled."""

import pickle
import sys
import time
import warnings
from importlib import import_module
from typing import Any

import labelchain as lc


class Worker:
    """Holds one model, and the arguments of the call to be timed."""

    def train(self, X: Any, Y: Any, path: str) -> None:
        lc.save(lc.ProbabilisticClassifierChain().fit(X, Y), path)

    def auto(
        self, X: Any, Y: Any, X_test: Any, losses: list[str], seed: int, targets: bool
    ) -> tuple[float, list[Any]]:
        kind = lc.MultiTargetChain if targets else lc.ProbabilisticClassifierChain
        self.last, start = None, time.perf_counter()
        self.last = kind(lc.AutoLinks(), random_state=seed).fit(X, Y)
        taken = time.perf_counter() - start
        return taken, [self.last.set_params(loss=loss).predict(X_test) for loss in losses]

    def rank(self, X: Any) -> float:
        """Return the seconds of the rough marginals that `predict --ranked` takes."""
        package = "_estimators" if lc.__version__.startswith("1.") else "_model"
        ask = import_module(f"labelchain.{package}.predictor").ask
        start = time.perf_counter()
        ask(self.last, X).coarse().marginals()
        return time.perf_counter() - start

    def prepare(
        self, path: str | None, params: dict[str, Any], method: str, *arguments: Any
    ) -> Any:
        """Set up a call on a saved model or a new one, and return its first, warming, result."""
        params = dict(params)
        if "C" in params:
            params["estimator"] = lc.LogisticLinks(params.pop("C"))
        if "constraints" in params:
            params["constraints"] = lc.Constraints(**params["constraints"])
        model = lc.ProbabilisticClassifierChain()
        if path is not None:
            model = lc.load(path) if path else self.last
        self.call, self.arguments = getattr(model.set_params(**params), method), arguments
        result = self.call(*arguments)
        return None if result is model else result

    def time(self) -> list[float]:
        """Repeat the call for a tenth of a second, and return the seconds of each."""
        taken, end = [], time.perf_counter() + 0.1
        while (start := time.perf_counter()) < end:
            self.call(*self.arguments)
            taken.append(time.perf_counter() - start)
        return taken


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    worker = Worker()
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(worker, name)(*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()
