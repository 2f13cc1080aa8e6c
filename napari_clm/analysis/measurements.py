"""Compute the measurements of a scheme, in 2-D or 3-D, for one image or many at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_clm.analysis.geometry import (
    SchemeGeometry,
    compute_angle,
    compute_direction,
    compute_length,
    compute_normal,
    compute_offset,
    compute_side,
    mask_zero,
    project_to_line,
)
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.scheme import Measurement, Norm, Scheme
from napari_clm.core.scheme_kinds import KINDS, MeasurementKind, Quantity

_SELECTION_SUFFIXES = {"minimum": "from", "maximum": "from", "cobb_angle": "end vertebrae"}


@dataclass(frozen=True, eq=False)
class MeasurementResult:
    """One measurement on one image.

    Attributes
    ----------
    value : float
        NaN where a point is missing, or the geometry is degenerate (a zero-length arm).
    norm : Norm or None
        None also for a value in pixels, which cannot be compared with one.
    selection : str
        The operand that attains a minimum or maximum, or a Cobb angle's endplates; else empty.
    """

    name: str
    value: float
    unit: str
    source: CalibrationSource
    norm: Norm | None = None
    selection: str = ""

    @property
    def text(self) -> str:
        """The value as it is shown: "82.1°", "64.0 mm", "0.472"; empty where there is none."""
        if math.isnan(self.value):
            return ""
        if not self.unit:
            return f"{self.value:z.3f}"
        return f"{self.value:z.1f}{'' if self.unit == '°' else ' '}{self.unit}"


class MeasurementArrays(NamedTuple):
    """The measurements of m images.

    Attributes
    ----------
    values : (m, k) array
        In the order of `Scheme.measurements`, and in each image's `Calibration.unit`.
    selections : dict
        `MeasurementResult.selection` of each image, by the name of each measurement that has one.
    """

    values: FloatArray
    selections: dict[str, list[str]]


def measure_images(
    scheme: Scheme,
    points: FloatArray | Sequence[FloatArray],
    calibrations: Sequence[Calibration | None],
) -> MeasurementArrays:
    """Compute each measurement of `scheme` on m images, vectorized over the images.

    Parameters
    ----------
    scheme : Scheme
    points : (m, n, ndim) array
        (row, column) in pixels, or world (x, y, z); NaN where missing.
    calibrations : sequence of Calibration or None
        One for each image. An image with None has no values.
    """
    points = np.reshape(points, (len(calibrations), len(scheme), scheme.ndim))
    scales = [get_axis_scales(calibration, scheme.ndim) for calibration in calibrations]
    geometry = SchemeGeometry(scheme, points * np.reshape(scales, (-1, 1, scheme.ndim)))
    values: dict[str, FloatArray] = {}
    selections = {}
    for measurement in scheme.measurements:
        if KINDS[measurement.kind].namespace == "measurement":
            operands = [values[name] for name in measurement.of]
        else:
            operands = geometry.get_operands(measurement)
        value = values[measurement.name] = _MEASURE_FUNCTIONS[measurement.kind](*operands)
        if KINDS[measurement.kind].namespace != "measurement":
            for index, calibration in enumerate(calibrations):
                if calibration and calibration.regions and not np.isnan(value[index]):
                    value[index] = _measure_in_region(
                        measurement, scheme, points[index], calibration
                    )
        if measurement.kind in _SELECTION_SUFFIXES:
            names = _list_selections(measurement, scheme, operands)
            selections[measurement.name] = np.where(np.isnan(value), "", names).tolist()
    matrix = np.reshape(list(values.values()), (len(values), len(points))).T
    return MeasurementArrays(matrix, selections)


def measure_image(
    scheme: Scheme, points: FloatArray, calibration: Calibration | None = None
) -> list[MeasurementResult]:
    """Compute each measurement of `scheme` on one image.

    Parameters
    ----------
    scheme : Scheme
    points : (n, ndim) array
        (row, column) in pixels, or world (x, y, z); NaN where missing.
    calibration : Calibration, optional
        By default uncalibrated and isotropic.

    Returns
    -------
    list of MeasurementResult
        In the order of `scheme.measurements`.
    """
    calibration = calibration or Calibration()
    [values], selections = measure_images(scheme, [points], [calibration])
    results = []
    for measurement, value in zip(scheme.measurements, values.tolist(), strict=True):
        unit = get_quantity_unit(scheme.quantities[measurement.name], calibration.unit)
        norm = None if unit.startswith("px") else measurement.norm
        [selection] = selections.get(measurement.name, [""])
        results.append(
            MeasurementResult(measurement.name, value, unit, calibration.source, norm, selection)
        )
    return results


def get_axis_scales(calibration: Calibration | None, ndim: int) -> FloatArray:
    """Return the (ndim,) factors from point coordinates to `calibration.unit`; NaN for None.

    An isotropic calibration, such as the default, applies to any `ndim`.
    """
    if calibration is None:
        return np.full(ndim, np.nan)
    scales = calibration.unit_spacing
    return np.full(ndim, scales[0]) if len(set(calibration.spacing)) == 1 else scales


def get_quantity_unit(quantity: Quantity, length_unit: str) -> str:
    """Return the unit of `quantity` when lengths are in `length_unit`."""
    return {"length": length_unit, "area": f"{length_unit}²", "angle": "°", "ratio": ""}[quantity]


def get_selection_columns(scheme: Scheme) -> dict[str, str]:
    """Return the table heading for each key of `MeasurementArrays.selections`."""
    return {
        measurement.name: f"{measurement.name} ({_SELECTION_SUFFIXES[measurement.kind]})"
        for measurement in scheme.measurements
        if measurement.kind in _SELECTION_SUFFIXES
    }


def find_side_landmark(scheme: Scheme, points: FloatArray, line_names: Sequence[str]) -> str | None:
    """Choose the last operand of a `signed_angle`.

    Parameters
    ----------
    scheme : Scheme
    points : (n, 2) array
        The landmarks of one image in isotropic coordinates, NaN where missing.
    line_names : sequence of str
        The operands that define the two lines.

    Returns
    -------
    str or None
        The landmark farthest from the first line on the second line's side, so
        that diverging lines have a positive angle. If the lines cross, the farthest on either
        side. None if a line is missing or no landmark is off the first line.
    """
    angle = Measurement(name="angle", kind="angle", of=tuple(line_names))
    first_line, second_line = SchemeGeometry(scheme, points).get_operands(angle)
    start_offset, end_offset = compute_offset(second_line, first_line)
    if np.isnan(start_offset + end_offset):
        return None
    offsets = compute_offset(points, first_line)
    distances = offsets * np.sign(end_offset) if start_offset * end_offset > 0 else abs(offsets)
    index = int(np.nanargmax(distances))
    return scheme.landmarks[index] if mask_zero(distances[index]) > 0 else None


def compute_endplate_angles(*endplates: FloatArray) -> tuple[FloatArray, list[tuple[int, int]]]:
    """Compute the candidates for a Cobb angle.

    Parameters
    ----------
    *endplates : (..., 2, 2) arrays
        The upper and then the lower endplate of each vertebra, from the top down.

    Returns
    -------
    angles : (p, ...) array
        In degrees, between each upper endplate and the lower endplate of each vertebra below.
    pairs : list of (int, int)
        The p pairs of indices into `endplates`.
    """
    count = len(endplates)
    pairs = [(upper, lower) for upper in range(0, count, 2) for lower in range(upper + 3, count, 2)]
    directions = compute_direction(np.array(endplates))
    return compute_angle(*directions[np.transpose(pairs)]), pairs


def _list_selections(
    measurement: Measurement, scheme: Scheme, operands: list[FloatArray]
) -> list[str]:
    """Name the operands that attain the value on each image; the first ones if there is a tie."""
    names = ["-".join(group) for group in scheme.group_operands(measurement)]
    candidates = np.array(operands)
    if measurement.kind == "cobb_angle":
        candidates, pairs = compute_endplate_angles(*operands)
        names = [f"{names[upper]} to {names[lower]}" for upper, lower in pairs]
    sign = -1 if measurement.kind == "minimum" else 1
    return [names[index] for index in np.argmax(sign * candidates, axis=0)]


def _measure_in_region(
    measurement: Measurement, scheme: Scheme, points: FloatArray, calibration: Calibration
) -> float:
    """Return the value at the scale of the operands' ultrasound region; NaN if they share none."""
    names = filter(scheme.index_by_name.__contains__, scheme.list_dependencies(measurement))
    region_calibration = calibration.resolve_for_points(
        points[scheme.get_indices(names)], allow_depth_only=measurement.kind == "distance"
    )
    if region_calibration.unit != calibration.unit:
        return math.nan
    geometry = SchemeGeometry(scheme, points * region_calibration.unit_spacing)
    return float(_MEASURE_FUNCTIONS[measurement.kind](*geometry.get_operands(measurement)))


def _measure_angle(first: FloatArray, second: FloatArray) -> FloatArray:
    return compute_angle(compute_direction(first), compute_direction(second))


def _measure_signed_angle(
    first: FloatArray, second: FloatArray, side_point: FloatArray
) -> FloatArray:
    """Measure -180 to 180 degrees, positive towards the side of `first` that has `side_point`.

    Mirroring negates both the rotation and that side, so their product is invariant. The four
    points of the lines cannot supply the side: where the lines cross, they have none.
    """
    direction = compute_direction(second)
    sine = np.vecdot(direction, compute_normal(first)) * compute_side(side_point, first)
    return np.degrees(np.arctan2(sine, np.vecdot(direction, compute_direction(first))))


def _apply_side(values: FloatArray, flat: FloatArray, side_point: FloatArray | None) -> FloatArray:
    """Make `values`, signed along the normal of `flat`, negative towards `side_point`."""
    return abs(values) if side_point is None else -values * compute_side(side_point, flat)


def _measure_flat_distance(
    point: FloatArray, flat: FloatArray, side_point: FloatArray | None = None
) -> FloatArray:
    """Measure the distance to a line or plane."""
    if flat.shape[-2:] == (2, 3):  # A line in 3-D has no normal.
        return compute_length(point - project_to_line(point, flat))
    return _apply_side(compute_offset(point, flat), flat, side_point)


def _measure_line_plane_angle(
    line: FloatArray, plane: FloatArray, side_point: FloatArray | None = None
) -> FloatArray:
    elevation = 90 - compute_angle(compute_direction(line), compute_normal(plane))
    return _apply_side(elevation, plane, side_point)


def _measure_plane_angle(first: FloatArray, second: FloatArray) -> FloatArray:
    angle = compute_angle(compute_normal(first), compute_normal(second))
    return np.minimum(angle, 180 - angle)


def _measure_area(path: FloatArray) -> FloatArray:
    """Measure the polygon's area with the shoelace formula."""
    next_points = np.roll(path, -1, axis=-2)
    cross_products = path[..., 0] * next_points[..., 1] - path[..., 1] * next_points[..., 0]
    return np.asarray(abs(cross_products.sum(axis=-1)) / 2)


_MEASURE_FUNCTIONS: dict[MeasurementKind, Callable[..., FloatArray]] = {
    "distance": lambda start, end: compute_length(end - start),
    "angle": _measure_angle,
    "signed_angle": _measure_signed_angle,
    "line_distance": _measure_flat_distance,
    "distance_along": lambda start, end, line: np.vecdot(end - start, compute_direction(line)),
    "plane_distance": _measure_flat_distance,
    "line_plane_angle": _measure_line_plane_angle,
    "plane_angle": _measure_plane_angle,
    "cobb_angle": lambda *endplates: compute_endplate_angles(*endplates)[0].max(axis=0),
    "length": lambda path: compute_length(np.diff(path, axis=-2)).sum(axis=-1),
    "area": _measure_area,
    "width": lambda path: np.ptp(path[..., 1], axis=-1),
    "ratio": lambda numerator, denominator: numerator / mask_zero(denominator),
    "difference": np.subtract,
    "sum": lambda *values: np.sum(values, axis=0),
    "minimum": lambda *values: np.min(values, axis=0),
    "maximum": lambda *values: np.max(values, axis=0),
}
