"""Fitting logistic regressions, softmax regressions and trees, many outputs at a time."""
