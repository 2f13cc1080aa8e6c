"""Assemble DICOM slices into volumes, by their position in the patient (PS3.3 C.7.6.2)."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_clm.core.display_window import DisplayWindow
from napari_clm.core.errors import FileError
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import VOLUME_CALIBRATION
from napari_clm.io.images.pixels import stack_slices
from napari_clm.io.images.reader import ImageHeader, Pixels, VolumeReader, make_volume_affine

DIRECTION_TOLERANCE = 1e-3  # Direction cosines are decimal strings, often of few digits.
SAME_POSITION_MM = 1e-3
# A slice may deviate from an even stack by the rounding of its position, but by less than the
# third of a step that a missing slice causes at least.
MAX_DEVIATION_MM, MAX_DEVIATION_STEPS = 0.11, 0.25


@dataclass(frozen=True, slots=True)
class DicomSlice:
    """The geometry of one frame of a DICOM file.

    Attributes
    ----------
    series_key, instance_key : bytes
        Equal for frames of one series, and for copies of one file.
    position, cosines, spacing : tuple of float
        Image Position (Patient), Image Orientation (Patient) and Pixel Spacing.
    acquisition_order : tuple of float
        Sorts the frames at one position into time points.
    """

    path: Path
    frame: int
    series_key: bytes
    instance_key: bytes
    shape: tuple[int, int]
    position: tuple[float, ...]
    cosines: tuple[float, ...]
    spacing: tuple[float, float]
    acquisition_order: tuple[float, ...]
    modality: str
    window: DisplayWindow | None

    @property
    def label(self) -> str:
        """The file's name, and the frame index if it is not the first."""
        return f"{self.path.name} frame {self.frame}" if self.frame else self.path.name

    def is_parallel_to(self, other: DicomSlice) -> bool:
        """Return whether both slices have the same orientation."""
        pairs = zip(self.cosines, other.cosines, strict=True)
        return all(abs(first - second) <= DIRECTION_TOLERANCE for first, second in pairs)


type FrameDecoder = Callable[[Path, list[int]], Iterable[Pixels]]


class DicomSeries(VolumeReader):
    """Parallel slices of one series. If every position is repeated, there is a volume for each.

    Parameters
    ----------
    path : Path
        The directory or file that errors name.
    slices : sequence of DicomSlice
    decode_frames : callable
        Decodes the frames with the given indices of a file.
    """

    def __init__(
        self, path: Path, slices: Sequence[DicomSlice], decode_frames: FrameDecoder
    ) -> None:
        super().__init__(path)
        self._decode_frames = decode_frames
        self._slices_by_position = _group_by_position(slices)
        counts = {len(group) for group in self._slices_by_position}
        self._volume_count = counts.pop() if len(counts) == 1 else 1

    def count_volumes(self) -> int:
        return self._volume_count

    def read_volume_header(self, frame: int) -> ImageHeader:
        slices = self._get_slices(frame)
        first, middle = slices[0], slices[len(slices) // 2]
        column_direction, row_direction = np.reshape(first.cosines, (2, 3))
        height, width = first.spacing
        steps = [column_direction * width, row_direction * height, self._compute_step(slices)]
        return ImageHeader(
            (len(slices), *first.shape),
            self._volume_count,
            VOLUME_CALIBRATION,
            affine=make_volume_affine(steps, first.position),
            modality=middle.modality,
            window=middle.window,
        )

    def read_volume(self, frame: int) -> Pixels:
        slices = self._get_slices(frame)
        return stack_slices(self._iter_pixels(slices), len(slices))

    def _iter_pixels(self, slices: Sequence[DicomSlice]) -> Iterator[Pixels]:
        for path, group in itertools.groupby(slices, lambda member: member.path):
            yield from self._decode_frames(path, [member.frame for member in group])

    def _get_slices(self, frame: int) -> list[DicomSlice]:
        """Return the slices of the volume `frame`, sorted along the normal."""
        for group in self._slices_by_position:
            orders = {member.acquisition_order for member in group}
            if not len(group) == len(orders) == self._volume_count and len(group) > 1:
                raise FileError(
                    self.path,
                    f"has slices at the same position, {group[0].label} and {group[1].label}, "
                    "that do not form whole time points; remove the extra or add the missing ones",
                )
        slices = [group[frame] for group in self._slices_by_position]
        first = slices[0]
        for member in slices:
            if member.shape != first.shape or not np.allclose(member.spacing, first.spacing, 1e-4):
                raise FileError(
                    self.path,
                    f"has slices of different size or pixel spacing, {first.label} and "
                    f"{member.label}; put each stack in its own directory",
                )
        return slices

    def _compute_step(self, slices: Sequence[DicomSlice]) -> FloatArray:
        """Return the LPS offset between adjacent slices; not along the normal if tilted."""
        positions = np.array([member.position for member in slices])
        step: FloatArray = (positions[-1] - positions[0]) / (len(slices) - 1)
        expected = positions[0] + np.arange(len(slices))[:, None] * step
        tolerance = min(MAX_DEVIATION_MM, MAX_DEVIATION_STEPS * float(np.linalg.norm(step)))
        if np.linalg.norm(positions - expected, axis=1).max() <= tolerance:
            return step
        offsets = np.diff(positions, axis=0)
        median = np.quantile(offsets, 0.5, axis=0, method="nearest")
        index = int(np.linalg.norm(offsets - median, axis=1).argmax())
        raise FileError(
            self.path,
            f"has missing or unevenly spaced slices: {slices[index].label} and "
            f"{slices[index + 1].label} are {np.linalg.norm(offsets[index]):.4g} mm apart, and "
            f"others {np.linalg.norm(median):.4g} mm; add the missing files, or resample the "
            "series to NIfTI",
        )


def group_stacks(slices: Iterable[DicomSlice]) -> list[list[DicomSlice]]:
    """Group `slices` by series and orientation, omitting groups that lie in a single plane."""
    stacks_by_series: dict[bytes, list[list[DicomSlice]]] = defaultdict(list)
    for member in slices:
        stacks = stacks_by_series[member.series_key]
        if stack := next((stack for stack in stacks if member.is_parallel_to(stack[0])), None):
            stack.append(member)
        else:
            stacks.append([member])
    return [
        stack
        for stacks in stacks_by_series.values()
        for stack in stacks
        if len(_group_by_position(stack)) > 1
    ]


def _group_by_position(slices: Sequence[DicomSlice]) -> list[list[DicomSlice]]:
    """Group parallel `slices` by plane, sorted along the normal. Copies of a file are omitted."""
    distinct = {
        (member.instance_key, member.frame, member.position, member.acquisition_order): member
        for member in reversed(slices)
    }
    members = list(distinct.values())
    normal = np.cross(slices[0].cosines[:3], slices[0].cosines[3:])
    heights = np.array([member.position for member in members]) @ normal
    order = np.argsort(heights)
    boundaries = np.flatnonzero(np.diff(heights[order]) > SAME_POSITION_MM) + 1
    return [
        sorted((members[index] for index in indices), key=lambda member: member.acquisition_order)
        for indices in np.split(order, boundaries)
    ]
