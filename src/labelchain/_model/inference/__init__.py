"""Questions to a fitted distribution: blocks of rows, mixtures and column order."""
