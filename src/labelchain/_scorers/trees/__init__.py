"""Forests and boosted trees: grown by libraries, kept as arrays, and walked by our kernel."""
