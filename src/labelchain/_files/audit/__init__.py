"""Checking what was read, so that a file never trains a wrong model in silence.

`labels` and `features` look at the result of reading, whatever the format, for signs that the file
means something else. Each raises a `Doubt` that carries the options for its likeliest meaning.
`doubts.settled` tries those options, and so finds all that one refusal has to list.
"""
