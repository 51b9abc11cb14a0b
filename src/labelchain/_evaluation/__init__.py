"""Measuring models, the report, and explanations.

`driver` chooses the rows to test, and `answering` asks the models. `metrics` and `audit` judge the
answers and the promises, `results` gathers their figures, and `report` shows them.
"""
