"""The `evaluate` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from napari_clm.cli.console import (
    print_json,
    print_stderr,
    print_stdout,
    print_table,
    show_progress_bar,
)
from napari_clm.cli.options import (
    METHOD_HELP,
    AsJson,
    Data,
    FileOptions,
    First,
    PixelSize,
    Rater,
    SchemeName,
    SettingChanges,
    list_input_files,
)

if TYPE_CHECKING:
    from napari_clm.core.example import Example

EXPERIMENT_PANEL = "Experiment"

Methods = Annotated[
    list[str] | None,
    Option("--method", metavar="NAME", help=f"{METHOD_HELP} Repeat it to compare several."),
]
SettingsFiles = Annotated[
    list[Path] | None,
    Option(
        "--settings",
        metavar="FILE",
        help="A TOML file of settings, for the method that it names. Repeat it to compare.",
    ),
]
Models = Annotated[
    list[Path] | None,
    Option(
        "--model",
        metavar="FILE",
        help="Test this model on the images of DATA that it was not trained on.",
    ),
]
Report = Annotated[
    Path | None,
    Option(metavar="FILE", help="Also write one HTML file, with plots and the worst images."),
]
ErrorUnit = Annotated[
    Literal["mm", "px", "m_e"] | None,
    Option("--errors-in", help="Default: mm if every image has a pixel size, else px."),
]
TestData = Annotated[
    Path | None,
    Option(
        metavar="DATA", help="Train on DATA, and test on these.", rich_help_panel=EXPERIMENT_PANEL
    ),
]
Folds = Annotated[
    int,
    Option(metavar="N", min=2, help="Of the cross-validation.", rich_help_panel=EXPERIMENT_PANEL),
]
GroupBy = Annotated[
    str | None,
    Option(
        metavar="PATTERN",
        help="A regular expression that finds the subject in an image's name, such as `'^(.+)_'`. "
        "A subject's images are held out together. Default: a `group` column, if there is one.",
        rich_help_panel=EXPERIMENT_PANEL,
    ),
]
Displacement = Annotated[
    bool,
    Option(
        "--displacement",
        help="Also search from the mean shape, shifted eight ways by 10% to 50% of the reference "
        "length: 40 more searches an image.",
        rich_help_panel=EXPERIMENT_PANEL,
    ),
]
Unscored = Annotated[
    str | None,
    Option(
        metavar="A,B,...",
        help="Landmarks to leave out of the errors.",
        rich_help_panel=EXPERIMENT_PANEL,
    ),
]


def run_evaluate(
    data: Data,
    *,
    methods: Methods = None,
    settings: SettingsFiles = None,
    models: Models = None,
    as_json: AsJson = False,
    report: Report = None,
    unit: ErrorUnit = None,
    test: TestData = None,
    folds: Folds = 5,
    group_by: GroupBy = None,
    displacement: Displacement = False,
    unscored: Unscored = None,
    changes: SettingChanges,
    scheme: SchemeName = None,
    rater: Rater = None,
    pixel_size: PixelSize = None,
    first: First = None,
    options: FileOptions,
) -> None:
    """Measure methods on images that they were not trained on, by default by cross-validation.

    Only points that a person placed are scored.

    For example: `napari-clm evaluate scans --method clm --method aam --report report.html`
    """
    from napari_clm.analysis import summary
    from napari_clm.api.data import load
    from napari_clm.api.evaluate import evaluate
    from napari_clm.io.atomic import validate_output_path

    paths = [data, test] if test else [data]
    datasets = [
        load(path, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options)
        for path in paths
    ]
    for path, dataset in zip(paths, datasets, strict=True):
        if report:
            other_inputs = (scheme, *(settings or ()), *(models or ()))
            validate_output_path(report, list_input_files(path, dataset, *other_inputs))
    if unit == "mm" and not models:  # With models, nothing is trained before errors are known.
        _require_calibrated(datasets[1].examples if test else datasets[0].examples[:first])
    with show_progress_bar() as progress:
        evaluations = evaluate(
            datasets[0],
            methods or (),
            test=datasets[1] if test else None,
            models=models or (),
            folds=folds,
            group_by=group_by,
            displacements=displacement,
            unscored=[name.strip() for name in unscored.split(",")] if unscored else (),
            settings=settings or (),
            first=first,
            progress=progress,
            **changes,
        )
    if as_json:
        print_json(summary.as_json(evaluations, unit))
    else:
        for note in summary.format_notes(evaluations):
            print_stdout(note)
        overall, *detail_tables = summary.build_tables(evaluations, unit)
        # The longest tables come first, so that the overall one is still on the screen.
        for table in (*reversed(detail_tables), overall):
            print_stdout("")
            print_stdout(table.title)
            print_table(table.rows)
    if report:
        from napari_clm.analysis.report import write_report

        with show_progress_bar() as progress:
            write_report(report, evaluations, progress, unit=unit)
        print_stderr(f"Wrote {report}.")


def _require_calibrated(examples: Sequence[Example]) -> None:
    """Raise `FileError` for an image that has no pixel size, before any training starts."""
    from napari_clm.core.errors import FileError

    for source in (example.source for example in examples):
        if source.read_calibration().unit != "mm":
            raise FileError(
                source.path or source.name, "has no pixel size, which mm need; give --pixel-size"
            )
