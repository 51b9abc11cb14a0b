"""labelchain demo"""

from labelchain._cli.console import progress_bar, show

_INTRODUCTION = """\
Each of {rows:,} small images of a digit is labelled with the segments that a
seven-segment display would light. Only 10 of the 128 label sets are digits, so
the labels depend strongly on each other. By 10-fold cross-validation:"""
_CONCLUSION = """\
Subset loss is the share of images with any wrong segment. Independent
classifiers light segments that make no digit; a chain learns which go together.
Exact search proves its answer the most probable of all 128 sets.

On your own file:  labelchain train FILE --tags COLUMN -o model.lc"""


def demo() -> None:
    """Compare the methods on images of digits, offline."""
    with progress_bar("Starting (the first run compiles the kernels)") as progress:
        from labelchain._report.evaluation_tables import methods_table
        from labelchain._workflows.demo import digit_segments
        from labelchain._workflows.evaluation import Folds, evaluate
        from labelchain._workflows.recipe import Decision, Recipe

        evaluation = evaluate(
            digit_segments(), Recipe("logistic"), Decision(), [], progress, Folds()
        )
    print(_INTRODUCTION.format(rows=evaluation.n_rows))
    show(methods_table(evaluation))
    print(_CONCLUSION)
