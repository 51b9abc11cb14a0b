"""Whole jobs, from a user's file to a result."""
