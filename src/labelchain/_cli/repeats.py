"""An option that takes one value and is given several, of which only the last would count."""

import warnings
from collections import Counter

import typer
from typer.core import TyperCommand

from labelchain._base.errors import InputError

# Leaving out one of these would change what the rows are. Others may be overridden on purpose.
_REFUSED = {"id", "group", "labels_file"}


class SingleValues(TyperCommand):
    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                fault = f"{option.opts[0]} takes one value, and is given {count} times."
                if option.name in _REFUSED:
                    raise InputError(f"{fault} To use several, join them into one first.")
                warnings.warn(f"{fault} Only the last counts.", stacklevel=1)
        return super().parse_args(ctx, args)
