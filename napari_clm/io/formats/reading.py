"""Read a landmark file, or a directory of them."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.core.limits import MAX_LANDMARK_FILE_BYTES
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.options import NDIM, FormatOptions, MissingOptionError
from napari_clm.io.formats.polygons import has_free_polygons
from napari_clm.io.formats.records import (
    Annotations,
    merge_names,
    require_within_limits,
    unify_names,
)
from napari_clm.io.formats.registry import FORMATS, Format, get_format
from napari_clm.io.formats.unsupported import find_unsupported_file, make_unsupported_error
from napari_clm.io.images import PixelSize
from napari_clm.io.images.discovery import walk_directory
from napari_clm.io.validation import require_file, wrap_file_errors

LANDMARKS_FILE = "landmarks.csv"
MAX_IMAGE_SEARCH_DEPTH = 2  # For a single landmark file, which may be in a large home directory.
DEFAULT_OPTIONS = FormatOptions()

# The exceptions that parsing a malformed document can raise.
PARSE_ERRORS = (
    csv.Error,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


def read_landmarks(
    source: Path | str | Sequence[Path],
    options: FormatOptions = DEFAULT_OPTIONS,
    resolver: ImageResolver | None = None,
) -> Annotations:
    """Read landmarks as 0-based (row, column) in pixels, or as world (x, y, z) in volumes.

    Parameters
    ----------
    source : Path, str or sequence of Path
        A file, a directory, or several files.
    options : FormatOptions
        The conventions that the files do not state.
    resolver : ImageResolver, optional
        Finds the images, which are opened only if the format needs their size or geometry.
        The default is from `create_resolver`.
    """
    if isinstance(source, str | Path):
        resolver = resolver or create_resolver(Path(source), options)
        paths = list_landmark_files(Path(source), options)
    else:
        resolver, paths = resolver or create_resolver(source[0], options), list(source)
    parts = {path: _read_file(FormatContext(path, options, resolver)) for path in paths}
    if options.polygons is None and has_free_polygons(parts.values()):
        return read_landmarks(paths, options.replace(polygons="regions"), resolver)
    return join_annotations(parts)


def create_resolver(
    source: Path, options: FormatOptions, pixel_size: PixelSize | None = None
) -> ImageResolver:
    """Create a resolver for `options.images`, or else the directory of the landmarks `source`.

    `pixel_size`, in mm, applies to images without a calibration.
    """
    if isinstance(pixel_size, tuple):  # A voxel size does not affect how world points are read.
        pixel_size = None
    if options.images and not options.images.exists():
        raise FileError(options.images, "no such file or folder")
    if options.images or source.is_dir():
        return ImageResolver(options.images or source, pixel_size)
    return ImageResolver(source.parent, pixel_size, depth=MAX_IMAGE_SEARCH_DEPTH)


def list_landmark_files(source: Path, options: FormatOptions = DEFAULT_OPTIONS) -> list[Path]:
    """List the landmark files that the file or directory `source` stands for.

    For a directory, that is its landmarks.csv, or else all its landmark files, which must have one
    format.
    """
    if not source.is_dir():
        return [source]
    paths_by_format: dict[str, list[Path]] = {}
    for name, path in iter_landmark_files(source, options):
        paths_by_format.setdefault(name, []).append(path)
    if not paths_by_format:
        raise find_unsupported_file(source) or FileError(
            source,
            f"holds no {LANDMARKS_FILE} and no other landmark files; for masks that are not in a "
            "directory called masks, give --format masks",
        )
    first, *others = paths_by_format.values()
    if others:
        raise FileError(
            source,
            f"holds landmarks in several formats ({first[0].name}, {others[0][0].name}); "
            f"name one file, or give --format {' or '.join(paths_by_format)}",
        )
    return first


def iter_landmark_files(
    directory: Path, options: FormatOptions = DEFAULT_OPTIONS
) -> Iterator[tuple[str, Path]]:
    """Yield (format name, path) for each landmark file under `directory`."""
    requested_format = options.format and get_format(options.format)
    suffixes = tuple({suffix for entry in FORMATS.values() for suffix in entry.suffixes})
    resolver, sheet_options = ImageResolver(directory), FormatOptions(sheet=options.sheet)
    if not requested_format and (
        default_path := find_file_case_insensitive(directory, LANDMARKS_FILE)
    ):
        yield "csv", default_path
        return
    for parent, _, names in walk_directory(directory):
        for path in (parent / name for name in names if name.lower().endswith(suffixes)):
            with suppress(FileError):  # Skip tables and documents that are not landmarks.
                format = detect_format(context := FormatContext(path, sheet_options, resolver))
                with _wrap_parse_errors(path, "is damaged"):
                    is_label_file = getattr(format.module, "is_label_file", bool)(context)
                if is_label_file and format is (requested_format or format):
                    yield format.name, path


def find_file_case_insensitive(directory: Path, name: str) -> Path | None:
    """Return the entry of `directory` that matches the lowercase `name` in any case, or None."""
    if (directory / name).exists():
        return directory / name
    with wrap_file_errors(directory, "cannot be listed"):
        return next((path for path in directory.iterdir() if path.name.lower() == name), None)


def detect_format(context: FormatContext) -> Format:
    """Return the format that the options name, or else detect it by suffix and content."""
    path = context.path
    require_file(path, MAX_LANDMARK_FILE_BYTES)
    if path.stat().st_size == 0:
        raise context.make_error("is empty")
    if context.options.format:
        return get_format(context.options.format)
    candidates = [format for format in FORMATS.values() if format.matches_suffix(path)]
    with _wrap_parse_errors(path, "is damaged"):
        for format in candidates:
            if not hasattr(format.module, "can_read") or format.module.can_read(context):
                return format
    if error := make_unsupported_error(path):
        raise error
    if FORMATS["csv"] in candidates:
        raise context.make_error(
            "is not a table of landmarks: it has neither the columns image, landmark, x, y "
            "nor the layout of another known format"
        )
    raise context.make_error("is in no known landmark format; name one with --format")


def _wrap_parse_errors(path: Path, message: str) -> AbstractContextManager[None]:
    return wrap_file_errors(path, message, *PARSE_ERRORS)


def _read_file(context: FormatContext) -> Annotations:
    format = detect_format(context)
    require_file(context.path, format.max_bytes)
    with _wrap_parse_errors(context.path, f"is not valid {format.title}"):
        annotations: Annotations = format.module.read_annotations(context)
    if (ndim := annotations.scheme.ndim) != (context.expected_ndim or ndim):
        raise context.make_error(
            f"holds {ndim}-D points, but the scheme or --ndim has ndim = {context.expected_ndim}"
        )
    records = (replace(record, annotation_path=context.path) for record in annotations.records)
    return replace(annotations, records=tuple(records), format=format.name)


def join_annotations(parts: dict[Path, Annotations]) -> Annotations:
    """Merge the annotations of several files by landmark name.

    Files with unnamed landmarks must all have the same number of them.
    """
    (first_path, first), *others = parts.items()
    if not others:
        return first
    name_lists = unify_names([part.scheme.landmarks for part in parts.values()])
    names = merge_names(name_lists)
    for (path, part), actual in zip(parts.items(), name_lists, strict=True):
        if part.scheme.ndim != first.scheme.ndim:
            cause = f"has {part.scheme.ndim}-D points, unlike {first_path.name}"
            raise MissingOptionError(path, cause, NDIM)
        expected = first.scheme.landmarks
        is_mismatch = actual != expected and (part.is_positional or first.is_positional)
        if is_mismatch or (
            len(actual) > 2 and len(expected) > 2 and set(actual).isdisjoint(expected)
        ):
            cause = (
                f"its {len(actual)} landmarks do not match the {len(expected)} of {first_path.name}"
            )
            raise FileError(path, cause)
    require_within_limits(first_path, len(names), sum(len(p.records) for p in parts.values()))
    scheme = first.scheme.replace(landmarks=names)
    records = (
        record
        for part, part_names in zip(parts.values(), name_lists, strict=True)
        for record in part.map_to_scheme(scheme, part_names).records
    )
    notes = dict.fromkeys(note for part in parts.values() for note in part.notes)
    return replace(first, scheme=scheme, records=tuple(records), notes=tuple(notes))
