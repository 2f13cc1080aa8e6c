"""How a project lists the volumes in its directory."""

from enum import StrEnum

from napari_clm.core.errors import ClmError
from napari_clm.core.scheme import Scheme


class VolumeMode(StrEnum):
    """What one entry of the image list is. The values are stored in projects."""

    VOLUMES = "volumes"  # A whole volume, with 3-D landmarks.
    SLICES = "slices"  # A slice that the rater has picked, with 2-D landmarks.
    FRAMES = "frames"  # Every image, slice and frame, with 2-D landmarks.

    @property
    def ndim(self) -> int:
        """The number of coordinates of a point."""
        return 3 if self is VolumeMode.VOLUMES else 2


def require_same_ndim(scheme: Scheme, project_scheme: Scheme) -> None:
    """Raise `ClmError` unless `scheme` has the dimension in which a project stores its points."""
    if scheme.ndim != project_scheme.ndim:
        raise ClmError(
            f"These landmarks are {scheme.ndim}-D, but the project's are {project_scheme.ndim}-D. "
            f"A scheme file for this project needs ndim = {project_scheme.ndim}."
        )
