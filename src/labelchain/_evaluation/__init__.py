"""Answers to rows that the models had not seen, and their metrics."""
