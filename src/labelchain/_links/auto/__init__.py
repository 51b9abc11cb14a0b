"""The auto learner: a chain on a stack of scorers."""
