"""The estimators, fitting and querying them, and the model file."""
