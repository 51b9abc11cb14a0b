"""Compiled searches over linear links. Python allocates; a kernel fills one row at a time."""
