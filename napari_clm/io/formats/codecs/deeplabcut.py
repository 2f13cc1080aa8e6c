"""DeepLabCut's CSV: header rows scorer, (individuals,) bodyparts and coords; 0-based x and y.

The format does not determine whether an image's EXIF orientation was applied: DeepLabCut's
``cv2.imread`` applies it, but the napari-deeplabcut labeling tool's dask-image reader does not.
"""

from dataclasses import replace

import numpy as np

from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.io.formats.columns import (
    find_header,
    iter_data_rows,
    normalize_headings,
    parse_index,
)
from napari_clm.io.formats.context import FormatContext
from napari_clm.io.formats.grids import resolve_grid
from napari_clm.io.formats.options import Exif
from napari_clm.io.formats.records import Annotations, Record, require_within_limits
from napari_clm.io.tables import TableRow, format_csv

UNIQUE_PARTS_INDIVIDUAL = "single"  # Holds the body parts that occur once per image.
EXPORT_SCORER = "napari-clm"  # Identifies an export, whose coordinates are upright.
# In an export, only unchecked predictions have a likelihood. It encodes the review flag, so that
# DeepLabCut's cutoff treats flagged points as uncertain.
FLAGGED_LIKELIHOOD, UNFLAGGED_LIKELIHOOD = 0, 1


def can_read(context: FormatContext) -> bool:
    """Return whether the table has the header rows bodyparts and coords."""
    return all(_find_header_row(context, title) for title in ("bodyparts", "coords"))


def _find_header_row(context: FormatContext, title: str) -> TableRow | None:
    return find_header(context, lambda headings: next(filter(None, headings), "") == title)


def read_annotations(context: FormatContext) -> Annotations:
    """Read a record for each row and individual. A likelihood column marks predictions."""
    parts, coords = _find_header_row(context, "bodyparts"), _find_header_row(context, "coords")
    if parts is None or coords is None:
        raise context.make_error("has no header rows beginning bodyparts and coords")
    axes = normalize_headings(coords)
    if "z" in axes or "x" not in axes:
        raise context.make_error("its coords are not x and y", coords.line)
    individuals = _map_individual_columns(context, parts, axes)
    scorers = _find_header_row(context, "scorer")
    is_export = scorers is not None and EXPORT_SCORER in scorers.cells
    # DeepLabCut's predictions for a video have one row per frame.
    is_prediction = "likelihood" in axes and not is_export
    exif: Exif | None = "applied" if is_export else None
    objects: list[tuple[Record, list[str]]] = []
    for row in iter_data_rows(context, coords):
        if row.cells[0].casefold() in ("scorer", "individuals", "bodyparts"):
            continue
        path = [cell for cell in row.cells[: axes.index("x")] if cell]
        image, frame = "/".join(path).replace("\\", "/"), None
        if is_prediction and image.isdecimal():
            image, frame = (
                context.default_image_name.partition("DLC")[0],
                parse_index(context, row, 0),
            )
        elif not image:
            raise context.make_error("names no image", row.line)
        for instance, columns in enumerate(individuals, 1):
            points = context.parse_coordinates(row, list(columns.values()))
            if instance == 1 or not np.isnan(points).all():
                record = context.make_record(points, image, frame, instance=instance)
                landmarks = Landmarks.at(
                    points, origin=Origin.PREDICTED if is_prediction else Origin.MANUAL
                )
                record = replace(record, landmarks=landmarks)
                if is_export and "likelihood" in axes:
                    cells = [row.get_cell(y + 1) for y, _ in columns.values()]
                    record = _apply_likelihoods(record, context.parse_numbers(cells, row.line))
                record = resolve_grid(context, record, exif).map_to_upright(record)
                objects.append((record, list(columns)))
        require_within_limits(context.path, len(individuals[0]), len(objects))
    return context.merge_named_records(objects)


def _apply_likelihoods(record: Record, likelihoods: list[float]) -> Record:
    """Set the origins and review flag that an export's `likelihoods` encode."""
    is_predicted = ~np.isnan(likelihoods) & record.landmarks.has_position
    landmarks = replace(record.landmarks, origins=is_predicted * Origin.PREDICTED)
    return replace(record, landmarks=landmarks, needs_review=FLAGGED_LIKELIHOOD in likelihoods)


def _map_individual_columns(
    context: FormatContext, parts: TableRow, axes: list[str]
) -> list[dict[str, tuple[int, int]]]:
    """Return, for each individual, the (y, x) column indices by body part."""
    individuals = _find_header_row(context, "individuals")
    by_individual: dict[str, dict[str, tuple[int, int]]] = {}
    for x in (index for index, axis in enumerate(axes) if axis == "x"):
        columns, name = (
            by_individual.setdefault(individuals.get_cell(x) if individuals else "", {}),
            parts.get_cell(x),
        )
        is_paired = axes[x + 1 : x + 2] == ["y"] and parts.get_cell(x + 1) in (name, "")
        if not name or name in columns or not is_paired:
            raise context.make_error(
                f"body part {name!r} does not have one x and one y", parts.line
            )
        columns[name] = (x + 1, x)
    unique = by_individual.pop(UNIQUE_PARTS_INDIVIDUAL, {})
    first, *others = by_individual.values() or [{}]
    return [first | unique, *others]


def serialize_annotations(annotations: Annotations, context: FormatContext) -> bytes:
    """Serialize `annotations` with one row per image, in upright pixel coordinates."""
    names = annotations.scheme.landmarks
    instance_count = max(record.instance for record in annotations.records)
    require_within_limits(context.path, len(names), instance_count * len(annotations.records))
    # DeepLabCut's training labels have only x and y, so accepted points get no likelihood.
    has_predictions = any(record.landmarks.is_predicted.any() for record in annotations.records)
    coords = ("x", "y", "likelihood") if has_predictions else ("x", "y")
    columns = [
        (f"individual{i + 1}", name, a)
        for i in range(instance_count)
        for name in names
        for a in coords
    ]
    individuals, parts, axes = zip(*columns, strict=True)
    header = [
        ["scorer", *[EXPORT_SCORER] * len(columns)],
        *([["individuals", *individuals]] if instance_count > 1 else []),
        ["bodyparts", *parts],
        ["coords", *axes],
    ]
    images = {
        r.image: np.full((instance_count, len(names), len(coords)), np.nan)
        for r in annotations.records
    }
    for record in annotations.records:
        values = images[record.image][record.instance - 1]
        values[:, :2] = record.landmarks.points[:, ::-1]
        likelihood = FLAGGED_LIKELIHOOD if record.needs_review else UNFLAGGED_LIKELIHOOD
        values[record.landmarks.is_predicted, 2:] = likelihood
    rows = ([image, *points.round(4).ravel().tolist()] for image, points in images.items())
    return format_csv([*header, *rows]).encode()
