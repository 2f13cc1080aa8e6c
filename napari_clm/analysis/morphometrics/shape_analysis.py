"""The result of a shape analysis, from which its tests, tables and figures are derived."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from napari_clm.analysis.morphometrics import effects, procrustes, tables
from napari_clm.analysis.morphometrics.covariates import Covariates
from napari_clm.analysis.morphometrics.deformation import Deformation
from napari_clm.analysis.morphometrics.effects import (
    DEFAULT_PERMUTATIONS,
    GroupComparison,
    ShapeRegression,
)
from napari_clm.analysis.morphometrics.imputation import impute_points
from napari_clm.analysis.morphometrics.sample import ShapeSample
from napari_clm.analysis.morphometrics.scatter import Scatter, split_series
from napari_clm.analysis.morphometrics.sliding import (
    SlidingCriterion,
    list_sliding_segments,
    slide_semilandmarks,
)
from napari_clm.analysis.study_statistics import format_record_name
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.progress import Progress, ignore_progress, scale_progress

if TYPE_CHECKING:
    import pandas as pd

MODE_STANDARD_DEVIATIONS = 2
SIZE_VARIABLES = ("centroid_size", "log_centroid_size")
# A shape is reported as mirrored if reflection shortens its distance to a typical one this much.
REFLECTION_DISTANCE_RATIO = 3


@dataclass(frozen=True, eq=False)
class ShapeAnalysis:
    """Procrustes coordinates and principal components, with one row for each image.

    Attributes
    ----------
    sample : ShapeSample
        The images, with their provenance and their points before the analysis.
    coordinates : (images, landmarks, ndim) array
        Centered, of centroid size 1, and rotated to fit `mean_shape`. In 2-D, y points up.
    mean_shape : (landmarks, ndim) array
    centroid_sizes : (images,) array
        In `size_unit`. NaN for an uncalibrated image among calibrated ones.
    size_unit : str
        "mm" or "px".
    scores : (images, components) array
        Principal component scores, in units of Procrustes distance.
    modes : (components, landmarks, ndim) array
        The orthonormal principal components.
    covariates : Covariates
    notes : tuple of str
        Messages about what was left out, imputed or not matched.
    input_paths : tuple of Path
        The files that no output may replace.
    """

    sample: ShapeSample
    coordinates: FloatArray
    mean_shape: FloatArray
    centroid_sizes: FloatArray
    size_unit: str
    scores: FloatArray
    modes: FloatArray
    covariates: Covariates
    notes: tuple[str, ...]
    input_paths: tuple[Path, ...] = ()

    @classmethod
    def from_sample(
        cls,
        sample: ShapeSample,
        covariates: Covariates,
        criterion: SlidingCriterion | None = None,
        progress: Progress = ignore_progress,
    ) -> Self:
        """Impute the missing points, slide semilandmarks by `criterion`, align and decompose."""
        shapes = impute_points(sample.shapes, scale_progress(progress, 0, 0.2))
        sizes = procrustes.compute_centroid_sizes(shapes)
        if criterion is not None:
            if not (segments := list_sliding_segments(sample.scheme)):
                raise ClmError(
                    "No landmark can slide: the scheme needs an outline with points that are "
                    "neither its anchors nor its ends."
                )
            sliding_progress = scale_progress(progress, 0.2, 0.8)
            shapes = slide_semilandmarks(shapes, segments, criterion, sliding_progress)
        progress(0.8, "Aligning shapes")
        coordinates, mean = procrustes.align_shapes(shapes)
        progress(0.9, "Computing principal components")
        scores, modes = procrustes.compute_principal_components(coordinates, mean)
        if not len(modes):
            raise ClmError(f"All {len(shapes):,} images have the same shape.")
        units = np.array([calibration.unit for calibration in sample.calibrations])
        unit = "mm" if "mm" in units else "px"
        # If half of the shapes are mirrored, the mean is equally far from both halves.
        typical_shape = coordinates[np.linalg.norm(coordinates - mean, axis=(1, 2)).argmin()]
        distances, mirror_distances = (
            procrustes.compute_procrustes_distances(candidates, typical_shape)
            for candidates in (coordinates, coordinates[..., ::-1])  # Reversed axes: a reflection.
        )
        masks_by_message = {
            "Missing points were imputed on": np.isnan(sample.shapes).any(axis=(1, 2)),
            "No centroid size, since they are uncalibrated and the others are in mm": units != unit,
            "These look like mirror images of the others; mark them as mirrored in their "
            "project": REFLECTION_DISTANCE_RATIO * mirror_distances < distances,
        }
        names = list(map(format_record_name, sample.records))
        notes = (
            f"{message}: {format_name_list([names[i] for i in mask.nonzero()[0]])}."
            for message, mask in masks_by_message.items()
            if mask.any()
        )
        sizes = np.where(units == unit, sizes, np.nan)
        all_notes = (*sample.notes, *notes, *covariates.notes)
        return cls(sample, coordinates, mean, sizes, unit, scores, modes, covariates, all_notes)

    def __repr__(self) -> str:
        return "ShapeAnalysis({} images, {} landmarks, {}-D)".format(*self.coordinates.shape)

    @cached_property
    def variances(self) -> FloatArray:
        """The (components,) variances of the scores."""
        return np.asarray(self.scores.var(axis=0, ddof=1))

    @property
    def variance_explained(self) -> FloatArray:
        """Each principal component's fraction of the total variance."""
        return np.asarray(self.variances / self.variances.sum())

    def to_table(self, components: int | None = None) -> pd.DataFrame:
        """Return the table of the `shape` command, with the first `components` scores, or all."""
        return tables.build_data_frame(self, components)

    def write_table(self, path: Path | str, components: int | None = None) -> None:
        """Write `to_table` as .csv or .xlsx."""
        tables.write_shape_table(self, Path(path), components)

    def write_variance(self, path: Path | str) -> None:
        """Write `variances` and `variance_explained` as .csv or .xlsx, a row for each component."""
        tables.write_variance_table(self, Path(path))

    def write_morphoj(self, path: Path | str) -> None:
        """Write MorphoJ's row/column format: an identifier, then coordinates in `size_unit`."""
        tables.write_morphoj_table(self, Path(path))

    def get_values(self, variable: str) -> FloatArray:
        """Return the (images,) values of "PC1", ..., one of `SIZE_VARIABLES`, or a covariate."""
        if (component := self._parse_component(variable)) is not None:
            return self.scores[:, component]
        if variable in SIZE_VARIABLES:
            is_log = variable.startswith("log")
            return np.log(self.centroid_sizes) if is_log else self.centroid_sizes
        return self.covariates.parse_values(variable)

    def compare_groups(
        self,
        column: str,
        permutations: int = DEFAULT_PERMUTATIONS,
        progress: Progress = ignore_progress,
    ) -> GroupComparison:
        """Compare the mean shapes of the groups that the covariate `column` defines."""
        subjects, labels = self.covariates.subjects, self.covariates.get_cells(column)
        return effects.compare_groups(self.scores, subjects, column, labels, permutations, progress)

    def regress_shape(
        self,
        variable: str = "log_centroid_size",
        permutations: int = DEFAULT_PERMUTATIONS,
        progress: Progress = ignore_progress,
    ) -> ShapeRegression:
        """Regress shape on one of `SIZE_VARIABLES`, or on a numeric covariate."""
        if self._parse_component(variable) is not None:
            raise ClmError(f"{variable} is computed from shape; regress on size or a covariate.")
        subjects, values = self.covariates.subjects, self.get_values(variable)
        return effects.regress_shape(
            self.scores, subjects, variable, values, permutations, progress
        )

    def get_mode_deformation(self, component: str = "PC1") -> Deformation:
        """Return the change from the mean shape to +2 standard deviations along `component`."""
        if (index := self._parse_component(component)) is None:
            raise ClmError(f"The components are PC1 to PC{len(self.modes)}, got {component!r}.")
        scores = np.zeros(len(self.modes))
        scores[index] = MODE_STANDARD_DEVIATIONS * np.sqrt(self.variances[index])
        title = f"{self._format_label(component)}: mean → +{MODE_STANDARD_DEVIATIONS} SD"
        return self._make_deformation(title, np.zeros_like(scores), scores)

    def get_group_deformation(
        self, comparison: GroupComparison, pair: Sequence[str] | None = None
    ) -> Deformation:
        """Return the change between the means of two groups; by default, the most distant two."""
        farthest = max(comparison.pairs, key=lambda difference: difference.distance)
        names, means = pair or (farthest.first, farthest.second), comparison.mean_scores
        if len(names) != 2 or not set(names) <= set(means):
            raise ClmError(f"pair must be two of {', '.join(means)}, got {names!r}.")
        title = f"{comparison.variable}: {names[0]} → {names[1]}"
        return self._make_deformation(title, means[names[0]], means[names[1]])

    def get_regression_deformation(self, regression: ShapeRegression) -> Deformation:
        """Return the predicted change from the variable's least value to its greatest."""
        low, high = np.nanmin(regression.values), np.nanmax(regression.values)
        start, end = (regression.intercept + value * regression.slope for value in (low, high))
        return self._make_deformation(f"{regression.variable}: {low:.4g} → {high:.4g}", start, end)

    def get_scatter(self, x: str = "PC1", y: str = "PC2", color: str | None = None) -> Scatter:
        """Plot two variables of `get_values`, colored by the covariate `color`."""
        cells = None if color is None else self.covariates.get_cells(color)
        return Scatter(
            x_label=self._format_label(x),
            y_label=self._format_label(y),
            x=self.get_values(x),
            y=self.get_values(y),
            legend_title=color or "",
            series=split_series(cells, len(self.scores)),
            has_equal_scales=None not in map(self._parse_component, (x, y)),
        )

    def get_regression_scatter(
        self, regression: ShapeRegression, color: str | None = None
    ) -> Scatter:
        """Plot the regression scores against the variable, colored by the covariate `color`."""
        scatter = self.get_scatter(regression.variable, "PC1", color)
        return replace(scatter, y_label="regression score", y=regression.scores)

    def _make_deformation(self, title: str, start: FloatArray, end: FloatArray) -> Deformation:
        reference, target = self.mean_shape + np.tensordot([start, end], self.modes, axes=1)
        return Deformation(title, self.sample.scheme, reference, target)

    def _parse_component(self, variable: str) -> int | None:
        """Return the 0-based index of a name such as "PC1", or None for any other variable."""
        if not (match := re.fullmatch(r"PC([0-9]{1,9})", variable)):
            return None
        if not 1 <= int(match[1]) <= len(self.modes):
            raise ClmError(f"There is no {variable}; the last component is PC{len(self.modes)}.")
        return int(match[1]) - 1

    def _format_label(self, variable: str) -> str:
        if (index := self._parse_component(variable)) is not None:
            return f"{variable} ({self.variance_explained[index]:.1%})"
        return f"{variable} ({self.size_unit})" if variable in SIZE_VARIABLES else variable
