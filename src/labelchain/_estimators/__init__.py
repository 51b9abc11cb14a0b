"""The public estimators: parameters, validation and fitting."""
