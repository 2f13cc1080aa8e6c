"""The registry of landmark formats. A new format needs a module in `codecs` and an entry here.

A module defines ``read_annotations(context)``; ``serialize_annotations(annotations, context)`` if
the format is writable; ``can_read(context)`` if other formats share its suffix; and
``is_label_file(context)`` if some of its files are to be passed over in a directory. A writer may
define ``list_unsupported_features(annotations)``, and ``serialize_dataset`` to add files to its
directory.
"""

from dataclasses import dataclass
from enum import Flag, auto
from importlib import import_module
from pathlib import Path
from types import ModuleType

from napari_clm.core.errors import ClmError
from napari_clm.core.limits import MAX_LANDMARK_FILE_BYTES, MAX_SINGLE_SHAPE_FILE_BYTES


class FormatCapability(Flag):
    """What a format can hold besides positions."""

    NOTHING = 0
    NAMES = auto()
    GAPS = auto()  # Missing points, with the other points keeping their indices.
    FRACTIONS = auto()
    ESTIMATED = auto()
    ABSENT = auto()
    OUTLINES = auto()
    SCALE = auto()
    FRAMES = auto()
    INSTANCES = auto()
    PREDICTED = auto()  # Which points are unchecked predictions, and their review flag.
    ACCEPTED = auto()  # Which points a model placed and a person accepted.
    REVIEW_REASONS = auto()
    VOLUMES = auto()  # 3-D points.
    NOTES = auto()  # The free text of each image.
    VISITS = auto()  # Subjects, time points and groups.


@dataclass(frozen=True)
class Format:
    """A landmark format's entry in `FORMATS`.

    Attributes
    ----------
    capabilities
        None for a format that is only read.
    per_image
        Each image has a file of its own.
    coordinate_options
        The fields of `FormatOptions` that change what its coordinates mean.
    """

    name: str
    title: str
    module_name: str
    suffixes: tuple[str, ...]
    capabilities: FormatCapability | None = None
    per_image: bool = False
    coordinate_options: tuple[str, ...] = ()

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__package__}.codecs.{self.module_name}")

    @property
    def max_bytes(self) -> int:
        is_single_shape = self.per_image and FormatCapability.FRAMES not in (
            self.capabilities or FormatCapability.NOTHING
        )
        embeds_image = self.name == "labelme"
        return (
            MAX_SINGLE_SHAPE_FILE_BYTES
            if is_single_shape and not embeds_image
            else MAX_LANDMARK_FILE_BYTES
        )

    @property
    def is_dataset(self) -> bool:
        """Whether an export's directory has more than landmarks, including copies of the images."""
        return hasattr(self.module, "serialize_dataset")

    def can_write(self, ndim: int) -> bool:
        """Return whether the format can be written, with points of `ndim` coordinates."""
        if self.capabilities is None:
            return False
        return ndim == 2 or FormatCapability.VOLUMES in self.capabilities

    def matches_suffix(self, path: Path) -> bool:
        """Return whether `path` ends with one of `suffixes`, in any letter case."""
        return path.name.lower().endswith(self.suffixes)


TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_C = FormatCapability
_BASIC = _C.GAPS | _C.FRACTIONS
_MARKUPS = _C.NAMES | _C.ABSENT | _C.VOLUMES
_PROVENANCE = _C.PREDICTED | _C.ACCEPTED | _C.REVIEW_REASONS

# Where suffixes are shared, the first format whose `can_read` accepts the file is used.
# fmt: off
FORMATS = {entry.name: entry for entry in (
    Format("stereomorph", "StereoMorph shapes", "stereomorph", (".txt",), per_image=True),
    Format("csv", "napari-clm CSV", "long_csv", TABLE_SUFFIXES, ~(_C.OUTLINES | _C.SCALE)),
    Format("deeplabcut", "DeepLabCut CSV", "deeplabcut", TABLE_SUFFIXES,
           _C.NAMES | _C.INSTANCES | _C.PREDICTED | _BASIC),
    Format("napari", "napari points CSV", "napari_csv", TABLE_SUFFIXES,
           _C.NAMES | _C.FRAMES | _C.VOLUMES | _PROVENANCE | _BASIC, per_image=True),
    Format("yolo", "YOLO pose", "yolo", (".txt",),
           _C.NAMES | _C.ESTIMATED | _C.INSTANCES | _BASIC, per_image=True),
    Format("sleap", "SLEAP analysis CSV", "sleap_csv", TABLE_SUFFIXES),
    Format("via", "VGG Image Annotator", "via", (".json", *TABLE_SUFFIXES)),
    Format("slicer-table", "Slicer point table", "slicer_table", TABLE_SUFFIXES, per_image=True,
           coordinate_options=("units",)),
    Format("isbi", "ISBI 2015 text", "isbi", (".txt",), per_image=True),
    Format("imagej-results", "ImageJ Results", "imagej_results", TABLE_SUFFIXES,
           coordinate_options=("units",)),
    Format("wide-csv", "wide CSV", "wide_csv", TABLE_SUFFIXES,
           _C.NAMES | _C.VOLUMES | _PROVENANCE | _BASIC, coordinate_options=("y_axis", "units")),
    Format("tps", "TPS", "tps", (".tps",),
           _C.SCALE | _C.INSTANCES | _C.VOLUMES | _PROVENANCE | _BASIC,
           coordinate_options=("scale_unit",)),
    Format("pts", "pts", "pts", (".pts",), _BASIC, per_image=True, coordinate_options=("origin",
           "units")),
    Format("ljson", "menpo ljson", "ljson", (".ljson",),
           _C.NAMES | _C.OUTLINES | _PROVENANCE | _BASIC, per_image=True),
    Format("asf", "AAM-API asf", "asf", (".asf",), per_image=True),
    Format("dlib", "dlib XML", "dlib_xml", (".xml",),
           _C.NAMES | _C.GAPS | _C.INSTANCES | _PROVENANCE),
    Format("cvat", "CVAT XML", "cvat", (".xml",)),
    Format("label-studio", "Label Studio JSON", "label_studio", (".json",)),
    Format("slicer", "Slicer markups", "slicer_json", (".mrk.json", ".json"),
           _MARKUPS | _PROVENANCE | _BASIC,
           per_image=True, coordinate_options=("units",)),
    Format("fcsv", "Slicer fcsv", "slicer_fcsv", (".fcsv",),
           _MARKUPS | _PROVENANCE | _BASIC,
           per_image=True, coordinate_options=("units",)),
    Format("coco", "COCO keypoints", "coco", (".json",),
           _C.NAMES | _C.ESTIMATED | _C.OUTLINES | _C.INSTANCES | _PROVENANCE | _BASIC),
    Format("labelme", "labelme", "labelme", (".json",),
           _C.NAMES | _C.INSTANCES | _PROVENANCE | _BASIC, per_image=True),
    Format("imagej-zip", "ImageJ ROI set", "imagej_roi", (".zip",),
           _C.NAMES | _C.FRAMES | _PROVENANCE | _BASIC, per_image=True),
    Format("imagej-roi", "ImageJ ROI", "imagej_roi", (".roi",), _C.FRACTIONS | _PROVENANCE,
           per_image=True),
)}
# fmt: on


def get_format(name: str) -> Format:
    """Return the format called `name`, in any letter case; or raise `ClmError`."""
    if name.lower() not in FORMATS:
        raise ClmError(f"There is no format {name!r}. Choose from {', '.join(FORMATS)}.")
    return FORMATS[name.lower()]
