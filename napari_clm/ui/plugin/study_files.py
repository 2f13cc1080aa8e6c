"""Store an Image layer and its labels as a directory that opens as a study."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import ImageSource
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.context import replace_points
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.reading import LANDMARKS_FILE
from napari_clm.io.formats.writing import write_landmarks
from napari_clm.io.images import ImageFile
from napari_clm.io.images.reader import Pixels
from napari_clm.io.images.registry import strip_image_suffix
from napari_clm.io.scheme_file import write_scheme
from napari_clm.io.validation import wrap_file_errors
from napari_clm.ui.plugin.geometry import STACK_TO_RAS, transform_points
from napari_clm.ui.plugin.layer_images import LayerImages
from napari_clm.ui.plugin.layer_labels import LayerLabels, read_annotations

READING_FRACTION = 0.2


def write_study(
    directory: Path,
    images: LayerImages,
    labels: LayerLabels | None,
    progress: Progress = ignore_progress,
) -> tuple[str, ...]:
    """Fill the new or empty `directory` with a file for each frame, the scheme and the labels.

    Nothing is written on failure. Returns notes on the labels.
    """
    with wrap_file_errors(directory, "cannot be written"):
        if directory.exists() and any(directory.iterdir()):
            raise FileError(directory, "is not empty; name a new folder for the study")
        annotations = labels and read_annotations(
            [(images, labels)], scale_progress(progress, 0, READING_FRACTION)
        )
        to_stored = _compute_stored_matrix(images)
        with TemporaryDirectory(prefix=".partial-", dir=directory.parent) as temporary_directory:
            staging = Path(temporary_directory, "study")
            staging.mkdir()
            stem = re.sub(r"[^\w-]+", "_", strip_image_suffix(images.name)).strip("_") or "image"
            names = {}
            for index, key in enumerate(images.list_keys()):
                scale_progress(progress, READING_FRACTION, 1)(index / len(images), "Storing images")
                path = staging / (f"{stem}_{index:04}" if len(images) > 1 else stem)
                names[key] = _store_frame(images.get_source(index), path, to_stored).name
            if annotations:
                records = tuple(
                    replace(
                        replace_points(
                            record, transform_points(to_stored, record.landmarks.points)
                        ),
                        image=names[record.image, record.frame],
                        frame=None,
                        file=None,
                    )
                    for record in annotations.records
                )
                write_scheme(annotations.scheme, staging / "scheme.toml")
                write_landmarks(
                    replace(annotations, records=records),
                    staging / LANDMARKS_FILE,
                    FormatOptions(),
                    ImageResolver(staging),
                )
            if directory.exists():
                directory.rmdir()
            staging.rename(directory)
    return annotations.notes if annotations else ()


def _compute_stored_matrix(images: LayerImages) -> FloatArray:
    """Return the map from points on the frames to points on their stored files.

    The world of an uncalibrated volume's file is in voxels, so it cannot keep the layer's scale.
    """
    if images.ndim == 2 or images.get_source(0).read_calibration().unit == "mm":
        return np.eye(images.ndim + 1)
    linear = images.to_world[:3, :3]
    if not np.allclose(linear / abs(linear[0, 0] or 1), np.eye(3)):
        raise ClmError(
            f"The voxels of “{images.name}” are not upright cubes, which a study can store only "
            "with their size. Set “Scale is in” to their unit."
        )
    return np.asarray(STACK_TO_RAS @ np.linalg.inv(images.to_image))


def _store_frame(source: ImageSource, stem: Path, to_stored: FloatArray) -> Path:
    """Write one frame to `stem` plus a suffix, and return that path."""
    is_whole_file = isinstance(source, ImageFile) and source.ndim == 2 and source.frame is None
    if is_whole_file and source.path and source.calibration is None:
        # A copy keeps the calibration's source, and ultrasound regions.
        suffix = source.path.name.removeprefix(strip_image_suffix(source.path.name))
        if suffix.lower() not in (".mhd", ".nhdr"):  # Their data is in a second file.
            return Path(shutil.copyfile(source.path, f"{stem}{suffix}"))
    image = source.load(color=True) if isinstance(source, ImageFile) else source.load()
    if image.ndim == 2:
        return _write_tiff(image, Path(f"{stem}.tif"))
    return _write_nifti(image, Path(f"{stem}.nii.gz"), to_stored @ image.grid.affine)


def _write_tiff(image: Image, path: Path) -> Path:
    import tifffile

    pixels = _convert_dtype(image.pixels if image.colour is None else image.colour)
    photometric = "minisblack" if image.colour is None else "rgb"
    height, width = image.calibration.unit_spacing.tolist()
    if image.calibration.unit == "mm":
        metadata = {
            "PhysicalSizeX": width,
            "PhysicalSizeXUnit": "mm",
            "PhysicalSizeY": height,
            "PhysicalSizeYUnit": "mm",
        }
        tifffile.imwrite(path, pixels, photometric=photometric, ome=True, metadata=metadata)
    else:
        tifffile.imwrite(path, pixels, photometric=photometric, resolution=(1 / width, 1 / height))
    return path


def _write_nifti(image: Image, path: Path, affine: FloatArray) -> Path:
    import nibabel

    affine = affine[:, [2, 1, 0, 3]].round(9)  # NIfTI's first axis is the array's last.
    volume = nibabel.Nifti1Image(_convert_dtype(image.pixels).T, affine)
    volume.set_sform(affine, "scanner")
    if image.calibration.unit == "mm":
        volume.header.set_xyzt_units("mm")
    nibabel.save(volume, path)
    return path


def _convert_dtype(pixels: Pixels) -> Pixels:
    """Convert 64-bit integers, which OME-TIFF and NIfTI readers lack, to floats."""
    return pixels.astype(float) if pixels.dtype.kind in "iu" and pixels.itemsize == 8 else pixels
