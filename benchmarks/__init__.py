"""Measurements beside other libraries. Run `make bench`; docs/results.md holds the figures."""
