"""The `select` command."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from napari_clm.cli.console import print_stderr, print_stdout, show_progress_bar
from napari_clm.cli.options import Images


def run_select(
    images: Images,
    *,
    count: Annotated[int, Option(metavar="N", min=1, help="How many images to select.")],
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="Prefer images that this model is unsure of."),
    ] = None,
    ndim: Annotated[
        int | None,
        Option(
            metavar="2|3",
            min=2,
            max=3,
            help="3 selects whole volumes, and 2 their slices. Default: as in the model, project "
            "or scheme; or else 3 if there are volumes.",
        ),
    ] = None,
) -> None:
    """Print the images to annotate next, one name a line, the most useful first.

    Without a model they are a representative, diverse set. The model's training images, and a
    project's accepted and excluded images, are never selected. A bad file is reported and left
    out, and the exit status is then 1.

    For example: `napari-clm select scans --count 5`
    """
    from napari_clm.api.select import select_images

    failures: list[Exception] = []
    with show_progress_bar() as progress:
        names = select_images(
            images, count, model=model, ndim=ndim, progress=progress, on_failure=failures.append
        )
    for failure in failures:
        print_stderr(failure)
    for name in names:
        print_stdout(name)
    if len(names) < count:
        print_stderr(f"Selected {len(names):,} of {count:,}: no other image needs annotating.")
    if failures:
        raise Exit(1)
