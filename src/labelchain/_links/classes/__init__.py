"""Links for multi-class targets, and their learners."""
