"""Forests and boosted trees: one kernel grows them, and one walks them."""
