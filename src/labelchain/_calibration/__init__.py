"""How often a model is right on new rows, and what it can therefore promise.

A promise is a figure that new rows reach: the precision of accepted rows, the coverage of lists of
sets, the precision and recall of triage, or a floor on one label. Each is made in four steps:

1. `held_out` answers rows that the model did not learn from, and `track_record` keeps the results.
2. `evidence` gives the fair readings of those rows.
3. `thresholds` has the statistics that turn each reading into a threshold, and takes the strictest.
4. `promises` applies that to new rows. `Predictor` has a public method for each promise.

`floors` has the floors' own rules, and `review` picks the rows for a person. `copies`, `memory` and
`familiarity` tell from the rows' `cells` which are one unit, and which new rows a promise is for.
"""
