"""Multi-label classification with probabilistic classifier chains."""

__version__ = "1.0.0"
