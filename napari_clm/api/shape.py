"""Shape statistics of a project, a landmark file or a model's predictions."""

import logging
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from napari_clm.analysis.morphometrics.covariates import Covariates
from napari_clm.analysis.morphometrics.sample import select_sample
from napari_clm.analysis.morphometrics.shape_analysis import ShapeAnalysis
from napari_clm.analysis.morphometrics.sliding import SlidingCriterion
from napari_clm.analysis.study_statistics import Inclusion, fill_study_groups
from napari_clm.api.data import list_input_paths
from napari_clm.api.measure import check_missing_images, prepare_record
from napari_clm.api.resolve import SchemeLike, resolve_data
from napari_clm.core.errors import ClmError
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.io.formats import Annotations, FormatOptions, matching
from napari_clm.io.formats.reading import DEFAULT_OPTIONS
from napari_clm.io.image_table import read_image_table
from napari_clm.io.images import PixelSize
from napari_clm.io.validation import require_utf8_name

logger = logging.getLogger("napari_clm")


def analyze_shapes(
    data: Path | str,
    *,
    points: str = "unflagged",
    slide: str | None = None,
    covariates: Path | str | None = None,
    subject_column: str | None = None,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> ShapeAnalysis:
    """Run a generalized Procrustes analysis and a principal component analysis, in 2-D or 3-D.

    Pixels are made square and mirrored images are reflected first. Missing points are imputed.
    Excluded images, and images with under half of the landmarks, are left out.

    Parameters
    ----------
    data
        A project, a directory, a landmark file or the CSV that `predict` wrote.
    points : {"unflagged", "accepted", "all"}
        Accepted labels and the predictions that are not flagged for review; only accepted
        labels; or flagged predictions too.
    slide : {"bending", "procrustes"}, optional
        Slide the outlines' points, except their anchors and ends, to minimize the bending energy
        or the Procrustes distance to the mean shape.
    covariates
        A CSV or xlsx table with a row for each image.
    subject_column
        The covariate that identifies subjects. By default "subject", "patient" or a synonym.
    scheme, rater, pixel_size, options
        As for `load`.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    ShapeAnalysis
        Its `notes` are also logged as warnings.
    """
    selection = _parse_choice(Inclusion, "points", points)
    criterion = None if slide is None else _parse_choice(SlidingCriterion, "slide", slide)
    annotations = resolve_data(
        Path(data), scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    analysis = analyze_records(
        matching.select_instance(annotations, options.instance),
        selection,
        criterion,
        Path(covariates) if covariates else None,
        subject_column,
        progress,
    )
    for note in analysis.notes:
        logger.warning(note)
    other_paths = [
        Path(item) for item in (scheme, options.subjects) if isinstance(item, Path | str)
    ]
    return replace(
        analysis, input_paths=(*analysis.input_paths, *list_input_paths(data), *other_paths)
    )


def analyze_records(
    annotations: Annotations,
    selection: Inclusion,
    criterion: SlidingCriterion | None,
    covariates_path: Path | None,
    subject_column: str | None,
    progress: Progress,
) -> ShapeAnalysis:
    """Analyze resolved records, with the parameters of `analyze_shapes`."""
    records = tuple(fill_study_groups([r for r in annotations.records if not r.is_excluded]))
    check_missing_images(replace(annotations, records=records))
    prepared_records = []
    for index, record in enumerate(records):
        progress(0.4 * index / len(records), "Reading calibrations")
        require_utf8_name(record.image)
        prepared_records.append(prepare_record(record))
    sample = select_sample(annotations.scheme, prepared_records, selection)
    table = None
    if covariates_path is not None:
        images = [(record.image, record.frame) for record in sample.records]
        all_images = [(record.image, record.frame) for record in annotations.records]
        table = read_image_table(covariates_path, images, other_images=all_images)
    covariates = Covariates.from_records(sample.records, table, subject_column)
    analysis = ShapeAnalysis.from_sample(
        sample, covariates, criterion, scale_progress(progress, 0.4, 1)
    )
    return replace(
        analysis,
        notes=(*annotations.notes, *analysis.notes),
        input_paths=(*annotations.list_source_paths(), *filter(None, [covariates_path])),
    )


def _parse_choice[Choice: StrEnum](choices: type[Choice], parameter: str, value: str) -> Choice:
    if value not in choices:
        raise ClmError(f"{parameter} must be one of {', '.join(choices)}, got {value!r}.")
    return choices(value)
