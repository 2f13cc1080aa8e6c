"""The `shape` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from napari_clm.cli.console import (
    print_json,
    print_stderr,
    print_stdout,
    print_table,
    show_progress_bar,
)
from napari_clm.cli.options import AsJson, Data, FileOptions, Output, PixelSize, Rater, SchemeName

if TYPE_CHECKING:
    from napari_clm.analysis.morphometrics.effects import GroupComparison, ShapeRegression
    from napari_clm.analysis.morphometrics.shape_analysis import ShapeAnalysis

MAX_PRINTED_COMPONENTS = 10
TESTS_PANEL, FIGURES_PANEL = "Covariates and tests", "Figures"


def _make_option(metavar: str | None, text: str, panel: str | None = None, **options: Any) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel=panel, **options)


Points = Annotated[
    Literal["accepted", "unflagged", "all"],
    _make_option(
        None,
        "Analyze only accepted labels; also the predictions that are not flagged for review; or "
        "flagged ones too.",
    ),
]
Slide = Annotated[
    Literal["bending", "procrustes"] | None,
    _make_option(
        None,
        "Slide the outlines' points, except anchors and ends, to minimize bending energy or "
        "Procrustes distance.",
    ),
]
Components = Annotated[
    int | None, _make_option("N", "Write only the first N scores. Default: all.", min=1)
]
VarianceFile = Annotated[
    Path | None, _make_option("FILE", "Also write each component's variance explained.")
]
Morphoj = Annotated[
    Path | None, _make_option("FILE", "Also write the coordinates alone, for MorphoJ.")
]
CovariatesFile = Annotated[
    Path | None,
    _make_option("FILE", "A .csv or .xlsx table with a row for each image.", TESTS_PANEL),
]
SubjectColumn = Annotated[
    str | None,
    _make_option(
        "COLUMN", "The column that identifies subjects. Default: subject or patient.", TESTS_PANEL
    ),
]
Compare = Annotated[
    list[str] | None,
    _make_option("COLUMN", "Compare this column's groups. May be repeated.", TESTS_PANEL),
]
Regress = Annotated[
    list[str] | None,
    _make_option(
        "VARIABLE",
        "Regress shape on `log_centroid_size`, `centroid_size` or a column. May be repeated.",
        TESTS_PANEL,
    ),
]
Permutations = Annotated[int, _make_option("N", "Of each test.", TESTS_PANEL, min=1)]
ScatterFile = Annotated[
    Path | None, _make_option("FILE", "Plot PC2 against PC1, as .svg, .png or .pdf.", FIGURES_PANEL)
]
ColorBy = Annotated[str | None, _make_option("COLUMN", "Color --scatter by this.", FIGURES_PANEL)]
DeformationFile = Annotated[
    Path | None,
    _make_option("FILE", "Draw a shape change, as .svg, .png or .pdf.", FIGURES_PANEL),
]
Show = Annotated[
    str | None,
    _make_option(
        "NAME",
        "What --deformation draws: a component such as PC2, or a variable of --compare or "
        "--regress. Default: the first test, or else PC1.",
        FIGURES_PANEL,
    ),
]
Style = Annotated[Literal["grid", "arrows"], _make_option(None, "Of --deformation.", FIGURES_PANEL)]
Magnify = Annotated[
    float, _make_option("FACTOR", "Multiply the change that --deformation draws.", FIGURES_PANEL)
]


def run_shape(
    data: Data,
    output: Output,
    points: Points = "unflagged",
    slide: Slide = None,
    components: Components = None,
    variance: VarianceFile = None,
    morphoj: Morphoj = None,
    as_json: AsJson = False,
    covariates: CovariatesFile = None,
    subject_column: SubjectColumn = None,
    compare: Compare = None,
    regress: Regress = None,
    permutations: Permutations = 999,
    scatter: ScatterFile = None,
    color_by: ColorBy = None,
    deformation: DeformationFile = None,
    show: Show = None,
    style: Style = "grid",
    magnify: Magnify = 1,
    scheme: SchemeName = None,
    rater: Rater = None,
    pixel_size: PixelSize = None,
    options: FileOptions = None,
) -> None:
    """Write shape statistics, as .csv or .xlsx: centroid size, PC scores, Procrustes coordinates.

    DATA may also be the CSV that predict wrote. The variance explained and the results of any
    tests are printed.
    """
    from napari_clm.api.shape import analyze_shapes
    from napari_clm.core.errors import ClmError
    from napari_clm.io.atomic import validate_output_path

    if color_by and not scatter:
        raise ClmError("--color-by needs --scatter FILE.")
    if not deformation and (show or style != "grid" or magnify != 1):
        raise ClmError("--show, --style and --magnify need --deformation FILE.")
    output_paths = [path for path in (output, variance, morphoj, scatter, deformation) if path]
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        raise ClmError(f"Each output needs its own file, got {', '.join(map(str, output_paths))}.")
    for path in output_paths:
        validate_output_path(path, filter(None, (data, covariates)))
    if scatter or deformation:
        from napari_clm.analysis.morphometrics import figures

        for path in filter(None, (scatter, deformation)):
            figures.validate_figure_suffix(path)
    with show_progress_bar() as progress:
        analysis = analyze_shapes(
            data,
            points=points,
            slide=slide,
            covariates=covariates,
            subject_column=subject_column,
            scheme=scheme,
            rater=rater,
            pixel_size=pixel_size,
            options=options,
            progress=progress,
        )
        comparisons = [analysis.compare_groups(c, permutations, progress) for c in compare or ()]
        regressions = [analysis.regress_shape(v, permutations, progress) for v in regress or ()]
    figure_by_path = {}
    if scatter:
        y_variable = "PC2" if len(analysis.modes) > 1 else "centroid_size"
        figure_by_path[scatter] = figures.draw_scatter(
            analysis.get_scatter("PC1", y_variable, color_by)
        )
    if deformation:
        changes = {test.variable: analysis.get_group_deformation(test) for test in comparisons} | {
            test.variable: analysis.get_regression_deformation(test) for test in regressions
        }
        name = show or next(iter(changes), "PC1")
        change = changes.get(name) or analysis.get_mode_deformation(name)
        figure_by_path[deformation] = figures.draw_deformation(change, style, magnify)
    if morphoj:
        analysis.write_morphoj(morphoj)
    analysis.write_table(output, components)
    if variance:
        analysis.write_variance(variance)
    for path, figure in figure_by_path.items():
        figures.save_figure(figure, path, analysis.input_paths)
    (_print_json_results if as_json else _print_results)(analysis, comparisons, regressions)
    print_stderr(f"Wrote {', '.join(map(str, output_paths))}. {analysis.sample.format_summary()}")


def _print_json_results(
    analysis: ShapeAnalysis,
    comparisons: Sequence[GroupComparison],
    regressions: Sequence[ShapeRegression],
) -> None:
    print_json(
        {
            "images": len(analysis.scores),
            "size_unit": analysis.size_unit,
            "variances": analysis.variances.tolist(),
            "variance_explained": analysis.variance_explained.tolist(),
            "comparisons": [test.to_dict() for test in comparisons],
            "regressions": [test.to_dict() for test in regressions],
            "notes": analysis.notes,
        }
    )


def _print_results(
    analysis: ShapeAnalysis,
    comparisons: Sequence[GroupComparison],
    regressions: Sequence[ShapeRegression],
) -> None:
    fractions = analysis.variance_explained[:MAX_PRINTED_COMPONENTS]
    print_table(
        [["component", "variance explained", "cumulative"]]
        + [
            [f"PC{index + 1}", f"{fraction:.1%}", f"{fractions[: index + 1].sum():.1%}"]
            for index, fraction in enumerate(fractions)
        ]
    )
    for comparison in comparisons:
        print_stdout()
        print_stdout(comparison.format_summary())
        print_table(
            [["groups", "Procrustes distance", "p (Holm)"]]
            + [
                [f"{pair.first} – {pair.second}", f"{pair.distance:.4f}", f"{pair.p_value:.3g}"]
                for pair in comparison.pairs
            ]
        )
    for regression in regressions:
        print_stdout()
        print_stdout(regression.format_summary())
