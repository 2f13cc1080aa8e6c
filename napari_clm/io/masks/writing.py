"""Write closed outlines as a directory of masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from napari_clm.core.errors import FileError
from napari_clm.core.example import ImageSource
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.regions import (
    build_regions,
    group_outlines,
    render_outlines,
    require_closed_outlines,
)
from napari_clm.core.scheme import Scheme
from napari_clm.io.atomic import write_bytes, write_directory
from napari_clm.io.formats import Annotations, FormatOptions
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.image_resolver import ImageResolver
from napari_clm.io.formats.registry import Format
from napari_clm.io.formats.writing import make_file_names
from napari_clm.io.images import iter_image_paths
from napari_clm.io.images.mask_directory import (
    FRAME_SUFFIX_PATTERN,
    MASK_DIRECTORY,
    list_image_keys,
)
from napari_clm.io.images.registry import strip_image_suffix
from napari_clm.io.masks.label_file import (
    is_unedited_prediction,
    select_mask_suffix,
    serialize_labels,
)
from napari_clm.io.validation import wrap_file_errors

MASK_FORMAT = Format(
    MASK_DIRECTORY, "Masks of the closed outlines", "masks", (".png",), per_image=True
)
"""For dialogs. It is not in `FORMATS`, where its suffix would make every image a landmark file."""

type FrameKey = tuple[str, int | None]


def serialize_mask(
    scheme: Scheme, points: FloatArray, shape: tuple[int, ...], is_prediction: bool
) -> bytes:
    """Encode the closed outlines of the (n, 2) `points` as a mask file of `shape`."""
    suffix = select_mask_suffix(list(group_outlines(scheme)))
    return serialize_labels(render_outlines(scheme, points, shape), suffix, is_prediction)


def write_masks(annotations: Annotations, directory: Path, resolver: ImageResolver) -> None:
    """Write a mask for each record that has a closed outline. No existing file is replaced.

    `resolver` finds the images of the records without a `file`, for their size.
    """
    scheme = annotations.scheme
    require_closed_outlines(scheme)
    records = [r for r in annotations.records if build_regions(scheme, r.landmarks.points)]
    if not records:
        raise FileError(directory, "is not written, because no image has a complete closed outline")
    paths = _make_mask_paths([(r.image, r.frame) for r in records], scheme, directory)
    context = FormatContext(directory, FormatOptions(), resolver)
    files = {}
    for record in records:
        shape = context.get_image_shape(record, "a mask has the size of its image")
        points, is_prediction = record.landmarks.points, bool(record.landmarks.is_predicted.any())
        files[paths[record.image, record.frame]] = serialize_mask(
            scheme, points, shape, is_prediction
        )
    write_directory(directory, files)


@dataclass(frozen=True)
class MaskWriter:
    """Writes predicted masks, replacing only earlier predictions that nobody has edited."""

    paths: dict[FrameKey, Path]

    @classmethod
    def from_sources(cls, directory: Path, scheme: Scheme, sources: Sequence[ImageSource]) -> Self:
        """Plan the files for `sources`, and raise `FileError` if any would displace a person's."""
        require_closed_outlines(scheme)
        resolved = directory.resolve()
        for parent in {source.path.parent for source in sources if source.path}:
            if parent.resolve().is_relative_to(resolved):
                raise FileError(directory, "holds the images; give the masks their own directory")
        paths = _make_mask_paths([(s.name, s.frame) for s in sources], scheme, directory)
        stems = {strip_image_suffix(path.as_posix().casefold()) for path in paths.values()}
        stems |= {FRAME_SUFFIX_PATTERN.sub("", stem) for stem in stems}
        for path in iter_image_paths(directory) if directory.is_dir() else ():
            if stems.intersection(list_image_keys(path.relative_to(directory).as_posix())):
                _require_prediction(path)
        with wrap_file_errors(directory, "cannot be made"):
            directory.mkdir(parents=True, exist_ok=True)
        return cls({key: directory / path for key, path in paths.items()})

    def get_path(self, source: ImageSource) -> Path:
        """Return the path of the mask of `source`."""
        return self.paths[source.name, source.frame]

    def write_mask(self, source: ImageSource, data: bytes) -> None:
        """Write the result of `serialize_mask` for `source`."""
        if (path := self.get_path(source)).exists():
            _require_prediction(path)  # A person may have corrected it during the run.
        with wrap_file_errors(path.parent, "cannot be made"):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, data)


def _make_mask_paths(
    keys: Sequence[FrameKey], scheme: Scheme, directory: Path
) -> dict[FrameKey, Path]:
    """Return the path of each mask relative to `directory`: STEM.png or STEM_frame0000.png."""
    suffix = select_mask_suffix(list(group_outlines(scheme)))
    paths = make_file_names(list(dict.fromkeys(name for name, _ in keys)), suffix, directory)
    return {
        (name, frame): paths[name]
        if frame is None
        else paths[name].with_stem(f"{paths[name].stem}_frame{frame:04}")
        for name, frame in keys
    }


def _require_prediction(path: Path) -> None:
    if not is_unedited_prediction(path):
        raise FileError(
            path, "may be a person's mask, so it is never replaced; choose another directory"
        )
