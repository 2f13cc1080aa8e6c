"""The `train` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_clm.cli.console import print_stderr, print_stdout, show_progress_bar
from napari_clm.cli.options import (
    METHOD_HELP,
    Data,
    FileOptions,
    First,
    Output,
    PixelSize,
    Rater,
    SchemeName,
    SettingChanges,
    list_input_files,
)


def run_train(
    data: Data,
    output: Output,
    *,
    method: Annotated[str | None, Option(metavar="NAME", help=METHOD_HELP)] = None,
    settings: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML file of settings; options override it.")
    ] = None,
    save_settings: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the settings used, as such a file.")
    ] = None,
    changes: SettingChanges,
    scheme: SchemeName = None,
    rater: Rater = None,
    pixel_size: PixelSize = None,
    first: First = None,
    options: FileOptions,
) -> None:
    """Learn a model from labelled images, and write it as a .clm file.

    For example: `napari-clm train scans -o scans.clm`. For the settings of another method:
    `napari-clm train --method clm --help`.
    """
    from napari_clm.api.data import load
    from napari_clm.api.models import get_model_warnings
    from napari_clm.api.train import train
    from napari_clm.core.errors import FileError
    from napari_clm.core.formatting import format_count
    from napari_clm.io.atomic import validate_output_path
    from napari_clm.io.model_file import write_model
    from napari_clm.io.settings_file import write_settings

    validate_output_path(output)
    dataset = load(data, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options)
    for target in filter(None, (output, save_settings)):
        validate_output_path(target, list_input_files(data, dataset, scheme, settings))
    if save_settings and save_settings.resolve() == output.resolve():
        raise FileError(output, "cannot hold both the model and the settings")
    with show_progress_bar() as progress:
        model = train(dataset, method, settings=settings, first=first, progress=progress, **changes)
    write_model(model, output)
    if save_settings:
        write_settings(save_settings, model.method, model.settings)
    image_count = len(model.training_images)
    if skipped_count := len(dataset.examples[:first]) - image_count:
        print_stderr(
            f"Left out {skipped_count} of the images, which have fewer than two "
            "landmarks placed apart."
        )
    for warning in get_model_warnings(model, dataset.scheme):
        print_stderr(warning)
    image_count_text = format_count(image_count, "image")
    print_stdout(
        f"Trained {model.method} on {image_count_text} with {len(model.scheme)} landmarks. "
        f"Wrote {output}."
    )
