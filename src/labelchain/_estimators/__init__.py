"""The scikit-learn estimators, and the one place where chain order meets column order."""
