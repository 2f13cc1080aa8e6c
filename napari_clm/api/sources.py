"""Resolve the image and `start` arguments of `predict` and `track`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from napari_clm.api.data import validate_max_images
from napari_clm.api.pixel_size import validate_pixel_size
from napari_clm.api.project_index import ProjectIndex
from napari_clm.core.arguments import as_float_array
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import Dataset, Example, ImageSource, LoadedImage
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.image_input import ImageLike, as_image
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import FormatOptions, matching, read_landmarks
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.options import DATA_ONLY_OPTIONS
from napari_clm.io.images import ImageFile, PixelSize, iter_images
from napari_clm.project.batch.predictor import InitialPoints

ImagesLike = ImageLike | Dataset | Iterable[ImageLike]
StartLike = Path | str | FloatArray | None


def load_image(
    path: Path | str,
    *,
    ndim: int = 2,
    frame: int | None = None,
    pixel_size: PixelSize | None = None,
) -> Image:
    """Read one image or volume as `predict` does, with its project's calibration and mirror mark.

    Parameters
    ----------
    path
        An image file or, for a volume, also the directory of a DICOM series.
    ndim
        3 to read the file as a volume.
    frame
        The 0-based frame, slice or time point, of a file that has several.
    pixel_size
        As for `load`.
    """
    if ndim not in (2, 3):
        raise ClmError(f"ndim must be 2 or 3, got {ndim}.")
    sources = resolve_sources([path], ndim=ndim, pixel_size=pixel_size)
    matches = [source for source in sources if frame in (None, source.frame or 0)]
    if not matches:
        raise FileError(path, f"has no frame {frame}; the last is {sources[-1].frame or 0}")
    if len(matches) > 1:
        raise FileError(
            path,
            f"holds {len(matches):,} images, but one is needed; use predict for all of them, or "
            "load_image(file, frame=...) for one",
        )
    return matches[0].load()


def normalize_inputs(images: ImagesLike, ndim: int = 2) -> list[Any]:
    """Return a list with one item per path or image. An array of `ndim` + 1 axes is a stack."""
    if isinstance(images, str | Path) or not isinstance(images, Iterable):
        return [images]
    shape = getattr(images, "shape", None)
    is_color = ndim == 2 and shape is not None and shape[2:] in ((3,), (4,))
    if shape is not None and (is_color or len(shape) not in (1, ndim + 1)):
        return [images]
    return list(images)


def resolve_sources(
    items: Sequence[Any],
    max_images: int | None = None,
    *,
    absolute: bool = False,
    ndim: int = 2,
    pixel_size: PixelSize | None = None,
) -> list[ImageSource]:
    """Create an image source for each frame of `items`, without decoding pixels.

    Parameters
    ----------
    items
        The result of `normalize_inputs`. In-memory images are named by index: "0", "1", ...
    max_images
        The maximum number of sources to return.
    absolute
        Whether to make paths absolute, for workers that have another working directory.
    ndim
        With 3, the sources are volumes.
    pixel_size
        In mm, for files that have no calibration.
    """
    if not items:
        raise ClmError("No images were given.")
    validate_max_images(max_images)
    validate_pixel_size(pixel_size, ndim)
    if not all(isinstance(item, str | Path) for item in items):
        if filter_paths(items):
            raise ClmError("images must be all paths, or all images in memory, but it has both.")
        if pixel_size is not None:
            raise ClmError("pixel_size applies only to files; give each Image its geometry.")
        return [
            _as_source(item, str(index), ndim, absolute)
            for index, item in enumerate(items[:max_images])
        ]
    paths = [Path(item).absolute() if absolute else Path(item) for item in items]
    included_files = _apply_project_settings_and_exclusions(
        iter_images(paths, pixel_size, ndim), paths
    )
    if not (files := list(islice(included_files, max_images))):
        raise FileError(paths[0], "every image is left out of its project")
    return list(files)


def filter_paths(items: Sequence[Any]) -> list[Path]:
    """Return the items that are paths or strings, as paths."""
    return [Path(item) for item in items if isinstance(item, str | Path)]


def resolve_initial_points(
    start: StartLike,
    scheme: Scheme,
    sources: Sequence[ImageSource],
    options: FormatOptions | None = None,
) -> InitialPoints:
    """Return the initial (n, ndim) points by image name and frame, in the order of `scheme`.

    Parameters
    ----------
    start
        A landmark file, which is matched to `sources` and `scheme` by name; or one array of
        points for all images; or None.
    options
        How to read the `start` file.
    """
    if options and (refused_names := [key for key in DATA_ONLY_OPTIONS if getattr(options, key)]):
        raise ClmError(
            f"--{refused_names[0].replace('_', '-')} has no effect on predictions; give it to "
            "the command that reads them, such as measure."
        )
    if start is None:
        if options and (unused_options := sorted(options.model_fields_set)):
            raise ClmError(
                f"--{unused_options[0].replace('_', '-')} describes a --start file. The output "
                "is always image,landmark,x,y; convert turns that into any other format."
            )
        return {}
    if not isinstance(start, str | Path):
        points = as_float_array("start", start)
        return {(source.name, source.frame): points for source in sources}
    options = options or FormatOptions()
    files = [
        ImageFile(
            *(source.path, source.name, None, source.calibration, source.mirrored),
            pixel_size=source.pixel_size if isinstance(source, ImageFile) else None,
            ndim=scheme.ndim,
        )
        for source in sources
        if source.path
    ]
    # With a single file, a record that has no image name refers to that file.
    is_single_file = len({file.path for file in files}) == 1
    resolver = ImageResolver(files[0].path if is_single_file else Path(start).parent, images=files)
    annotations = matching.select_instance(
        read_landmarks(start, options, resolver), options.instance
    )
    if annotations.scheme.ndim != scheme.ndim:
        cause = f"holds {annotations.scheme.ndim}-D points, but the model is {scheme.ndim}-D"
        raise FileError(start, cause)
    names = matching.suggest_names(annotations, scheme)
    if not any(names):
        raise FileError(
            start, f"has none of the model's landmarks, such as {scheme.landmarks[0]!r}"
        )
    annotations = matching.resolve_images(annotations, resolver).map_to_scheme(
        scheme, [name or "" for name in names]
    )
    initial_points = {
        (record.image, record.frame): record.landmarks.points
        for record in annotations.records
        if record.file and record.landmarks.has_position.any()
    }
    if not any((source.name, source.frame) in initial_points for source in sources):
        raise FileError(start, f"has points for none of the images, such as {sources[0].name!r}")
    return initial_points


def _as_source(item: Any, name: str, ndim: int, absolute: bool) -> ImageSource:
    """Return `item` if it is a source, which keeps its name; else an in-memory image `name`."""
    if isinstance(item, Example):
        item = item.source
    if isinstance(item, ImageFile) and absolute:
        return replace(item, path=item.path.absolute())
    return item if isinstance(item, ImageSource) else LoadedImage(name, as_image(item, ndim))


def _apply_project_settings_and_exclusions(
    files: Iterable[ImageFile], paths: Sequence[Path]
) -> Iterator[ImageFile]:
    """Mirror and calibrate each file as its project says, as training did.

    An excluded image is skipped, unless its file is one of `paths` and has no other frame.
    """
    index, explicit_paths = ProjectIndex(paths), set(paths)
    for file in files:
        if not index.is_excluded(file) or (file.path in explicit_paths and file.frame is None):
            yield index.apply_settings(file)
