"""Reading users' files, writing answers, and the catalogue of public data sets."""
