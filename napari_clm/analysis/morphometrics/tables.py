"""The tables of a shape analysis."""

import re
from collections.abc import Iterable, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clm.analysis.morphometrics.covariates import Covariates
from napari_clm.analysis.study_statistics import format_record_name
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.review import format_reasons
from napari_clm.io.atomic import write_atomically
from napari_clm.io.tables import format_csv, write_table

if TYPE_CHECKING:
    import pandas as pd

    from napari_clm.analysis.morphometrics.shape_analysis import ShapeAnalysis

DECIMALS = 10
ROWS_PER_WRITE = 256
# MorphoJ splits a line at each of these, and knows no quotes.
MORPHOJ_SEPARATORS = re.compile(r'[,;|"\t\r\n]+ ?')


def build_data_frame(analysis: ShapeAnalysis, components: int | None) -> pd.DataFrame:
    """Return the shape table with the first `components` scores, or all."""
    import pandas as pd

    headings, values = _get_numeric_columns(analysis, components)
    frame = pd.concat(
        [pd.DataFrame(values, columns=headings), pd.DataFrame(_get_trailing_columns(analysis))],
        axis=1,
    )
    frame.insert(0, "image", [record.image for record in analysis.sample.records])
    return frame


def write_shape_table(analysis: ShapeAnalysis, path: Path, components: int | None) -> None:
    """Write the shape table as a workbook if the suffix of `path` is .xlsx, else as CSV."""
    if path.suffix.lower() == ".xlsx":
        write_table(build_data_frame(analysis, components), path, analysis.input_paths)
        return
    headings, values = _get_numeric_columns(analysis, components)
    trailing_columns = _get_trailing_columns(analysis)
    rows = (
        [record.image, *numbers.round(DECIMALS).tolist(), *cells]
        for record, numbers, *cells in zip(
            analysis.sample.records, values, *trailing_columns.values(), strict=True
        )
    )
    _write_rows(analysis, path, ["image", *headings, *trailing_columns], rows)


def write_variance_table(analysis: ShapeAnalysis, path: Path) -> None:
    """Write a row for each principal component, with its variance and its fraction of the total."""
    fractions = analysis.variance_explained
    headings = ("variance", "variance_explained", "cumulative")
    values = np.column_stack([analysis.variances, fractions, fractions.cumsum()]).tolist()
    rows = (
        {"component": f"PC{number}", **dict(zip(headings, row, strict=True))}
        for number, row in enumerate(values, 1)
    )
    write_table(rows, path, analysis.input_paths)


def write_morphoj_table(analysis: ShapeAnalysis, path: Path) -> None:
    """Write each image's aligned coordinates at its own size, so MorphoJ recovers that too."""
    if path.suffix.lower() == ".xlsx":
        raise FileError(path, "MorphoJ reads text files; use the suffix .txt or .csv")
    if np.isnan(analysis.centroid_sizes).any():
        raise FileError(
            path, "would mix mm and px; calibrate the other images, or give --pixel-size"
        )
    shapes = analysis.coordinates * analysis.centroid_sizes[:, None, None]
    rows = (
        [MORPHOJ_SEPARATORS.sub("_", format_record_name(record)), *shape.round(DECIMALS).flat]
        for record, shape in zip(analysis.sample.records, shapes, strict=True)
    )
    headings = [f"Coord{number}" for number in range(1, shapes[0].size + 1)]
    _write_rows(analysis, path, ["aligned_specimen", *headings], rows)


def _write_rows(
    analysis: ShapeAnalysis, path: Path, headings: list[str], rows: Iterable[list[Any]]
) -> None:
    """Write a CSV file in chunks, since its text can be far larger than the arrays."""
    with write_atomically(path, analysis.input_paths) as temporary, temporary.open("wb") as file:
        for chunk in batched(chain([headings], rows), ROWS_PER_WRITE, strict=False):
            file.write(format_csv(chunk).encode())


def _get_numeric_columns(
    analysis: ShapeAnalysis, components: int | None
) -> tuple[list[str], np.ndarray]:
    if components is not None and components < 1:
        raise ClmError(f"components must be at least 1, got {components}.")
    scores, scheme = analysis.scores[:, :components], analysis.sample.scheme
    # With the axis in the middle, no reader of landmark files takes these for points on images.
    axes = "xyz"[: analysis.coordinates.shape[2]]
    headings = [
        "centroid_size",
        *(f"PC{number}" for number in range(1, scores.shape[1] + 1)),
        *(f"proc_{axis}_{name}" for name in scheme.landmarks for axis in axes),
    ]
    coordinates = analysis.coordinates.reshape(len(scores), -1)
    return headings, np.column_stack([analysis.centroid_sizes, scores, coordinates])


def _get_trailing_columns(analysis: ShapeAnalysis) -> dict[str, Sequence[Any]]:
    """Return the provenance and the covariates, by heading."""
    sample, covariates = analysis.sample, analysis.covariates
    records, names = sample.records, sample.landmark_names
    frames = [record.frame for record in records]
    estimated_masks = (record.landmarks.states == LandmarkState.ESTIMATED for record in records)
    return {
        **({"frame": frames} if any(frame is not None for frame in frames) else {}),
        "size_unit": [
            "" if np.isnan(size) else analysis.size_unit for size in analysis.centroid_sizes
        ],
        "calibration": [calibration.label for calibration in sample.calibrations],
        "mirrored": [int(record.is_mirrored) for record in records],
        "points": [record.status.value for record in records],
        "review": [int(record.needs_review) for record in records],
        "review_reason": [format_reasons(record.review_reasons, names) for record in records],
        "estimated": _join_names(names, estimated_masks),
        "imputed": _join_names(sample.scheme.landmarks, np.isnan(sample.shapes[..., 0])),
        **{heading: _convert_cells(covariates, heading) for heading in covariates.columns},
    }


def _join_names(names: Sequence[str], masks: Iterable[np.ndarray]) -> list[str]:
    return ["; ".join(names[index] for index in mask.nonzero()[0]) for mask in masks]


def _convert_cells(covariates: Covariates, heading: str) -> Sequence[Any]:
    """Return a column as numbers, unless it has text or identifiers such as 007."""
    cells = covariates.columns[heading]
    if not covariates.is_numeric(heading) or any(re.match(r"0\d", cell) for cell in cells):
        return cells
    values = covariates.parse_values(heading).tolist()
    return [int(value) if value.is_integer() else value for value in values]
