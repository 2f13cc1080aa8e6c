"""Options for the conventions that a landmark file does not state."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FrozenModel
from napari_clm.core.image import MAX_MAGNIFICATION

Exif = Literal["applied", "ignored"]

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "um": 1e-3, "inch": 25.4}
DATA_ONLY_OPTIONS = ("override_pixel_size", "subjects", "magnification")
"""The fields of `FormatOptions` that apply to DATA, but not to a file of initial points."""


def parse_magnification(text: str) -> float:
    """Parse a magnification factor with either decimal mark, or raise `ValueError`."""
    with suppress(ValueError):
        if 1 <= (factor := float(text.replace(",", "."))) <= MAX_MAGNIFICATION:
            return factor
    raise ValueError(
        f"expected a factor from 1 to {MAX_MAGNIFICATION:g}, such as 1.1 for 10%, got {text!r}"
    )


class FormatOptions(FrozenModel):
    """Options for reading and writing landmarks. An error message names any that is required."""

    format: str | None = Field(
        default=None,
        description="The format, where name and content do not tell: csv, wide-csv, tps, pts, "
        "ljson, asf, dlib, coco, deeplabcut, slicer, fcsv, imagej-roi, imagej-zip, "
        "imagej-results, napari, labelme, yolo, label-studio, cvat, via, sleap, slicer-table, "
        "stereomorph, isbi or masks.",
    )
    images: Path | None = Field(
        default=None, description="The image or folder of images, if not beside the landmarks."
    )
    origin: int | None = Field(
        default=None,
        ge=0,
        le=1,
        description="The first pixel's number in .pts files: 1 for iBUG and menpo, 0 for Cootes.",
    )
    y_axis: Literal["down", "up"] | None = Field(
        default=None,
        description="Whether a table's y runs down from the top or up from the bottom.",
    )
    units: Literal["px", "mm", "cm", "um", "inch"] | None = Field(
        default=None, description="The unit of the coordinates: pixels, or a unit of length."
    )
    exif: Exif | None = Field(
        default=None,
        description="Whether the program that placed the points applied or ignored the images' "
        "EXIF or TIFF orientation.",
    )
    scale_unit: Literal["mm", "cm", "um"] | None = Field(
        default=None, description="The unit of a TPS file's SCALE, which is not used without one."
    )
    image_size: str | None = Field(
        default=None, description="WIDTHxHEIGHT in pixels, for images that are not at hand."
    )
    instance: int | None = Field(
        default=None, ge=1, description="Which object to take where an image has several, from 1."
    )
    polygons: Literal["vertices", "regions"] | None = Field(
        default=None,
        description="Whether an ImageJ polygon's vertices are landmarks, or only bound a region. "
        "Default: regions if they are drawn freehand or differ in their number of vertices.",
    )
    ndim: int | None = Field(
        default=None,
        ge=2,
        le=3,
        description="3 if the points are in volumes, or 2 if they are on single slices, where "
        "neither the file nor the scheme says.",
    )
    axes: Literal["ras", "lps", "voxel"] | None = Field(
        default=None,
        description="What x, y and z are in a 3-D TPS file or wide table that is read: RAS or LPS "
        "world coordinates, or a voxel's column, row and slice from 0.",
    )
    sheet: str | None = Field(
        default=None, description="The name of the worksheet, if a workbook has several tables."
    )
    override_pixel_size: bool = Field(
        default=False, description="Use --pixel-size even for images that have a size of their own."
    )
    subjects: str | Path | None = Field(
        default=None,
        description="Where subjects, time points and groups come from: a table (CSV or xlsx) with "
        "the columns image, subject, time_point and group; dicom; or a template of the image "
        "names, such as '{group}/{subject}_{time_point}'.",
    )
    magnification: float | None = Field(
        default=None,
        description="The radiographs' magnification factor, such as 1.1, in place of the DICOM "
        "one. Rulers and calibrated DICOM pixel spacings are not corrected again.",
    )

    @field_validator("magnification", mode="before")
    @classmethod
    def _parse_magnification(cls, factor: object) -> float | None:
        return None if factor is None else parse_magnification(str(factor))

    @field_validator("image_size")
    @classmethod
    def _normalize_image_size(cls, size: str | None) -> str | None:
        if size is None:
            return None
        if match := re.fullmatch(r"\s*([1-9]\d{0,8})\s*[xX×]\s*([1-9]\d{0,8})\s*", size):
            return "x".join(match.groups())
        raise ValueError("write it as WIDTHxHEIGHT, such as 640x480")

    @property
    def shape(self) -> tuple[int, int] | None:
        """`image_size` as (height, width)."""
        if self.image_size is None:
            return None
        width, height = map(int, self.image_size.split("x"))
        return height, width


Choices = dict[str, dict[int | str, str]]
"""For some fields of `FormatOptions`: the values to choose from, each with its meaning."""

ORIGIN: Choices = {"origin": {0: "from 0, as Cootes' tools", 1: "from 1, as iBUG and menpo"}}
Y_AXIS: Choices = {"y_axis": {"down": "down from the top", "up": "up from the bottom"}}
SCALE_UNIT: Choices = {"scale_unit": {"mm": "millimetres", "cm": "centimetres", "um": "microns"}}
UNITS: Choices = {"units": {"px": "pixels", "mm": "millimetres"}}
LENGTH_UNITS: Choices = {"units": UNITS["units"] | SCALE_UNIT["scale_unit"] | {"inch": "inches"}}
AXES: Choices = {
    "axes": {
        "ras": "RAS, as NIfTI",
        "lps": "LPS, as DICOM and Slicer's files",
        "voxel": "column, row and slice",
    }
}
NDIM: Choices = {"ndim": {3: "in 3-D volumes", 2: "on single slices"}}
EXIF: Choices = {
    "exif": {"applied": "it was shown upright", "ignored": "it was shown as it is stored"}
}


class OptionError(FileError):
    """A file that can be read only with another command-line option.

    The message ends with `advice`, which names the option. A window shows only `reason`.
    """

    def __init__(self, path: Path | str, reason: str, advice: str) -> None:
        super().__init__(path, f"{reason}; give {advice}")
        self.args = (path, reason, advice)
        self.reason = reason


class MissingOptionError(OptionError):
    """An `OptionError` whose options each take one of a few values, listed in `choices`."""

    def __init__(self, path: Path | str, reason: str, choices: Choices) -> None:
        advice = ", and ".join(
            _format_option_values(option, values) for option, values in choices.items()
        )
        super().__init__(path, reason, advice)
        self.args = (path, reason, choices)
        self.choices = choices


class OptionNote(str):
    """A note on data that was skipped because the optional `choices` were not given.

    The text names the command-line options. A window shows `reason` and offers `choices`.
    """

    __slots__ = ("choices", "reason")
    reason: str
    choices: Choices

    def __new__(cls, reason: str, choices: Choices) -> OptionNote:
        flags = ", ".join(f"--{option.replace('_', '-')}" for option in choices)
        note = super().__new__(cls, f"{reason} ({flags}).")
        note.reason, note.choices = reason, choices
        return note


def _format_option_values(option: str, values: dict[int | str, str]) -> str:
    flag = f"--{option.replace('_', '-')}"
    if option == "instance":
        return f"{flag} with a number from 1 to {len(values)}"
    if option == "sheet":
        return f"{flag} with one of {', '.join(map(repr, values))}"
    return " or ".join(f"{flag} {value} ({meaning})" for value, meaning in values.items())
