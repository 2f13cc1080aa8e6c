"""Pair mask files with images, and read them as records of regions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.example import get_display_name
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.regions import BINARY_LABELS, Region
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.options import Exif, FormatOptions, MissingOptionError
from napari_clm.io.formats.records import Annotations, Record
from napari_clm.io.images import ImageFile, iter_image_paths, iter_images
from napari_clm.io.images.discovery import iter_mask_directories
from napari_clm.io.images.file import get_reader
from napari_clm.io.images.mask_directory import (
    IMAGE_DIRECTORY,
    MASK_DIRECTORY,
    list_image_keys,
)
from napari_clm.io.images.registry import strip_image_suffix
from napari_clm.io.masks.derivation import format_image_names
from napari_clm.io.masks.label_file import is_unedited_prediction, read_labels
from napari_clm.io.masks.tracing import trace_regions

MAX_BORDER_FRACTION = 0.1  # Of a contour; a region with more on the image's border is reported.


class MaskPair(NamedTuple):
    """A frame of an image file, and the frame of a mask file that labels it."""

    image: ImageFile
    mask: ImageFile


def read_mask_data(directory: Path, options: FormatOptions) -> Annotations:
    """Read the mask directories under `directory`, as `read_masks` does.

    If there is none, `directory` itself holds the masks: of the images in `options.images`, or of
    those beside them.
    """
    roots = {path: path.parent for path in iter_mask_directories(directory)}
    if not roots and not directory.is_dir():
        raise FileError(directory, "is not a directory; give the directory that holds the masks")
    images = list(iter_images(directory if roots or not options.images else options.images))
    return read_masks(images, roots or {directory: options.images or directory}, options.exif)


def read_masks(
    images: Sequence[ImageFile],
    image_roots: dict[Path, Path],
    exif: Exif | None = None,
    progress: Progress = ignore_progress,
) -> Annotations:
    """Read a record with `regions`, but no points yet, for each image that has a usable mask.

    Parameters
    ----------
    image_roots : dict
        For each directory of masks, the directory whose layout it mirrors.
    exif : optional
        Whether the masks were drawn with the images' orientation applied.

    Returns
    -------
    Annotations
        The notes name the images and masks that were left out, with the reason. If all were,
        `FileError` is raised instead.
    """
    pairs, names_by_note = _pair_masks(images, image_roots)

    def read_pair(pair: MaskPair) -> Record | FileError:
        try:
            return _read_record(pair, exif)
        except MissingOptionError:
            raise
        except FileError as error:
            return error

    records = []
    for pair, result in zip(
        pairs, map_parallel(read_pair, pairs, progress, "Reading masks"), strict=True
    ):
        name = get_display_name(pair.image)
        if isinstance(result, FileError):
            subject = "mask" if result.path == pair.mask.path else "image"
            names_by_note[f"Left out, as the {subject} {result.cause}"].append(name)
            continue
        records.append(result)
        if result.regions[0].is_predicted:
            names_by_note["A model's masks that nobody has edited, so not labels"].append(name)
        if any(_is_cut(region, pair.image.read_header().shape) for region in result.regions):
            names_by_note["Cut by the image's border, which the outline follows"].append(name)
    notes = tuple(f"{note}: {format_image_names(names)}." for note, names in names_by_note.items())
    if not records:
        raise FileError(next(iter(image_roots)), " ".join(["holds no usable mask.", *notes]))
    return Annotations(Scheme(), _unify_binary_labels(records), notes)


def _pair_masks(
    images: Sequence[ImageFile], image_roots: dict[Path, Path]
) -> tuple[list[MaskPair], dict[str, list[str]]]:
    """Return the pairs in the order of `images`, and the names of what is unpaired, by reason."""
    mask_paths = [path for item in image_roots.items() for path in _list_mask_paths(*item)]
    resolved_mask_paths = {path.resolve() for path in mask_paths}
    images = [image for image in images if image.path.resolve() not in resolved_mask_paths]
    candidates: dict[ImageFile, list[Path]] = defaultdict(list)
    for directory, root in image_roots.items():
        images_by_key = _index_images(images, root)
        for path in (path for path in mask_paths if path.is_relative_to(directory)):
            keys = list_image_keys(path.relative_to(directory).as_posix())
            matches = next((images_by_key[key] for key in keys if key in images_by_key), [])
            if len({image.path for image in matches}) > 1:
                raise FileError(
                    path,
                    f"could be the mask of {matches[0].name} or {matches[-1].name}; name it "
                    f"after the whole file, as {matches[0].path.name}.png",
                )
            for image in matches:
                candidates[image].append(path)
    pairs, names_by_note = [], defaultdict(list)
    for image in images:
        if len(paths := candidates.get(image, [])) > 1:
            raise FileError(paths[0], f"and {paths[1].name} are masks of {image.name}; keep one")
        if not paths:
            names_by_note["Without a mask"].append(get_display_name(image))
        elif "_frame" in paths[0].name.removeprefix(strip_image_suffix(image.path.name)):
            pairs.append(MaskPair(image, ImageFile(paths[0], paths[0].name)))
        else:
            pairs.append(MaskPair(image, ImageFile(paths[0], paths[0].name, image.frame)))
    used_paths = {pair.mask.path for pair in pairs}
    if unused_names := [path.name for path in mask_paths if path not in used_paths]:
        names_by_note["Masks without an image"] = unused_names
    return pairs, names_by_note


def _list_mask_paths(directory: Path, image_root: Path) -> list[Path]:
    """List the masks in `directory`. If it holds the images too, only their names identify them."""
    paths = list(iter_image_paths(directory))
    if not image_root.resolve().is_relative_to(directory.resolve()):
        return paths
    if not (paths := [path for path in paths if len(list_image_keys(path.name)) > 1]):
        raise FileError(
            directory,
            f"has neither a directory {MASK_DIRECTORY} with files named like its images, nor "
            "files such as NAME_mask.png; for a directory of masks alone, give --images",
        )
    return paths


def _index_images(images: Sequence[ImageFile], root: Path) -> dict[str, list[ImageFile]]:
    """Index the images under `root` by each lowercase relative name that their mask may have."""
    index: dict[str, list[ImageFile]] = defaultdict(list)
    for image in (image for image in images if image.path.is_relative_to(root)):
        name = image.path.relative_to(root).as_posix().casefold()
        names = {name, name.removeprefix(f"{IMAGE_DIRECTORY}/")}
        keys = names | set(map(strip_image_suffix, names))
        if image.frame is not None:
            keys |= {f"{key}_frame{image.frame:04}" for key in keys}
        for key in keys:
            index[key].append(image)
    return index


def _read_record(pair: MaskPair, exif: Exif | None) -> Record:
    image, mask = pair
    frame_count = get_reader(mask.path).frame_count
    expected_count = 1 if mask.frame is None else get_reader(image.path).frame_count
    if frame_count != expected_count:
        raise FileError(mask.path, f"has {frame_count} frames, not {expected_count}")
    labels = read_labels(mask, image, exif)
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    if border.all() and len(np.unique(border)) == 1:
        raise FileError(mask.path, f"has the background {border[0]}, not 0")
    if not (regions := trace_regions(labels)):
        raise FileError(mask.path, "is empty")
    if is_unedited_prediction(mask.path, labels):
        regions = [replace(region, is_predicted=True) for region in regions]
    return Record(
        image.name,
        Landmarks.create_empty(0),
        image.frame,
        file=image,
        annotation_path=mask.path,
        regions=tuple(regions),
    )


def _is_cut(region: Region, shape: tuple[int, ...]) -> bool:
    is_on_border = ((region.contour < 0) | (region.contour > np.subtract(shape, 1))).any(axis=1)
    return bool(is_on_border.mean() > MAX_BORDER_FRACTION)


def _unify_binary_labels(records: Sequence[Record]) -> tuple[Record, ...]:
    """Give binary masks one value, if some were saved as 0/1 and others as 0/255."""
    labels = [{region.label for region in record.regions} for record in records]
    if not all(len(values) == 1 and values <= set(BINARY_LABELS) for values in labels):
        return tuple(records)
    counts = Counter(values.pop() for values in labels)
    label = max(BINARY_LABELS, key=lambda value: counts[value])
    return tuple(
        replace(record, regions=tuple(replace(region, label=label) for region in record.regions))
        for record in records
    )
