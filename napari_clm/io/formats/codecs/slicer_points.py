"""3D Slicer's control points, and the markers that an export puts in their descriptions."""

from collections.abc import Sequence
from dataclasses import dataclass

from napari_clm.core.frozen_model import FloatArray
from napari_clm.io.formats.provenance import POINT_FIELDS

TO_LPS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}

# Slicer puts an image without a patient position at the origin, with frame k at z = k. Its spacing
# is the one that ITK reads from the file ("file"), or else 1 ("px"), unless the user has typed the
# true pixel size ("mm"). Markups do not record it, so an export states it in each description.
SPACING_PREFIX = "napari-clm: image spacing: "
# Earlier exports state "px" or "mm" along the upright image's axes.
UPRIGHT_SPACING_PREFIX = "napari-clm: spacing in "
VOLUME_MARKER = "napari-clm: 3-D"  # On 3-D points that could be taken for those of a slice.
DESCRIPTION_SEPARATOR = "; "  # Between the user's text, the markers and the provenance fields.


@dataclass(frozen=True)
class ControlPoint:
    """A markups point. `position` is (3,) in LPS millimeters, and NaN if it is undefined."""

    label: str
    position: FloatArray
    description: str = ""
    skipped: bool = False


def get_user_description(point: ControlPoint) -> str:
    """Return the description of `point` up to the first marker or provenance field."""
    text = point.description
    for prefix in ("napari-clm: ", *(f"{name}: [" for name in POINT_FIELDS)):
        text = text.partition(prefix)[0]
    return text.removesuffix(DESCRIPTION_SEPARATOR).strip()


def read_spacing_descriptions(points: Sequence[ControlPoint]) -> set[tuple[str, str]]:
    """Return the distinct (prefix, units) that the points' descriptions state."""
    return {
        (prefix, units)
        for point in points
        for prefix in (SPACING_PREFIX, UPRIGHT_SPACING_PREFIX)
        for units in ("file", "px", "mm")
        if prefix + units in point.description.split(DESCRIPTION_SEPARATOR)
    }
