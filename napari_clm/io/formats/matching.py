"""Match a landmark file's records to images, and its landmarks to a scheme."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.options import FormatOptions, MissingOptionError
from napari_clm.io.formats.records import Annotations, Record, get_names_if_unique, normalize_name
from napari_clm.io.images import ImageFile, list_frames
from napari_clm.io.images.file import get_reader
from napari_clm.io.images.registry import SINGLE_FRAME_SUFFIXES

MAX_INSTANCES = 1_000  # The maximum number of choices for the option `instance`.
# A cropped object has at most this fraction of its points outside the image, and
# none further out than this fraction of the image's side. BioID's faces reach 0.2 and 0.065.
MAX_OUTSIDE_FRACTION, MAX_OVERSHOOT = 0.25, 0.25


def resolve_images(annotations: Annotations, resolver: ImageResolver) -> Annotations:
    """Set `file`, `image` and `frame` on each record whose image `resolver` finds.

    Raises `FileError` if two records resolve to the same image, frame and instance.
    """
    records: dict[tuple[str, int | None, int], Record] = {}
    for record in annotations.records:
        image = FormatContext(record.annotation_path, FormatOptions(), resolver).find_image(record)
        if image is not None:
            image = _resolve_frame(image, record)
            image = replace(image, calibration=record.calibration or image.calibration)
            record = replace(record, image=image.name, frame=image.frame, file=image)
        key = (record.image, record.frame, record.instance)
        if (other := records.setdefault(key, record)) is not record:
            other_file_text = (
                ""
                if other.annotation_path == record.annotation_path
                else f", as does {other.annotation_path.name}"
            )
            cause = (
                "gives landmarks for "
                f"{record.image}{other_file_text or ' twice, under different names'}"
            )
            raise FileError(record.annotation_path, f"{cause}; keep one")
    return replace(annotations, records=tuple(records.values()))


def _resolve_frame(image: ImageFile, record: Record) -> ImageFile:
    """Validate the frame index of `image`, and clear it for a single-frame file."""
    if image.ndim == 3:
        if not (frame_count := len(list_frames(image))):
            cause = f"has 3-D points for {image.name}, which is not a volume"
            raise FileError(record.annotation_path, cause)
    elif image.name.lower().endswith(SINGLE_FRAME_SUFFIXES):
        frame_count = 1
    else:
        frame_count = get_reader(image.path).frame_count
    if frame_count > 1 and image.frame is None:
        raise FileError(
            record.annotation_path, f"does not say which of {image.name}'s frames it means"
        )
    if (image.frame or 0) >= frame_count:
        cause = f"names frame {image.frame} of {image.name}, whose last is {frame_count - 1}"
        raise FileError(record.annotation_path, cause)
    return image if frame_count > 1 else replace(image, frame=None)


def require_images(annotations: Annotations, directory: Path) -> None:
    """Raise `FileError` if a record has no image file. The message names `directory`."""
    if missing := [record for record in annotations.records if record.file is None]:
        other_count = len({record.image for record in missing}) - 1
        raise FileError(
            missing[0].annotation_path,
            f"image {missing[0].image!r} is not in {directory}"
            + (f", nor are {other_count} more" if other_count else "")
            + ("; give --images FOLDER" if len(missing) == len(annotations.records) else ""),
        )


def describe_size_mismatch(record: Record) -> str | None:
    """Return a message if the points cannot belong to an image of this size; else None.

    A few points may lie outside the image. An unreadable image gives None, since its loader reports
    the error.
    """
    landmarks = record.landmarks
    if record.file is None or not landmarks.has_position.any():
        return None
    try:
        header = record.file.read_header()
    except FileError:
        return None
    shape, is_volume = header.shape, landmarks.ndim == 3
    indices = header.grid.to_indices(landmarks.points) if is_volume else landmarks.points
    is_outside = ((indices < -1) | (indices > shape)).any(axis=1)
    if not is_outside.any():
        return None
    is_expected = (landmarks.states == LandmarkState.ESTIMATED) | record.is_predicted_outside
    is_placed = is_outside & ~is_expected
    overshoot = abs(indices[is_placed] / shape - 0.5).max(initial=0) - 0.5
    count = int(landmarks.has_position.sum())
    if is_placed.sum() <= MAX_OUTSIDE_FRACTION * count and overshoot <= MAX_OVERSHOOT:
        return None
    if is_volume:
        return (
            f"{is_outside.sum()} of the {count} points on {record.image} lie outside the volume; "
            "are they voxel indices or LPS in place of RAS mm, or of another scan?"
        )
    return (
        f"{is_outside.sum()} of the {count} points on {record.image} lie outside its "
        f"{shape[1]} × {shape[0]} pixels; were they placed on an image of another size?"
    )


def select_instance(annotations: Annotations, instance: int | None) -> Annotations:
    """Keep only the 1-based `instance`, since models and projects have one object per image.

    Raises `MissingOptionError` if an image has several objects and `instance` selects none.
    """
    last = max(annotations.records, key=lambda record: record.instance)
    if last.instance == 1:
        return annotations
    selected = tuple(replace(r, instance=1) for r in annotations.records if r.instance == instance)
    if not selected:
        numbers = range(1, min(last.instance, MAX_INSTANCES) + 1)
        reason = f"has {last.instance} objects on {last.image}"
        raise MissingOptionError(
            last.annotation_path, reason, {"instance": {n: str(n) for n in numbers}}
        )
    return replace(annotations, records=selected)


def suggest_names(annotations: Annotations, scheme: Scheme) -> list[str | None]:
    """Return the matching name in `scheme`, or None, for each landmark of `annotations`.

    Named landmarks are matched by name, and numbered ones by description or position.
    """
    file_names = annotations.scheme.landmarks
    if not annotations.has_names and not scheme.index_by_name.keys() >= set(file_names):
        descriptions = get_names_if_unique(
            annotations.scheme.descriptions.get(name, "") for name in file_names
        )
        if descriptions and not all(map(str.isdecimal, descriptions)):  # As in AFIDs files.
            described = replace(annotations, scheme=Scheme(landmarks=descriptions))
            if set(matches := suggest_names(described, scheme)) >= set(scheme.landmarks):
                return matches
        if len(file_names) != len(scheme) or list(file_names) != sorted(file_names, key=float):
            return [None] * len(file_names)
        return list(scheme.landmarks)
    unmatched = [name for name in scheme.landmarks if name not in annotations.scheme.index_by_name]
    counts = Counter(map(normalize_name, [*unmatched, *file_names]))
    by_normalized_name = {
        normalize_name(name): name for name in unmatched if counts[normalize_name(name)] == 2
    }
    return [
        name if name in scheme.index_by_name else by_normalized_name.get(normalize_name(name))
        for name in file_names
    ]


def match_to_scheme(annotations: Annotations, scheme: Scheme, source: Path) -> Annotations:
    """Reorder `annotations`, read from the file `source`, to the landmarks of `scheme`.

    Extra landmarks are dropped if the file has all of the scheme's and most records have the extra
    one. Any other unmatched landmark with a position is a probable typo, and raises `FileError`.
    """
    if annotations.scheme.ndim != scheme.ndim:
        cause = f"holds {annotations.scheme.ndim}-D points, but the scheme has ndim = {scheme.ndim}"
        raise FileError(source, cause)
    file_names, names = annotations.scheme.landmarks, suggest_names(annotations, scheme)
    covers_scheme = set(names) >= set(scheme.landmarks)
    if not annotations.has_names and None in names and not covers_scheme:
        cause = f"has {len(file_names)} landmarks without names, but the scheme has {len(scheme)}"
        if len(file_names) == len(scheme):
            cause = (
                f"lists its numbered landmarks out of order ({format_name_list(file_names)}), "
                "so the "
                "scheme's "
                "order may be that of the numbers or of the rows; sort the rows or use names"
            )
        raise FileError(source, cause)
    use_counts = np.sum([record.landmarks.has_position for record in annotations.records], axis=0)
    for name, match, use_count in zip(file_names, names, use_counts, strict=True):
        if (
            match is None
            and use_count
            and not (covers_scheme and 2 * use_count > len(annotations.records))
        ):
            raise FileError(source, f"landmark {name!r} is not in the scheme")
    return annotations.map_to_scheme(scheme, [name or "" for name in names])
