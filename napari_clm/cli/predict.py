"""The `predict` and `track` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from napari_clm.cli.console import print_stderr, print_stdout, show_progress_bar
from napari_clm.cli.options import First, Images, ModelFile, Output, PixelSize, Start, StartOptions

if TYPE_CHECKING:
    from napari_clm.project.batch.output import BatchSummary


def run_predict(
    model: ModelFile,
    images: Images,
    output: Output,
    *,
    overlays: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Also write a small picture of each result here."),
    ] = None,
    masks: Annotated[
        Path | None,
        Option(
            metavar="DIRECTORY",
            help="Also write each result's closed outlines here, as a label image STEM.png.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Run on this Dask cluster, whose workers see the images at the same paths.",
        ),
    ] = None,
    start: Start = None,
    pixel_size: PixelSize = None,
    first: First = None,
    options: StartOptions,
) -> None:
    """Locate the landmarks on images, and write them as a CSV.

    Each point has its expected error in pixels (`sigma`), and `review` is 1 where an image needs
    a person's look; `review_reason` says why. A bad file is reported and left out, and the exit
    status is then 1. After an interruption, the same command goes on where it stopped.

    A 3-D model takes volumes, and writes `x`, `y`, `z` and `sigma` in world millimetres (RAS).

    For example: `napari-clm predict scans.clm archive -o found.csv`
    """
    from napari_clm.api.predict import predict_to_csv

    with show_progress_bar() as progress:
        summary = predict_to_csv(
            model,
            images,
            output,
            start=start,
            first=first,
            pixel_size=pixel_size,
            overlays=overlays,
            masks=masks,
            scheduler=scheduler,
            options=options,
            progress=progress,
            on_failure=print_stderr,
        )
    _report_summary(summary, output)


def run_track(
    model: ModelFile,
    clip: Annotated[
        Path,
        Argument(
            metavar="CLIP_OR_FOLDER",
            help="A file of several frames, a folder of frames in name order, or a folder of such.",
        ),
    ],
    output: Output,
    *,
    start: Start = None,
    first: First = None,
    options: StartOptions,
) -> None:
    """Follow the landmarks through a clip, and write them as a CSV.

    Each frame starts from the last. When the object is lost the whole frame is searched, and
    `review` is 1 until it is found again.

    For example: `napari-clm track tongue.clm swallow.mp4 -o swallow.csv`
    """
    from napari_clm.api.track import track_to_csv

    with show_progress_bar() as progress:
        summary = track_to_csv(
            model,
            clip,
            output,
            start=start,
            first=first,
            options=options,
            progress=progress,
            on_failure=print_stderr,
        )
    _report_summary(summary, output)


def _report_summary(summary: BatchSummary, output: Path) -> None:
    print_stdout(f"{summary} {f'Wrote {output}.' if summary.located else 'Nothing was written.'}")
    if summary.failures:
        raise Exit(1)
