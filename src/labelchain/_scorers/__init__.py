"""Models that read X and give every label a logit."""
