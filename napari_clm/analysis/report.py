"""Write a self-contained HTML report of an evaluation's tables, plots and worst images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_clm.analysis import overlay
from napari_clm.analysis.accuracy import UNIT_SYMBOLS, Unit
from napari_clm.analysis.charts import charts
from napari_clm.analysis.ground_truth import get_ground_truth
from napari_clm.analysis.html_page import encode_data_url, encode_plot, render_page
from napari_clm.analysis.results import Evaluation, ImageResult
from napari_clm.analysis.summary import build_tables, format_notes, format_number
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.core.parallel import map_parallel
from napari_clm.core.progress import Progress, ignore_progress, scale_progress
from napari_clm.core.review import describe_reasons
from napari_clm.core.voxel_budget import reserve_voxels
from napari_clm.io.atomic import write_text
from napari_clm.methods.settings import Settings

WORST_IMAGE_COUNT = 4  # For each method.


def write_report(
    path: Path | str,
    evaluations: Sequence[Evaluation],
    progress: Progress = ignore_progress,
    *,
    unit: Unit | None = None,
) -> None:
    """Write a self-contained HTML report of the tables, plots and worst images.

    Parameters
    ----------
    path
        The .html file to write.
    evaluations
        Results of `evaluate`, on the same images. The others are compared with the first.
    progress
        Receives the completed fraction and a message.
    unit
        "mm", "px" or "m_e"; by default that of the first evaluation.
    """
    if len(evaluations) == 0:
        raise ClmError("evaluations must hold at least one Evaluation, but it is empty.")
    unit = unit or evaluations[0].unit
    plots = []
    for index, chart in enumerate(all_charts := charts(evaluations, unit)):
        progress(index / len(all_charts) / 2, "Drawing plots")
        plots.append(encode_plot(chart))
    galleries = [
        _render_gallery(
            evaluation,
            unit,
            scale_progress(
                progress,
                *(
                    (1 + bound / len(evaluations)) / 2
                    for bound in (evaluation_index, evaluation_index + 1)
                ),
            ),
        )
        for evaluation_index, evaluation in enumerate(evaluations)
    ]
    page = render_page(
        "report.html",
        evaluations=evaluations,
        notes=format_notes(evaluations),
        tables=build_tables(evaluations, unit),
        plots=plots,
        galleries=galleries,
        settings=[_describe_settings(evaluation.settings) for evaluation in evaluations],
        colors=overlay,
    )
    write_text(Path(path), page)


def _render_gallery(evaluation: Evaluation, unit: Unit, progress: Progress) -> list[dict[str, str]]:
    errors = dict(zip(evaluation.trials, evaluation.image_errors(unit), strict=True))

    def render_result(trial: ImageResult) -> dict[str, str]:
        source, labels = trial.example.source, get_ground_truth(trial.example.landmarks)
        with reserve_voxels(source):
            image, points, labels = overlay.crop_to_points(source.load(), trial.points, labels)
            jpeg = overlay.render_overlay(image, evaluation.scheme, points, labels, trial.review)
        error = f"{format_number(errors[trial])} {UNIT_SYMBOLS[unit]}"
        if trial.review:
            error += f" ({describe_reasons(trial.review_reasons, evaluation.scheme.landmarks)})"
        return {"name": trial.name, "error": error, "source": encode_data_url("image/jpeg", jpeg)}

    return map_parallel(
        render_result, evaluation.worst(WORST_IMAGE_COUNT, unit), progress, "Drawing images"
    )


def _describe_settings(settings: Settings) -> list[dict[str, object]]:
    non_default_settings = settings.model_dump(exclude_defaults=True)
    values = dict(settings) | {"landmarks": settings.landmarks or "all"}
    return [
        {
            "name": name,
            "value": _format_setting(values[name]),
            "changed": name in non_default_settings,
            "description": field.description,
        }
        for name, field in type(settings).model_fields.items()
    ]


def _format_setting(value: Any) -> str:
    match value:
        case None:
            return "automatic"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:g}"
        case dict():
            return (
                ", ".join(f"{key} {_format_setting(item)}" for key, item in value.items()) or "none"
            )
        case (tuple(), *_):  # A cascade's subsets, as tuples of image digests.
            return ", ".join(format_count(len(subset), "image") for subset in value)
        case tuple():
            return ", ".join(value) or "none"
    return str(value)
