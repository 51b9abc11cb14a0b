"""Tables, text and embeddings as numbers."""
