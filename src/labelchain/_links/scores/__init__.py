"""The learner for scores from another model."""
