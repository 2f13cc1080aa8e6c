"""Map points between an image's upright pixel grid and the grid that another tool used.

That grid differs if the tool ignored the EXIF or TIFF orientation, or opened a resized copy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_clm.core.formatting import format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.io.formats.context import FormatContext, replace_points
from napari_clm.io.formats.options import EXIF, Exif
from napari_clm.io.formats.records import Record
from napari_clm.io.images.pixels import DEFAULT_ORIENTATION, ORIENTATIONS, swap_if_transposed

Shape = tuple[int, int]

# Whole numbers that all lie within this fraction of the image's size may not be pixels.
CORNER_FRACTION = 0.25


@dataclass(frozen=True)
class PixelGrid:
    """The grid that a landmark file's coordinates refer to.

    Attributes
    ----------
    shape : (height, width), optional
        Of the image as the other tool showed it, at full size. None if the image was not found.
    orientation : int
        The EXIF code of the transform from this grid to the upright one.
    resized_shape : (height, width), optional
        Of the resized copy that was annotated, if there was one.
    """

    shape: Shape | None = None
    orientation: int = 1
    resized_shape: Shape | None = None

    def map_to_upright(self, record: Record) -> Record:
        """Return `record` with its points mapped from this grid to the upright image."""
        points = record.landmarks.points
        if self.shape is None:
            return record
        if self.resized_shape:  # Resizing scales about the corner, half a pixel from (0, 0).
            points = (points + 0.5) * np.divide(self.shape, self.resized_shape) - 0.5
        if ORIENTATIONS.get(self.orientation, DEFAULT_ORIENTATION)[0]:
            points = points[:, ::-1]
        return replace_points(record, self._flip_axes(points, self.shape))

    def map_from_upright(self, record: Record) -> Record:
        """Return `record` with its points mapped from the upright image to this grid."""
        if self.shape is None:
            return record
        points = self._flip_axes(record.landmarks.points, self.shape)
        is_transposed = ORIENTATIONS.get(self.orientation, DEFAULT_ORIENTATION)[0]
        return replace_points(record, points[:, ::-1] if is_transposed else points)

    def _flip_axes(self, points: FloatArray, shape: Shape) -> FloatArray:
        _, *steps = ORIENTATIONS.get(self.orientation, DEFAULT_ORIENTATION)
        last_pixel = np.subtract(swap_if_transposed(shape, self.orientation), 1)
        return np.where(np.less(steps, 0), last_pixel - points, points)


def get_stored_grid(context: FormatContext, record: Record, *, volumes: bool = False) -> PixelGrid:
    """Return the grid of the pixel array as it is stored in the file of `record`'s image.

    A NIfTI volume keeps its upright grid unless `volumes` is true, which is for a tool that is
    known to show its slices in stored order.
    """
    if (header := context.read_header(record)) is None:
        return PixelGrid()
    shape = header.shape[0], header.shape[1]
    if header.plane is not None and not volumes:
        return PixelGrid(shape)
    return PixelGrid(swap_if_transposed(shape, header.orientation), header.orientation)


def resolve_grid(
    context: FormatContext,
    record: Record,
    exif: Exif | None = None,
    stated_shape: Shape | None = None,
    *,
    volumes: bool = False,
) -> PixelGrid:
    """Determine the grid of a record that is being read.

    Parameters
    ----------
    exif
        How the format's tool treats the orientation tag, if that is known. The option `exif`
        overrides it.
    stated_shape : (height, width), optional
        The image size that the landmark file states. It overrides `exif` where only the other
        grid has its aspect ratio.
    volumes
        As for `get_stored_grid`.

    Raises
    ------
    MissingOptionError
        If the image has an orientation tag and nothing determines whether it was applied.
    FileError
        If `stated_shape` is neither the image's nor that of a resized copy.
    """
    stored = get_stored_grid(context, record, volumes=volumes)
    if stored.shape is None:
        return stored
    upright_shape = swap_if_transposed(stored.shape, stored.orientation)
    shapes: dict[Exif, Shape] = {"applied": upright_shape, "ignored": stored.shape}
    if stated_shape:
        shapes = {
            key: shape
            for key, shape in shapes.items()
            if _has_same_aspect_ratio(stated_shape, shape)
        }
        if not shapes or (
            stated_shape not in shapes.values() and _has_points_outside(record, stated_shape)
        ):
            raise context.make_option_error(
                f"states that {record.image} is {stated_shape[1]} × {stated_shape[0]} pixels, but "
                f"it is {upright_shape[1]} × {upright_shape[0]}, and resizing does not explain "
                "the points",
                "--images with the images that were annotated",
            )
    exif = next(iter(shapes)) if len(shapes) == 1 else context.options.exif or exif
    if exif is None and stored.orientation != 1:
        context.require_options(
            f"{record.image} has an EXIF or TIFF orientation, which some programs ignore", EXIF
        )
    shape = shapes[exif or "applied"]
    orientation = stored.orientation if exif == "ignored" else 1
    return PixelGrid(shape, orientation, None if stated_shape == shape else stated_shape)


def _has_same_aspect_ratio(first: Shape, second: Shape) -> bool:
    """Return whether the aspect ratios are equal, up to rounding the smaller shape."""
    small, large = sorted((first, second), key=max)
    return bool(np.abs(np.multiply(large, max(small) / max(large)) - small).max() <= 1)


def _has_points_outside(record: Record, shape: Shape) -> bool:
    """Return whether a point lies so far outside `shape` that the stated size must be wrong."""
    return bool((record.landmarks.points > np.multiply(shape, 1.25)).any())


def parse_stated_shape(height: Any, width: Any) -> Shape | None:
    """Return (height, width) from a file's fields; None if either is missing or not positive."""
    shape = int(float(height or 0)), int(float(width or 0))
    return shape if min(shape) > 0 else None


def describe_resizing(records: Sequence[Record], grids: Iterable[PixelGrid]) -> list[str]:
    """Return a note that names the images whose points were rescaled, if there are any."""
    pairs = zip(records, grids, strict=True)
    names = list(dict.fromkeys(record.image for record, grid in pairs if grid.resized_shape))
    note = f"Rescaled from the image size that the file states: {format_name_list(names)}."
    return [note] if names else []


def convert_to_rows(
    context: FormatContext, records: Sequence[Record], grids: Sequence[PixelGrid]
) -> list[Record]:
    """Convert one file's y-up pixel coordinates to rows of their grids.

    The origin is the bottom edge, unless the file has y = -row, as StereoMorph writes it.
    """
    y = np.concatenate([record.landmarks.points[:, 0] for record in records])
    if (y < -1).any() and not (y > 1).any():
        return [
            replace_points(record, record.landmarks.points * (-1, 1) + 0.0) for record in records
        ]
    pairs = zip(records, grids, strict=True)
    return [context.flip_y_axis(record, grid.orientation) for record, grid in pairs]


def has_whole_coordinates(records: Iterable[Record]) -> bool:
    """Return whether every coordinate that is not missing is an integer."""
    return not any((record.landmarks.points % 1 > 0).any() for record in records)


def is_in_corner(records: Sequence[Record], grids: Sequence[PixelGrid]) -> bool:
    """Return whether, read as pixels, all points lie near the origin of their images."""
    beyond_corner = [
        (np.abs(record.landmarks.points) > np.multiply(grid.shape, CORNER_FRACTION)).any()
        for record, grid in zip(records, grids, strict=True)
        if grid.shape
    ]
    return bool(beyond_corner) and not any(beyond_corner)
