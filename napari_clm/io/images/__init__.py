"""The image loader that the viewer, training and the command line share."""

from napari_clm.io.images.discovery import (
    contains_volumes,
    find_images,
    iter_image_paths,
    iter_images,
)
from napari_clm.io.images.file import (
    ImageFile,
    PixelSize,
    compute_file_digest,
    list_frames,
    list_image_files,
)
from napari_clm.io.images.reader import ImageHeader
from napari_clm.io.images.sorting import get_natural_sort_key

__all__ = [
    "ImageFile",
    "ImageHeader",
    "PixelSize",
    "compute_file_digest",
    "contains_volumes",
    "find_images",
    "get_natural_sort_key",
    "iter_image_paths",
    "iter_images",
    "list_frames",
    "list_image_files",
]
