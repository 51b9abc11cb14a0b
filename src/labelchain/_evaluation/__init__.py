"""Metrics, cross-validation and the paper's study."""
