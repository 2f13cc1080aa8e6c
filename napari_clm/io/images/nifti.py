"""Read NIfTI files. A 2-D frame is a slice along the third stored axis, in radiological view."""

import logging
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener
from numpy.lib.recfunctions import structured_to_unstructured

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import UNCALIBRATED_VOLUME, VOLUME_CALIBRATION, CalibrationSource
from napari_clm.io.images.pixels import ORIENTATIONS, rescale_intensity
from napari_clm.io.images.reader import (
    RAS_TO_LPS,
    ImageHeader,
    ImageReader,
    Pixels,
    make_calibration,
    make_volume_affine,
)

DISPLAY_SIGNS = np.array([1, 1, -1])  # Rightwards and downwards run to the left, back and feet.
XFORM_UNKNOWN, XFORM_SCANNER = 0, 1  # qform_code and sform_code in nifti1.h.
ORTHOGONALITY_TOLERANCE = 1e-4
# By convention, a file that states no unit is in millimeters.
MM_PER_UNIT = {"meter": 1e3, "mm": 1.0, "micron": 1e-3, "unknown": 1.0}

# A damaged file raises `FileError`; suppress nibabel's duplicate log message.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


class NiftiReader(ImageReader):
    """Reader for NIfTI-1 and NIfTI-2 files. Frames enumerate all axes after the second."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Kept open, so that the next slice of a gzipped volume is not unpacked from the start.
        volume: Any = nibabel.load(path, mmap=False, keep_file_open=path.suffix == ".gz")
        self._volume = volume
        self._stack_shape = self._volume.shape[2:]
        self.frame_count = math.prod(self._stack_shape)
        header = volume.header
        unit_mm = MM_PER_UNIT[header.get_xyzt_units()[0]]
        self._voxel_to_lps = _compute_itk_affine(header)[:3].T * RAS_TO_LPS * unit_mm
        # Stored landmarks are in the coordinates of this display orientation.
        directions = volume.affine[:3, :2].T * RAS_TO_LPS
        nearest_axes = np.abs(directions).argmax(axis=1)
        self._axis_order = [1, 0] if nearest_axes[0] <= nearest_axes[1] else [0, 1]
        is_forward = directions[[0, 1], nearest_axes] * DISPLAY_SIGNS[nearest_axes] >= 0
        self._axis_steps = np.where(is_forward, 1, -1)
        with ImageOpener(str(path)) as file:  # Unchecked: nibabel replaces a pixdim of 0 with 1.
            spacing = _read_spacing(type(header).from_fileobj(file, check=False))
        is_measured = header.get_xyzt_units()[0] != "unknown" or (spacing != 1).any()
        source = CalibrationSource.FILE if is_measured else CalibrationSource.NONE
        height, width = spacing[self._axis_order] * unit_mm
        self._calibration = make_calibration(height, width, source)

    def read_header(self, frame: int) -> ImageHeader:
        size = np.array(self._volume.shape[:2])
        slice_index = frame % self._stack_shape[0] if self._stack_shape else 0
        origin = (*np.where(self._axis_steps > 0, 0, size - 1), slice_index, 1) @ self._voxel_to_lps
        row_vector, column_vector = (self._voxel_to_lps[:2] * self._axis_steps[:, None])[
            self._axis_order
        ]
        height, width = size[self._axis_order].tolist()
        plane = np.array([row_vector, column_vector, origin])
        # As an image, the stored array has its first axis across and its second axis down.
        transform = (self._axis_order[0] == 0, *self._axis_steps[self._axis_order].tolist())
        code = next((code for code, candidate in ORIENTATIONS.items() if candidate == transform), 1)
        return ImageHeader(
            (height, width), self.frame_count, self._calibration, plane, orientation=code
        )

    def read_pixels(self, frame: int) -> Pixels:
        index = np.unravel_index(frame, self._stack_shape, order="F") if self._stack_shape else ()
        pixels = np.asarray(self._volume.dataobj[:, :, *map(int, index)])
        if pixels.dtype.names:
            pixels = structured_to_unstructured(pixels)
        return pixels[:: self._axis_steps[0], :: self._axis_steps[1]].swapaxes(
            0, self._axis_order[0]
        )

    def count_volumes(self) -> int:
        slice_count, *other_sizes = self._stack_shape or (1,)
        return math.prod(other_sizes) if slice_count > 1 else 0

    def read_volume_header(self, frame: int) -> ImageHeader:
        header = self._volume.header
        unit = header.get_xyzt_units()[0]
        # Only an sform can describe the shear of a tilted gantry.
        is_scanner_sform = header["sform_code"] == XFORM_SCANNER
        affine = header.get_sform() if is_scanner_sform else _compute_itk_affine(header)
        is_measured = unit != "unknown" or not np.array_equal(np.abs(affine), np.eye(4))
        lps = affine[:3].T * RAS_TO_LPS * MM_PER_UNIT[unit]
        return ImageHeader(
            self._volume.shape[2::-1],
            self.count_volumes(),
            VOLUME_CALIBRATION if is_measured else UNCALIBRATED_VOLUME,
            affine=make_volume_affine(lps[:3], lps[3]),
        )

    def read_volume(self, frame: int) -> Pixels:
        stored, shape = self._volume.dataobj, self._volume.shape[:3]
        offset = stored.offset + frame * math.prod(shape) * stored.dtype.itemsize
        # Unscaled, since nibabel's scaling gives float64.
        proxy = ArrayProxy(str(self.path), (shape, stored.dtype, offset), mmap=False)
        voxels = proxy.get_unscaled().T
        if voxels.dtype.names:
            return np.asarray(structured_to_unstructured(voxels))
        return rescale_intensity(voxels, stored.slope, stored.inter)


def _read_spacing(header: Any) -> FloatArray:
    """Return the voxel size along the first two axes, in the header's unit.

    It is pixdim (methods 1 and 2 of nifti1.h), unless the only transform is an sform in scanner
    coordinates. Any other sform maps to a template or another scan, and includes their scale.
    """
    if (header["qform_code"], header["sform_code"]) == (XFORM_UNKNOWN, XFORM_SCANNER):
        return np.asarray(np.linalg.norm(header.get_sform()[:3, :2], axis=0))
    return np.abs(np.asarray(header["pixdim"][1:3], dtype=float))


def _compute_itk_affine(header: Any) -> FloatArray:
    """Return the (4, 4) voxel-to-RAS transform of ITK, whose spacing is always pixdim."""
    qform_code, sform_code = header["qform_code"], header["sform_code"]
    pixdim = header["pixdim"][1:4]
    if qform_code == sform_code == XFORM_UNKNOWN:  # Method 1, which ITK takes as LPS.
        return np.diag([*(pixdim * RAS_TO_LPS), 1])
    sform: FloatArray = header.get_sform()
    lengths = np.linalg.norm(sform[:3, :3], axis=0)
    directions = sform[:3, :3] / np.where(lengths > 0, lengths, 1)
    is_rigid = np.allclose(directions.T @ directions, np.eye(3), atol=ORTHOGONALITY_TOLERANCE)
    if qform_code != XFORM_UNKNOWN and not (sform_code == XFORM_SCANNER and is_rigid):
        return np.asarray(header.get_qform())
    sform[:3, :3] = directions * pixdim
    return sform
