"""The `labelchain` command. Subcommands import the library only when they run."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, cast

import typer

from labelchain import __version__
from labelchain._commands.cli.console import remark
from labelchain._commands.cli.evaluate import demo, evaluate, reproduce, score
from labelchain._commands.cli.options import Command
from labelchain._commands.cli.predict import explain, info, inspect, predict, serve
from labelchain._commands.cli.train import calibrate, train, warmup
from labelchain._util.progress import compiler

_INTERRUPTED, _TERMINATED = 130, 143
_COMPILING = "Compiling for this machine, which can take a minute. Later runs reuse the result."
_ALLOCATIONS_A_COLLECTION = 100_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _compiling_ahead(command: Callable[..., None]) -> Callable[..., None]:
    """Start the helpers of a first run before the slow imports, which they have to make too."""

    @wraps(command)
    def run(**options: object) -> None:
        from labelchain._util.jit import compile_ahead

        with compile_ahead(cast(int | None, options.get("jobs"))):
            command(**options)

    return run


# In the order of the help.
_COMMANDS = (
    demo,
    train,
    predict,
    evaluate,
    score,
    calibrate,
    explain,
    inspect,
    info,
    serve,
    reproduce,
    warmup,
)
for _command in _COMMANDS:
    _trains = _command in (demo, train, evaluate)
    app.command(cls=Command)(_compiling_ahead(_command) if _trains else _command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"labelchain {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Multi-label classification with probabilistic classifier chains."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends in one line, unless LABELCHAIN_DEBUG is set."""
    if arguments is None:
        # Collecting garbage among the imported libraries would take a fifth of a short run.
        gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
        atexit.register(gc.freeze)
        compiler.announce = partial(remark, _COMPILING)
        signal.signal(signal.SIGTERM, _terminate)
        for stream in (sys.stdout, sys.stderr):
            # Redirected output on Windows has a code page that lacks most letters.
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
    shown = set()

    def show_once(message: Warning | str, *details: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_once  # type: ignore[assignment]
            # On Windows, a pattern of columns would otherwise be expanded as file names.
            app(arguments, prog_name="labelchain", windows_expand_args=False)
    except SystemExit as ending:
        if ending.code in (_INTERRUPTED, _TERMINATED) and arguments is None:
            # Drafts are gone by now, and a normal exit would wait for a thread that is compiling.
            os._exit(int(ending.code))
        raise
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("LABELCHAIN_DEBUG"):
            raise
        print(f"Error: {_describe(error)}", file=sys.stderr)
        raise SystemExit(1) from None


def _terminate(*details: object) -> None:
    """Unwind as Ctrl-C does, so that drafts are removed."""
    raise SystemExit(_TERMINATED)


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)
