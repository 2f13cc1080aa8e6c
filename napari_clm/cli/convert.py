"""The `convert` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_clm.cli.console import print_stderr
from napari_clm.cli.options import FileOptions, PixelSize, Rater, SchemeName

Source = Annotated[
    Path, Argument(metavar="SOURCE", help="A landmark file, a folder of them, or a project.")
]
Target = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="TARGET",
        help="The file to write; or the folder, for a format with a file for each image.",
    ),
]
SourceFormat = Annotated[
    str | None,
    Option("--from", metavar="FORMAT", help="SOURCE's format, where its content does not tell."),
]


def run_convert(
    source: Source,
    output: Target,
    source_format: SourceFormat = None,
    scheme: SchemeName = None,
    rater: Rater = None,
    pixel_size: PixelSize = None,
    options: FileOptions = None,
) -> None:
    """Write landmarks in another format, and say what it cannot carry.

    TARGET's suffix gives its format, unless --format names one. A .csv is image,landmark,x,y.
    """
    from napari_clm.api.convert import convert

    notes = convert(
        source,
        output,
        format=options.format,
        scheme=scheme,
        rater=rater,
        pixel_size=pixel_size,
        options=options.replace(format=source_format),
    )
    for note in notes:
        print_stderr(note)
