"""Plumbing that every part needs: errors, limits, threads and compilation."""
