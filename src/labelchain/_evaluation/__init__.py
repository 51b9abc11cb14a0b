"""Folds, out-of-fold predictions and metrics."""
