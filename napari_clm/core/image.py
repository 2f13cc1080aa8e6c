"""Images and their spatial calibration."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_clm.core.arguments import as_float_array, validate_type
from napari_clm.core.display_window import DisplayWindow
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.voxel_grid import VoxelGrid


class CalibrationSource(StrEnum):
    """Where a pixel size came from. The values are stored in projects; users see `label`."""

    NONE = "none"
    PATIENT = "patient"
    DETECTOR = "detector"
    ULTRASOUND = "ultrasound"
    FILE = "file"
    RULER = "ruler"
    GIVEN = "given"

    @property
    def label(self) -> str:
        """The text that is shown beside lengths, and in the `calibration` column of tables."""
        return _CALIBRATION_LABELS[self]


_CALIBRATION_LABELS = {
    CalibrationSource.NONE: "uncalibrated",
    CalibrationSource.PATIENT: "pixel spacing",
    CalibrationSource.DETECTOR: "detector spacing (magnified)",
    CalibrationSource.ULTRASOUND: "ultrasound region",
    CalibrationSource.FILE: "file header",
    CalibrationSource.RULER: "ruler",
    CalibrationSource.GIVEN: "given pixel size",
}


MAX_MAGNIFICATION = 4.0  # Beyond any clinical projection; a larger value is in another unit.


class Magnification(NamedTuple):
    """A radiograph's source-to-detector distance over its source-to-patient distance."""

    factor: float
    source: Literal["DICOM", "typed"]


@dataclass(frozen=True)
class CalibrationRegion:
    """A rectangle of an ultrasound image that has its own scale (DICOM PS3.3 C.8.5.5).

    Attributes
    ----------
    minimum, maximum : (row, column)
        The first and last pixel, inclusive.
    spacing : (height, width) or None
        In mm. The width is 0 in M-mode, whose horizontal axis is time. None where neither axis
        is a length, as in a Doppler spectrum.
    """

    minimum: tuple[int, int]
    maximum: tuple[int, int]
    spacing: tuple[float, float] | None

    def contains_points(self, points: FloatArray) -> NDArray[np.bool_]:
        """Return an (n,) mask of the (n, 2) points that lie on the region's pixels."""
        inside = (points + 0.5 >= self.minimum) & (points - 0.5 <= self.maximum)
        return np.asarray(inside.all(axis=1))


@dataclass(frozen=True)
class Calibration:
    """The (height, width) of a pixel: in mm, or only relative if `source` is `NONE`.

    If there are `regions`, `spacing` is that of the main region and gives the image's aspect
    ratio. Compute lengths with the result of `resolve_for_points`.

    A volume's points are world coordinates, so its `spacing` is the size of a world unit along
    (x, y, z): 1, unless a voxel size was given for a file that has none.

    `spacing` has been divided by `magnification`, if there is one. `is_patient_scale` means that
    the file states a size in the patient, which must not be corrected again.
    """

    spacing: tuple[float, ...] = (1.0, 1.0)
    source: CalibrationSource = CalibrationSource.NONE
    regions: tuple[CalibrationRegion, ...] = field(default=(), repr=False)
    magnification: Magnification | None = field(default=None, repr=False)
    is_patient_scale: bool = field(default=False, repr=False, compare=False)

    @property
    def label(self) -> str:
        """The source and any correction, as the `calibration` column of tables gives them."""
        if self.magnification is None:
            return self.source.label
        factor, source = self.magnification
        name = self.source.label.removesuffix(" (magnified)")
        return f"{name}, corrected for magnification {factor:g} ({source})"

    @property
    def can_be_magnified(self) -> bool:
        """Whether the pixel size may be that on the detector, so that a correction applies."""
        sources = (CalibrationSource.NONE, CalibrationSource.RULER, CalibrationSource.ULTRASOUND)
        return len(self.spacing) == 2 and not self.is_patient_scale and self.source not in sources

    def with_magnification(self, magnification: Magnification | None) -> Calibration:
        """Replace the correction with `magnification`. No effect unless `can_be_magnified`."""
        if not self.can_be_magnified:
            return self
        old, new = (value.factor if value else 1 for value in (self.magnification, magnification))
        spacing = tuple(size * old / new for size in self.spacing)
        return replace(self, spacing=spacing, magnification=magnification)

    def resolve_for_points(self, points: FloatArray, allow_depth_only: bool = False) -> Calibration:
        """Return the calibration that applies to all of `points`.

        Parameters
        ----------
        points : (..., 2) array
            (row, column) in pixels. NaN points are ignored; with no points, all regions that
            have a spacing must agree.
        allow_depth_only : bool
            Accept an M-mode region, where a distance is the difference in depth. The result then
            has a pixel width of 0, and no `relative_spacing`.

        Returns
        -------
        Calibration
            `self` if it has no regions. Uncalibrated if a point lies in no region, or the points
            lie in regions of different scales.
        """
        if not self.regions:
            return self
        points = np.reshape(points, (-1, 2))
        points = points[np.isfinite(points).all(axis=1)]
        inside = np.array([region.contains_points(points) for region in self.regions])
        spacings = {
            region.spacing
            for region, mask in zip(self.regions, inside, strict=True)
            if (mask.any() if len(points) else region.spacing)
        }
        spacing = spacings.pop() if len(spacings) == 1 and inside.any(axis=0).all() else None
        if spacing and (allow_depth_only or all(spacing)):
            return Calibration(spacing, self.source)
        height, width = self.relative_spacing.tolist()
        return Calibration((height, width))

    @property
    def unit(self) -> str:
        """The unit of lengths: "mm", or "px" for an uncalibrated image."""
        return "px" if self.source is CalibrationSource.NONE else "mm"

    @property
    def unit_spacing(self) -> FloatArray:
        """The (ndim,) factors that convert an offset between points to `unit`."""
        return np.array(self.spacing) if self.unit == "mm" else self.relative_spacing

    @property
    def relative_spacing(self) -> FloatArray:
        """The (ndim,) factors that make coordinates isotropic; the smallest factor is 1."""
        return np.divide(self.spacing, min(self.spacing))


VOLUME_CALIBRATION = Calibration((1.0, 1.0, 1.0), CalibrationSource.FILE)
"""The calibration of a volume whose world coordinates are in mm."""

UNCALIBRATED_VOLUME = Calibration((1.0, 1.0, 1.0))
"""The calibration of a volume whose world coordinates are in voxels."""


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """A 2-D image in display orientation, or a volume.

    Attributes
    ----------
    pixels : (height, width) or (i, j, k) array
        Intensities at full bit depth, of any real dtype; larger values are brighter.
    calibration : Calibration
        The pixel size; by default uncalibrated, with square pixels.
    mirrored : bool
        The object is mirrored relative to the training images, as a left hand among right ones.
    colour : (height, width, 3) array, optional
        For display only.
    affine : (4, 4) array, optional
        Of a volume: maps array indices to world coordinates; see `VoxelGrid`. They are in mm
        unless `calibration` is given.
    window : DisplayWindow, optional
        The file's display window; for display only.
    """

    pixels: NDArray[Any]
    calibration: Calibration = Calibration()
    mirrored: bool = False
    colour: NDArray[Any] | None = None
    affine: FloatArray | None = None
    window: DisplayWindow | None = None

    def __post_init__(self) -> None:
        validate_type("Image: pixels", self.pixels, NDArray[Any])
        validate_type("Image: calibration", self.calibration, Calibration)
        if not isinstance(self.pixels, np.ndarray):
            is_array = hasattr(self.pixels, "__array__")
            pixels = np.asarray(self.pixels) if is_array else as_float_array("pixels", self.pixels)
            object.__setattr__(self, "pixels", pixels)
        if self.ndim == 3 and self.calibration == Calibration():
            default = UNCALIBRATED_VOLUME if self.affine is None else VOLUME_CALIBRATION
            object.__setattr__(self, "calibration", default)

    def __repr__(self) -> str:
        details = [f"{' × '.join(map(str, self.pixels.shape))} {self.pixels.dtype}"]
        if self.calibration.unit == "mm":
            sizes = self.calibration.unit_spacing
            if self.ndim == 3:
                sizes = np.linalg.norm(sizes * self.grid.affine[:3, :3].T, axis=1)
            details.append(f"{' × '.join(f'{size:.3g}' for size in sizes)} mm")
        return f"<Image: {', '.join(details)}{', mirrored' if self.mirrored else ''}>"

    @property
    def ndim(self) -> int:
        """2 for an image, 3 for a volume."""
        return self.pixels.ndim

    @property
    def grid(self) -> VoxelGrid:
        """A volume's geometry. Without an `affine`, world coordinates are array indices."""
        return VoxelGrid(self.pixels.shape, np.eye(4) if self.affine is None else self.affine)
