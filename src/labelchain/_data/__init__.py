"""Readers, writers, features and the catalogue of public data sets."""
