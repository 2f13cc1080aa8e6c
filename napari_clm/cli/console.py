"""Console output: results go to standard output, and everything else to standard error."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from napari_clm.core.progress import Progress, ignore_progress

BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Yield a progress callback that draws a transient bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from tqdm import tqdm

    with tqdm(total=1.0, bar_format=BAR_FORMAT, leave=False, dynamic_ncols=True, miniters=0) as bar:

        def report_progress(fraction: float, message: str) -> None:
            bar.set_description_str(escape_control_characters(message), refresh=False)
            bar.update(min(fraction, 1.0) - bar.n)

        yield report_progress


def print_stderr(message: object) -> None:
    """Print one escaped line to standard error, above the progress bar if there is one."""
    from tqdm import tqdm

    tqdm.write(escape_control_characters(str(message)), file=sys.stderr)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Send the package's log to standard error, escaped because it quotes untrusted files."""
    logger, handler = logging.getLogger("napari_clm"), _StderrHandler()
    logger.addHandler(handler)
    # Dask's client would print tracebacks above our one line on a lost cluster.
    logging.getLogger("distributed.client").disabled = True
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_stderr(self.format(record))


def print_stdout(message: object = "") -> None:
    """Print one escaped line to standard output."""
    print(escape_control_characters(str(message)))


def print_json(document: Any) -> None:
    """Print `document` to standard output as strict JSON, without NaN or infinity."""
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows`, header first, with the first column left-aligned and the rest right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first_cell, *other_cells in rows:
        cells = (cell.rjust(width) for cell, width in zip(other_cells, widths[1:], strict=True))
        print_stdout("  ".join([first_cell.ljust(widths[0]), *cells]).rstrip())


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that untrusted text cannot control the terminal."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )
