"""The command table, and the conversion of errors to a one-line message and an exit status."""

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer, TyperException
from typer.main import get_command

from napari_clm.cli import (
    convert,
    evaluate,
    inspect,
    measure,
    predict,
    report,
    select,
    shape,
    train,
    workbench,
)
from napari_clm.cli.console import log_to_stderr, print_stderr, print_stdout
from napari_clm.cli.dynamic_options import Command, expand_options

PROGRAM_NAME = "napari-clm"
EXIT_FAILURE, EXIT_INTERRUPTED = 1, 130

COMMANDS: dict[str, Command] = {
    "open": workbench.run_open,
    "demo": workbench.run_demo,
    "select": select.run_select,
    "train": train.run_train,
    "predict": predict.run_predict,
    "track": predict.run_track,
    "evaluate": evaluate.run_evaluate,
    "measure": measure.run_measure,
    "superimpose": measure.run_superimpose,
    "report": report.run_report,
    "shape": shape.run_shape,
    "convert": convert.run_convert,
    "inspect": inspect.run_inspect,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default `sys.argv[1:]`, and return its exit status."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # On Windows, pipes default to a code page.
    try:
        with log_to_stderr():
            status = _run_command(arguments)
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    except TyperException as error:
        print_stderr(f"{PROGRAM_NAME}: {error.format_message().rstrip('.')}. See --help.")
        return error.exit_code
    except Exception as error:
        from napari_clm.core.errors import ClmError

        if not isinstance(error, ClmError | OSError | MemoryError):
            raise
        print_stderr(
            f"{PROGRAM_NAME}: {'Out of memory.' if isinstance(error, MemoryError) else error}"
        )
        return EXIT_FAILURE
    if status == EXIT_INTERRUPTED:
        print_stderr(f"{PROGRAM_NAME}: Interrupted.")
    return status


def _run_command(explicit_arguments: Sequence[str] | None) -> int:
    arguments = list(sys.argv[1:] if explicit_arguments is None else explicit_arguments)
    if not arguments or _is_path(arguments[0]):
        explicit_arguments = arguments = ["open", *arguments]
    app = Typer(
        add_completion=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_declare_global_options)
    for name, command in COMMANDS.items():
        app.command(name)(expand_options(command, arguments[1:] if name == arguments[0] else None))
    # With no arguments passed, Typer expands wildcards on Windows, whose shells do not.
    return get_command(app).main(explicit_arguments, PROGRAM_NAME, standalone_mode=False) or 0


def _is_path(argument: str) -> bool:
    """Return whether `argument` is a path. A nonexistent plain word is a mistyped command."""
    if argument in COMMANDS or argument.startswith("-"):
        return False
    return Path(argument).exists() or not argument.isalpha()


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_stdout(f"{PROGRAM_NAME} {version(PROGRAM_NAME)}")
        raise Exit


def _declare_global_options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Annotate landmarks on medical images, train a model in seconds, and let it mark the rest.

    With no command, `napari-clm [PATH]` opens the workbench on a folder or a project.
    """
