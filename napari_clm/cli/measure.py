"""The `measure` and `superimpose` commands."""

from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

from napari_clm.cli.console import print_stderr, show_progress_bar
from napari_clm.cli.options import Data, FileOptions, Output, PixelSize, Rater, SchemeName

Table = Annotated[
    Literal["values", "changes", "statistics", "exclusions"] | None,
    Option(
        "--table",
        help="Write a table for reading, with units in its headings: each image's values against "
        "the norms; each subject's changes; the mean, SD and 95% confidence interval by group "
        "and time point; or the images that those leave out.",
    ),
]
Include = Annotated[
    Literal["unflagged", "accepted", "all"],
    Option(
        "--include",
        help="The images to analyse: accepted ones and predictions that are not flagged for "
        "review; only accepted ones; or flagged predictions too.",
    ),
]
Analysis = Annotated[
    str | None,
    Option("--analysis", metavar="NAME", help="With --table: only this analysis, as Steiner."),
]
Subject = Annotated[str, Option("--subject", metavar="NAME", help="The subject, such as S001.")]
Line = Annotated[
    str,
    Option(
        "--line",
        metavar="LINE|A,B",
        help="A line of the scheme, or two landmarks. Its first point is the registration point.",
    ),
]
TimePoints = Annotated[
    list[str] | None,
    Option("--time-point", metavar="NAME", help="Repeat to choose time points. Default: all."),
]


def run_measure(
    data: Data,
    output: Output,
    table: Table = None,
    include: Include = "unflagged",
    analysis: Analysis = None,
    scheme: SchemeName = None,
    rater: Rater = None,
    pixel_size: PixelSize = None,
    options: FileOptions = None,
) -> None:
    """Write the study's table, as .csv or .xlsx: one row an image, one column a measurement.

    DATA may also be the CSV that predict wrote. Each row gives its unit, the source of its
    calibration, whether its points are accepted labels or a model's proposals, and whether
    they need review. --table gives the changes between time points and the group statistics.
    """
    from napari_clm.api.measure import measure_records
    from napari_clm.api.resolve import resolve_data
    from napari_clm.io.tables import write_table

    if table is None and (analysis or include != "unflagged"):
        raise BadParameter("--analysis and --include need --table")
    inputs = _validate_output(output, data, scheme, options.subjects)
    with show_progress_bar() as progress:
        annotations = resolve_data(
            data, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
        )
        if table is None:
            rows = measure_records(annotations, data, options.instance, progress)
        else:
            from napari_clm.api.study import build_study

            study = build_study(annotations, data, include, options.instance, progress)
    if table is None:
        write_table(rows, output, inputs)
        accepted_count = sum(bool(row["checked"]) for row in rows)
        flagged_count = sum(row["review"] for row in rows)
        print_stderr(
            f"Wrote {output}. Images: {len(rows):,}; with accepted labels: {accepted_count:,}; "
            f"marked for review: {flagged_count:,}."
        )
        return
    result = study.make_table(table, analysis)
    result.save(output, inputs)
    for line in (*result.notes, f"Wrote {output}. Rows: {len(result.rows):,}."):
        print_stderr(line)


def run_superimpose(
    data: Data,
    output: Output,
    subject: Subject,
    line: Line,
    time_points: TimePoints = None,
    include: Include = "unflagged",
    scheme: SchemeName = None,
    rater: Rater = None,
    pixel_size: PixelSize = None,
    options: FileOptions = None,
) -> None:
    """Superimpose a subject's time points on a line, without scaling them.

    Writes a figure (.pdf, .svg, .png), or each landmark's displacement (.csv, .xlsx).
    """
    from napari_clm.analysis.superimposition_figure import save_superimposition
    from napari_clm.api.resolve import resolve_data
    from napari_clm.api.study import build_study, superimpose

    inputs = _validate_output(output, data, scheme, options.subjects)
    annotations = resolve_data(
        data, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    study = build_study(annotations, data, include, options.instance)
    result = superimpose(study, subject, line, time_points or ())
    save_superimposition(result, output, inputs + annotations.list_source_paths())
    images = "; ".join(f"{tracing.label}: {tracing.record.image}" for tracing in result.tracings)
    print_stderr(f"Wrote {output}. {images}.")


def _validate_output(output: Path, data: Path, *other_inputs: Path | str | None) -> list[Path]:
    """Refuse an `output` that cannot be written or is an input, and return the input files."""
    from napari_clm.api.data import list_input_paths
    from napari_clm.io.atomic import validate_output_path

    inputs = list_input_paths(data) + [Path(path) for path in other_inputs if path]
    validate_output_path(output, inputs)
    return inputs
