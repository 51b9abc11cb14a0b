"""Learning and evaluating P(label | features, earlier labels)."""
