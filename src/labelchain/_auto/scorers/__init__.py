"""Models that read one view of X, and score every label."""
