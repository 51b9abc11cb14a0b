"""The solver that fits many logistic regressions at once."""
