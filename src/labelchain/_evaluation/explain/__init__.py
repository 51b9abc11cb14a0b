"""Explaining one row."""
