"""The auto learner: several scorers of X, blended under one chain."""
