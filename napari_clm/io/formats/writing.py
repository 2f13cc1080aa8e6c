"""Write landmarks in any writable format, and report what the format cannot store."""

import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.image import CalibrationSource
from napari_clm.core.landmarks import LandmarkState, Origin
from napari_clm.core.visit import NO_VISIT
from napari_clm.io.atomic import Paths, write_bytes, write_directory
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.matching import select_instance
from napari_clm.io.formats.options import FormatOptions
from napari_clm.io.formats.records import Annotations, Record
from napari_clm.io.formats.registry import FORMATS, Format, FormatCapability, get_format
from napari_clm.io.images.registry import strip_image_suffix
from napari_clm.io.validation import require_utf8_name

WRITABLE_FORMATS = {
    name: format for name, format in FORMATS.items() if format.capabilities is not None
}

FEATURE_DESCRIPTIONS = {
    FormatCapability.NAMES: "the landmarks' names (their order is kept)",
    FormatCapability.GAPS: "missing points",
    FormatCapability.FRACTIONS: "fractions of a pixel",
    FormatCapability.ESTIMATED: "which points were estimated",
    FormatCapability.ABSENT: "which missing points are absent",
    FormatCapability.PREDICTED: "that a model placed the points and nobody has checked them",
    FormatCapability.OUTLINES: "outlines",
    FormatCapability.SCALE: "pixel sizes set by ruler or by hand",
    FormatCapability.FRAMES: "frames (each is named as an image of its own)",
    FormatCapability.NOTES: "the notes on images",
    FormatCapability.VISITS: "subjects, time points and groups",
}


def list_writable_formats(ndim: int) -> list[Format]:
    """List the formats that can be written with points of `ndim` coordinates."""
    return [format for format in FORMATS.values() if format.can_write(ndim)]


def select_output_format(target: Path, name: str | None = None) -> Format:
    """Return the writable format called `name`, or else the first with the suffix of `target`."""
    if name is not None:
        if (format := get_format(name)).capabilities is None:
            raise ClmError(f"{format.title} can be read but not written.")
        return format
    for format in WRITABLE_FORMATS.values():
        if format.suffixes[0] != ".txt" and target.name.lower().endswith(format.suffixes[0]):
            return format
    raise FileError(
        target, f"its name tells no format; give --format {', '.join(WRITABLE_FORMATS)}"
    )


def list_unsupported_features(annotations: Annotations, format: Format) -> list[str]:
    """Describe each feature of `annotations` that `format` cannot store."""
    scheme, records = annotations.scheme, annotations.records
    states = np.array([record.landmarks.states for record in records])
    points = np.array([record.landmarks.points for record in records])
    present = {
        FormatCapability.NAMES: annotations.has_names,
        FormatCapability.GAPS: np.isnan(points).any(),
        FormatCapability.FRACTIONS: (points % 1 > 0).any(),
        FormatCapability.ESTIMATED: (states == LandmarkState.ESTIMATED).any(),
        FormatCapability.ABSENT: (states == LandmarkState.ABSENT).any(),
        FormatCapability.PREDICTED: any(record.landmarks.is_predicted.any() for record in records),
        FormatCapability.OUTLINES: scheme.outlines,
        FormatCapability.SCALE: any(map(_has_manual_calibration, records)),
        FormatCapability.FRAMES: any(record.frame is not None for record in records),
        FormatCapability.NOTES: any(record.note for record in records),
        FormatCapability.VISITS: any(record.visit != NO_VISIT for record in records),
    }
    supported = format.capabilities or FormatCapability.NOTHING
    if scheme.ndim == 3:  # No format stores a voxel size.
        supported &= ~FormatCapability.SCALE
    unsupported = [
        FEATURE_DESCRIPTIONS[feature]
        for feature in present
        if present[feature] and feature not in supported
    ]
    has_accepted = any((record.landmarks.origins == Origin.ACCEPTED).any() for record in records)
    if has_accepted and FormatCapability.ACCEPTED not in supported:
        unsupported.append("which points a model placed, so they would later count as a person's")
    if FormatCapability.REVIEW_REASONS not in supported:
        stores_predicted = FormatCapability.PREDICTED in supported
        if flagged := [
            record.image
            for record in records
            if record.needs_review
            and not (stores_predicted and record.landmarks.is_predicted.any())
        ]:
            unsupported.append(f"the review flag of {format_name_list(flagged)}")
        elif any(record.review_reasons for record in records):
            unsupported.append("the reasons for review flags")
    if any(record.is_mirrored for record in records):
        unsupported.append("which images are mirrored")
    has_magnification = any(record.file and record.file.magnification for record in records)
    if has_magnification and FormatCapability.SCALE not in supported:
        unsupported.append("the typed magnification factor")
    if hasattr(format.module, "list_unsupported_features"):
        unsupported += format.module.list_unsupported_features(annotations)
    if scheme.measurements:
        unsupported.append("the scheme's measurements")
    return unsupported


def _has_manual_calibration(record: Record) -> bool:
    file = record.file
    calibration = record.calibration or (file.calibration if file else None)
    is_calibrated = calibration is not None and calibration.source is not CalibrationSource.NONE
    return is_calibrated or bool(file and file.pixel_size)


def write_landmarks(
    annotations: Annotations,
    target: Path,
    options: FormatOptions,
    resolver: ImageResolver,
    inputs: Paths = (),
) -> list[str]:
    """Write `annotations` in the format that `options` or the suffix of `target` selects.

    Parameters
    ----------
    target : Path
        A file, or a directory for a format with one file per image.
    resolver : ImageResolver
        Finds the images, for formats that need their size or geometry.
    inputs : iterable of Path
        Files that must not be replaced.

    Returns
    -------
    list of str
        The result of `list_unsupported_features`.
    """
    format = select_output_format(target, options.format)
    if not format.can_write(ndim := annotations.scheme.ndim):
        names = ", ".join(other.name for other in list_writable_formats(ndim))
        raise FileError(target, f"{format.title} cannot hold 3-D points; choose from {names}")
    if target.suffix.lower() == ".xlsx":
        raise FileError(target, "landmarks are not written as a workbook; name a .csv file")
    supported = format.capabilities or FormatCapability.NOTHING
    if FormatCapability.INSTANCES not in supported or options.instance:
        annotations = select_instance(annotations, options.instance)
    unsupported = list_unsupported_features(annotations, format)
    if FEATURE_DESCRIPTIONS[FormatCapability.GAPS] in unsupported:
        raise FileError(target, f"{format.title} has no place for missing points; choose another")
    if FormatCapability.FRAMES not in supported:
        annotations = replace(
            annotations, records=tuple(map(_append_frame_to_name, annotations.records))
        )
    context = FormatContext(target, options.replace(format=format.name), resolver)
    by_image: dict[str, list[Record]] = {}
    for record in annotations.records:
        require_utf8_name(record.image)
        by_image.setdefault(record.image, []).append(record)
    is_single_file = format.matches_suffix(target) and not target.is_dir()
    if not format.per_image or (is_single_file and len(by_image) == 1):
        write_bytes(target, format.module.serialize_annotations(annotations, context), inputs)
    elif is_single_file:
        raise FileError(
            target,
            f"{format.title} has a file for each image, and there are {len(by_image)}; "
            f"name a folder, with --format {format.name}",
        )
    else:
        by_path = {
            path: tuple(by_image[image])
            for image, path in make_file_names(list(by_image), format.suffixes[0], target).items()
            if any(record.landmarks.has_position.any() for record in by_image[image])
        }
        files = {
            path: format.module.serialize_annotations(
                replace(annotations, records=records), replace(context, path=target / path)
            )
            for path, records in by_path.items()
        }
        if format.is_dataset:
            first_records = {path: records[0] for path, records in by_path.items()}
            files = format.module.serialize_dataset(files, first_records, annotations)
        write_directory(target, files)
    return unsupported


def _append_frame_to_name(record: Record) -> Record:
    if record.frame is None:
        return record
    return replace(record, image=f"{record.image}_frame{record.frame:04}", frame=None)


def make_file_names(images: list[str], suffix: str, target: Path) -> dict[str, Path]:
    """Map image names to output paths, keeping the image suffixes only to avoid a collision."""
    for stems in (map(strip_image_suffix, images), images):
        paths = [_sanitize_relative_path(stem + suffix) for stem in stems]
        if len({str(path).casefold() for path in paths}) == len(images):
            return dict(zip(images, paths, strict=True))
    raise FileError(target, "two images would share one file's name; choose another format")


def _sanitize_relative_path(name: str) -> Path:
    """Convert an untrusted `name` to a path that cannot leave the output directory."""
    path = PureWindowsPath(name)
    parts = path.parts[-1:] if path.anchor else path.parts
    return Path(*(re.sub(r'[\0-\x1f<>:"|?*\\/]', "_", part) for part in parts if part.strip(". ")))
