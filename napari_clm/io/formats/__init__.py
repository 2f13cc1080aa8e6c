"""Landmark file formats. Outside this package, points are (row, column) or RAS (x, y, z)."""

from napari_clm.io.formats.options import FormatOptions, MissingOptionError
from napari_clm.io.formats.reading import read_landmarks
from napari_clm.io.formats.records import Annotations, Record

__all__ = ["Annotations", "FormatOptions", "MissingOptionError", "Record", "read_landmarks"]
