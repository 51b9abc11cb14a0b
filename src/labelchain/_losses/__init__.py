"""From a distribution to an answer: the losses that `predict` can optimise, in one table."""

from functools import lru_cache

from labelchain._losses.base import DecidingLoss, Loss
from labelchain._losses.costs import CostLoss, Costs
from labelchain._losses.error_rates import Hamming, Subset
from labelchain._losses.f_measures import ExampleF, MacroF1, MicroF1, ThresholdedLoss
from labelchain._util.errors import InputError

__all__ = ["LOSSES", "DecidingLoss", "Loss", "ThresholdedLoss", "as_loss"]

LOSSES: dict[str, Loss] = {
    loss.name: loss for loss in (Subset(), Hamming(), ExampleF(), MacroF1(), MicroF1())
}


def as_loss(name: object) -> Loss:
    """Return the loss that a `loss` parameter names."""
    if isinstance(name, str) and (loss := LOSSES.get(name) or _with_parameter(name)):
        return loss
    if isinstance(name, Costs):
        return CostLoss(name)
    raise InputError(f"loss must be one of {', '.join(LOSSES)}, f:BETA or Costs, not {name!r}.")


@lru_cache(64)
def _with_parameter(name: str) -> Loss | None:
    family, _, number = name.partition(":")
    try:
        beta = float(number)
    except ValueError:
        return None
    return ExampleF(beta) if family == "f" else None
