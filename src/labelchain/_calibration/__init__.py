"""When a model is right: copies, familiarity, confidence, accept, cover and floors."""
