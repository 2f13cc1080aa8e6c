"""The `report` command."""

from typing import Annotated

from typer import Option

from napari_clm.cli.console import print_stderr, show_progress_bar
from napari_clm.cli.measure import Include
from napari_clm.cli.options import Data, FileOptions, Output, PixelSize, Rater, SchemeName

Analysis = Annotated[
    str | None,
    Option(
        "--analysis",
        metavar="NAME",
        help="Only this analysis, as Steiner. Default: all in the tables, the first on tracings.",
    ),
]
Line = Annotated[
    str | None,
    Option(
        "--line",
        metavar="LINE|A,B",
        help="Superimpose on this line or these two landmarks. Default: the scheme's first line.",
    ),
]
Sheets = Annotated[
    bool, Option("--sheets/--no-sheets", help="Add each subject's tracings and table.")
]
ModelError = Annotated[
    bool,
    Option(
        "--model-error/--no-model-error",
        help="Compare the model with the blind repeats, which retrains it without their subjects.",
    ),
]
FileNames = Annotated[
    bool, Option("--file-names", help="Keep file names although subjects are codes from DICOM.")
]


def run_report(
    data: Data,
    output: Output,
    include: Include = "unflagged",
    analysis: Analysis = None,
    line: Line = None,
    sheets: Sheets = True,
    model_error: ModelError = True,
    file_names: FileNames = False,
    scheme: SchemeName = None,
    rater: Rater = None,
    pixel_size: PixelSize = None,
    options: FileOptions = None,
) -> None:
    """Write the study's report as one .html file, which a browser prints to PDF.

    It has the statistics, changes, method error, exclusions, calibration and provenance, and each
    subject's tracings. It holds no pixels of the images. DATA may also be the CSV that predict
    wrote.
    """
    from napari_clm.api.report import write_study_report

    with show_progress_bar() as progress:
        study = write_study_report(
            data,
            output,
            include=include,
            analysis=analysis,
            line=line,
            sheets=sheets,
            model_error=model_error,
            file_names=file_names,
            scheme=scheme,
            rater=rater,
            pixel_size=pixel_size,
            options=options,
            progress=progress,
        )
    image_count = sum(len(item.records) for item in study.observations)
    print_stderr(
        f"Wrote {output}. Images included: {image_count:,}; not included: "
        f"{len(study.exclusions):,}."
    )
