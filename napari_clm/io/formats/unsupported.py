"""Recognize the landmark formats that are not read, so that a message can name them."""

import re
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.images.discovery import walk_directory
from napari_clm.io.validation import read_head

SAVE_AS_TABLE = "save the landmarks as a CSV table with the columns image, landmark, x, y"
SAVE_AS_MARKUPS = "convert it to Slicer markups"

# (suffixes, a pattern that the file's start must contain, what it is, what to do).
FORMATS = (
    (".slp", b"", "a SLEAP project", "use its Export Analysis CSV"),
    (".h5 .hdf5", b"", "an HDF5 file", "export CSV from DeepLabCut or SLEAP"),
    (".nwb", b"", "an NWB file", "export CSV from DeepLabCut or SLEAP"),
    (".xls", b"", "an Excel 97-2003 workbook", "save it as .xlsx"),
    (".xlsb .xlsm", b"", "a binary or macro-enabled Excel workbook", "save it as .xlsx"),
    (".ods", b"", "an OpenDocument spreadsheet", "save it as .xlsx"),
    (".numbers", b"", "a Numbers spreadsheet", "export it as .xlsx"),
    (".mat", b"", "a MATLAB file", SAVE_AS_TABLE),
    (".npy .npz", b"", "a NumPy file", SAVE_AS_TABLE),
    (".rds .rdata .rda", b"", "an R data file", SAVE_AS_TABLE),
    (".nts", b"", "an NTSYS file", "convert it to TPS with tpsUtil"),
    (".dta", b"", "an IDAV Landmark or Stata file", SAVE_AS_TABLE),
    (".morphoj", b"", "a MorphoJ project", "export its raw coordinates"),
    (".mrb .mrml", b"", "a Slicer scene", "save its point lists as .mrk.json"),
    (".pp", b"PickedPoints", "a MeshLab point list", SAVE_AS_MARKUPS),
    (".mps", b"point_set_file", "an MITK point set", SAVE_AS_MARKUPS),
    (".landmarkascii", b"", "an Amira landmark set", SAVE_AS_MARKUPS),
    (".tag", b"MNI Tag Point", "an MNI tag file", SAVE_AS_MARKUPS),
    (".txt", rb"(?i)\[individuals\]", "a Morphologika file", "convert it to TPS"),
    (".xml", rb"<annotation[\s>]", "a Pascal VOC or LabelMe 3 file", "export COCO keypoints"),
    (".json", b'"pose_keypoints_2d"', "an OpenPose result", SAVE_AS_TABLE),
    (".json", b'"data_format_version"', "a VIA 3 project", SAVE_AS_TABLE),
    (".json .csv .tsv", b'"keypointlabels"', "a reduced Label Studio export", "export full JSON"),
)
SUFFIXES = tuple({suffix for suffixes, *_ in FORMATS for suffix in suffixes.split()})


def make_unsupported_error(path: Path) -> FileError | None:
    """Create an error that names the format of the file `path`; None if it is not in `FORMATS`."""
    for suffixes, pattern, title, advice in FORMATS:
        if path.suffix.lower() in suffixes.split() and (
            not pattern or re.search(pattern, read_head(path))
        ):
            return FileError(path, f"is {title}, which is not read; {advice}")
    return None


def find_unsupported_file(directory: Path) -> FileError | None:
    """Return the first result of `make_unsupported_error` for the files under `directory`."""
    paths = (
        parent / name
        for parent, _, names in walk_directory(directory)
        for name in names
        if name.lower().endswith(SUFFIXES) and (parent / name).is_file()
    )
    return next(filter(None, map(make_unsupported_error, paths)), None)
