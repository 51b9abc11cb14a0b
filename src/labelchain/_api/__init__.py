"""The public functions that take any model: they check their arguments, and hand the work on."""
