"""Labels as every learner sees them: values, names, hierarchies, classes and training folds."""
