"""Measuring models, the report, and explanations."""
