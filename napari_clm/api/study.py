"""A study's tables of values, changes and statistics, and its superimpositions."""

from collections.abc import Sequence
from pathlib import Path

from napari_clm.analysis.study_measurements import StudyMeasurements
from napari_clm.analysis.study_statistics import (
    Inclusion,
    Study,
    analyze_study,
    fill_study_groups,
    parse_inclusion,
)
from napari_clm.analysis.superimposition import (
    LineLike,
    Superimposition,
    select_subject_records,
    superimpose_records,
)
from napari_clm.api.measure import prepare_records, require_measurements
from napari_clm.api.resolve import SchemeLike, resolve_data
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_name_list
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.io.formats import Annotations, FormatOptions
from napari_clm.io.formats.reading import DEFAULT_OPTIONS
from napari_clm.io.images import PixelSize


def measure_study(
    data: Path | str,
    *,
    include: Inclusion | str = Inclusion.UNFLAGGED,
    scheme: SchemeLike = None,
    rater: str | None = None,
    pixel_size: PixelSize | None = None,
    options: FormatOptions = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
) -> Study:
    """Measure a study, and compute its changes between time points and its group statistics.

    Parameters
    ----------
    data
        A project, a directory, a landmark file or the CSV that `predict` wrote.
    include : {"unflagged", "accepted", "all"}
        The images that enter the changes and statistics: accepted ones and predictions that are
        not flagged for review; only accepted ones; or flagged predictions too.
    scheme, rater, pixel_size, options
        As for `load`. `options.subjects` and `options.magnification` apply here.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    Study
        `make_table("values")`, `"changes"`, `"statistics"` and `"exclusions"` give its tables, and
        `notes` says what was excluded, averaged or corrected.
    """
    path = Path(data)
    annotations = resolve_data(
        path, scheme=scheme, rater=rater, pixel_size=pixel_size, options=options
    )
    return build_study(annotations, path, include, options.instance, progress)


def build_study(
    annotations: Annotations,
    path: Path,
    include: Inclusion | str = Inclusion.UNFLAGGED,
    instance: int | None = None,
    progress: Progress = ignore_progress,
) -> Study:
    """Compute the result of `measure_study` from resolved `annotations`. Errors name `path`."""
    include = parse_inclusion(include)
    require_measurements(annotations, path)
    records = fill_study_groups(prepare_records(annotations, path, instance, progress))
    excluded_records = tuple(record for record in annotations.records if record.is_excluded)
    measurements = StudyMeasurements.from_records(annotations.scheme, records)
    return analyze_study(measurements, include, excluded_records)


def superimpose(
    study: Study, subject: str, line: LineLike, time_points: Sequence[str] = ()
) -> Superimposition:
    """Superimpose a subject's time points on `line`, registered at its first point.

    The tracings are rotated and translated, but never scaled. Only 2-D images are supported.

    Parameters
    ----------
    study
        From `measure_study`.
    subject
        The subject's name or code.
    line
        A line of the scheme, or two landmarks such as ``("sella", "nasion")``.
    time_points
        At least two; by default all of the subject's.

    Returns
    -------
    Superimposition
        In the frame of the earliest time point. `make_table` gives the landmarks' displacements,
        and `save_superimposition` writes it.
    """
    records = select_subject_records(study, subject)
    if time_points:
        labels = [record.time_point or "" for record in records]
        records = [record for record in records if record.time_point in time_points]
        if len(records) < max(len(time_points), 2):
            raise ClmError(
                f"time_points must be two or more of {', '.join(labels)} for subject "
                f"{subject!r}, got {format_name_list(time_points)}."
            )
    return superimpose_records(study.measurements.scheme, records, line)
