"""The measurements of a study's images as one matrix, in which each column has one unit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_clm.analysis.measurements import get_quantity_unit, measure_images
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import CalibrationSource
from napari_clm.core.scheme import Measurement, Norm, Scheme
from napari_clm.io.formats.records import Record


class StudyColumn(NamedTuple):
    """A measurement in one unit, which is empty for a ratio."""

    measurement: Measurement
    unit: str

    @property
    def heading(self) -> str:
        return f"{self.measurement.name} ({self.unit or 'ratio'})"

    @property
    def norm(self) -> Norm | None:
        """The measurement's norm; None for pixels, which cannot be compared with one."""
        return None if self.unit.startswith("px") else self.measurement.norm


@dataclass(frozen=True, eq=False)
class StudyMeasurements:
    """The values of m images. A length has two columns if only some images are calibrated.

    Attributes
    ----------
    scheme : Scheme
    records : tuple of Record
        Each with the `calibration` that it was measured with, or None if it has no values.
    columns : tuple of StudyColumn
    values : (m, k) array
        NaN where there is no value, or it is in another unit.
    selections : dict
        As in `MeasurementArrays`.
    """

    scheme: Scheme
    records: tuple[Record, ...]
    columns: tuple[StudyColumn, ...]
    values: FloatArray
    selections: dict[str, list[str]]

    @classmethod
    def from_records(cls, scheme: Scheme, records: Sequence[Record]) -> Self:
        """Measure each of `records` with its `calibration`."""
        calibrations = [record.calibration for record in records]
        points = [record.landmarks.points for record in records]
        values, selections = measure_images(scheme, points, calibrations)
        row_units = np.array([value.unit if value else "" for value in calibrations])
        length_units = sorted(set(row_units.tolist()) - {""}) or ["mm"]
        columns: dict[tuple[int, str], FloatArray] = {}
        for index, quantity in enumerate(scheme.quantities.values()):
            for length_unit in length_units:
                key = index, get_quantity_unit(quantity, length_unit)
                column = columns.setdefault(key, np.full(len(records), np.nan))
                np.copyto(column, values[:, index], where=row_units == length_unit)
        return cls(
            scheme,
            tuple(records),
            tuple(StudyColumn(scheme.measurements[index], unit) for index, unit in columns),
            np.reshape(list(columns.values()), (len(columns), len(records))).T,
            selections,
        )

    def select_columns(self, analysis: str | None) -> dict[int, StudyColumn]:
        """Return by index the columns of `analysis`, a key of `Scheme.analyses`; with None, all."""
        if analysis is not None and analysis not in (analyses := self.scheme.analyses):
            choices = f"choose from {', '.join(analyses)}" if analyses else "the scheme has none"
            raise ClmError(f"There is no analysis {analysis!r}; {choices}.")
        return {
            index: column
            for index, column in enumerate(self.columns)
            if analysis is None or analysis in column.measurement.analyses
        }

    def describe_calibrations(self) -> Iterator[str]:
        """Yield sentences on the units and the magnification of lengths, if there are lengths."""
        if not {"length", "area"} & set(self.scheme.quantities.values()):
            return
        pairs = [(r.image, r.calibration) for r in self.records if r.calibration]
        uncalibrated = [name for name, calibration in pairs if calibration.unit == "px"]
        if uncalibrated and len(uncalibrated) == len(pairs):
            yield "Lengths are in pixels, since no image is calibrated."
        elif uncalibrated:
            names = format_name_list(uncalibrated)
            yield f"Not calibrated, so their lengths are in separate columns, in pixels: {names}."
        corrections = [value.magnification for _, value in pairs if value.magnification]
        if corrections:
            factors = [f"{factor:g} ({source})" for factor, source in sorted(set(corrections))]
            yield (
                f"Lengths on {format_count(len(corrections), 'image')} are corrected for "
                f"magnification: {format_name_list(factors)}."
            )
        if magnified := [
            name
            for name, calibration in pairs
            if calibration.can_be_magnified and not calibration.magnification
            if corrections or calibration.source is CalibrationSource.DETECTOR
        ]:
            yield f"Not corrected for magnification: {format_name_list(magnified)}."
