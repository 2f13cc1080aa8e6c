"""The arguments and options that several commands share."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from napari_clm.cli.dynamic_options import FILE_FORMAT, METHOD_SETTINGS, START_FORMAT
from napari_clm.methods.registry import DEFAULT_METHOD, list_method_names

if TYPE_CHECKING:
    from napari_clm.core.example import Dataset

DATA_PANEL = "Data"
METHOD_HELP = f"One of {', '.join(list_method_names())}. Default: {DEFAULT_METHOD}."

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A project, or a folder of images with a landmarks.csv or other landmark files.",
    ),
]
Images = Annotated[
    list[Path],
    Argument(metavar="IMAGE_OR_FOLDER...", help="Folders are searched with all under them."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .clm file, as train writes it.")]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of tables.")]

SchemeName = Annotated[
    str | None,
    Option(
        "--scheme",
        metavar="FILE|NAME",
        help="A scheme file, or a ready scheme such as cephalometry, in place of DATA's own.",
        rich_help_panel=DATA_PANEL,
    ),
]
Rater = Annotated[
    str | None,
    Option(
        "--rater",
        metavar="NAME",
        help="Take this person's landmarks, not the mean of all raters.",
        rich_help_panel=DATA_PANEL,
    ),
]


def parse_pixel_size(text: str) -> float | tuple[float, ...]:
    """Parse one size in mm, or a voxel's three sizes separated by commas."""
    with suppress(ValueError):
        sizes = tuple(map(float, text.split(",")))
        if len(sizes) in (1, 3):
            return sizes if sizes[1:] else sizes[0]
    raise BadParameter(f"expected a number such as 0.5, or three such as 0.5,0.5,2; got {text!r}")


PixelSize = Annotated[
    Any,
    Option(
        "--pixel-size",
        metavar="MM",
        parser=parse_pixel_size,
        help="The size of a pixel in millimetres, for images whose files give none. For volumes "
        "it may be WIDTH,HEIGHT,SLICE_SPACING.",
        rich_help_panel=DATA_PANEL,
    ),
]
First = Annotated[
    int | None,
    Option(
        "--first",
        metavar="N",
        min=1,
        help="Take only the first N images.",
        rich_help_panel=DATA_PANEL,
    ),
]
Start = Annotated[
    Path | None,
    Option(
        "--start",
        metavar="FILE",
        help="A landmark file to start from. Two points of an image are enough; an image that "
        "it does not name is searched whole.",
    ),
]

FileOptions = Annotated[Any, FILE_FORMAT]
"""Expands to one option per field of `FormatOptions`; the command receives an instance."""

StartOptions = Annotated[Any, START_FORMAT]
"""Like `FileOptions`, with only the options that describe a --start file."""

SettingChanges = Annotated[dict[str, Any], METHOD_SETTINGS]
"""Expands to one option per setting of the selected methods; the command receives those set."""


def list_input_files(data: Path, dataset: Dataset, *other_paths: Path | str | None) -> list[Path]:
    """List the files of DATA and `other_paths`, none of which an output may replace."""
    from napari_clm.api.data import list_input_paths

    return [*list_input_paths(data, dataset), *(Path(path) for path in other_paths if path)]
