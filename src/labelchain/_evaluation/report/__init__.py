"""An evaluation as DataFrames, as tables in the terminal, and as one HTML page."""
