"""The registry of image formats. Formats are detected by signature, since suffixes can be wrong."""

import re
from importlib import import_module
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.images.reader import ImageReader

DICOM_SIGNATURE = rb".{128}DICM"

# (reader, signature, suffixes). Readers are named, so that each library is imported on demand.
READERS = (
    ("dicom.DicomReader", DICOM_SIGNATURE, ".dcm .dicom .ima"),
    ("pillow.JpegReader", rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif"),
    ("pillow.PngReader", rb"\x89PNG", ".png"),
    ("tiff.TiffReader", rb"II[*+]\0|MM\0[*+]", ".tif .tiff"),
    ("pillow.BmpReader", rb"BM", ".bmp"),
    ("pillow.NetpbmReader", rb"P[1-6]\s", ".pgm .ppm .pbm .pnm"),
    ("pillow.GifReader", rb"GIF8", ".gif"),
    ("pillow.WebPReader", rb"RIFF....WEBP", ".webp"),
    ("pillow.Jpeg2000Reader", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", ".jp2 .j2k"),
    ("nifti.NiftiReader", rb".{344}n\+1\0|....n\+2\0|\x1f\x8b", ".nii .nii.gz"),
    ("simple_itk.NrrdReader", rb"NRRD000", ".nrrd .nhdr"),
    ("simple_itk.MetaImageReader", rb"([^\0]*\n)?\s*(ObjectType|NDims)\s*=", ".mha .mhd"),
    ("video.QuickTimeReader", rb"....(ftyp|moov|mdat|wide|free)", ".mp4 .m4v .mov"),
    ("video.AviReader", rb"RIFF....AVI ", ".avi"),
    ("video.MatroskaReader", rb"\x1a\x45\xdf\xa3", ".mkv .webm"),
    ("video.MpegReader", rb"\0\0\x01\xba", ".mpg .mpeg"),
    ("video.WindowsMediaReader", rb"\x30\x26\xb2\x75", ".wmv"),
    ("dicom.DicomReader", rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|.\0\0\0)", ""),  # With no preamble.
)
SUFFIXES = tuple(suffix for _, _, suffixes in READERS for suffix in suffixes.split())
SINGLE_FRAME_SUFFIXES = tuple(
    suffix
    for reader, _, suffixes in READERS
    if reader.startswith("pillow.") and reader != "pillow.GifReader"
    for suffix in suffixes.split()
)
VOLUME_SUFFIXES = tuple(
    suffix
    for reader, _, suffixes in READERS
    if reader.startswith(("dicom.", "nifti.", "simple_itk.", "tiff."))
    for suffix in suffixes.split()
)
DETACHED_HEADER_SUFFIXES = (".nhdr", ".mhd")
SIGNATURE_BYTES = 348


def detect_reader_name(path: Path) -> str | None:
    """Return the name of the reader whose signature matches the file at `path`, or None."""
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
    return next(
        (name for name, signature, _ in READERS if re.match(signature, head, re.DOTALL)), None
    )


def is_dicom(path: Path) -> bool:
    """Return whether `path` is a regular file with a DICOM signature."""
    return path.is_file() and detect_reader_name(path) == "dicom.DicomReader"


def open_reader(path: Path) -> ImageReader:
    """Open the file at `path` with the reader for its format; or raise `FileError`."""
    if not path.is_file():
        raise FileError(path, "is a folder that may not be read" if path.is_dir() else "is no file")
    if (reader_name := detect_reader_name(path)) is None:
        is_empty = path.stat().st_size == 0
        raise FileError(path, "is empty" if is_empty else "is damaged, or is not an image")
    module, _, class_name = reader_name.partition(".")
    reader: ImageReader = getattr(import_module(f"{__package__}.{module}"), class_name)(path)
    return reader


def strip_image_suffix(name: str) -> str:
    """Remove an image suffix from `name`. Other dots stay: DICOM files are often named by UID."""
    lower = name.lower()
    return next((name[: -len(suffix)] for suffix in SUFFIXES if lower.endswith(suffix)), name)
