"""How often a model is right on new rows, and what it can therefore promise.

A promise is a figure that new rows reach: the precision of accepted rows, the coverage of lists of
sets, or a floor on one label's recall or precision. Each is made in three steps, and a new promise
needs a function in each of these files:

1. `held_out` answers rows that the model did not learn from, and records the results.
2. `thresholds` has the statistics that turn such a record into a threshold.
3. `promises` applies the threshold to new rows. `Predictor` has a public method for each promise.

`floors` has the floors' own rules. `copies`, `familiarity` and `memory` decide which rows count as
evidence, and which new rows a promise is for.
"""
