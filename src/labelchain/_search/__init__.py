"""Search of the probability tree, in chain order, on two back ends."""
