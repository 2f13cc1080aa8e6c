"""Read a project's list of images, with their current attributes."""

import json
from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from typing import Any

from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.visit import Visit
from napari_clm.io.images import ImageFile
from napari_clm.project.records import ProjectImage
from napari_clm.project.store import keys
from napari_clm.project.store.database import Database
from napari_clm.project.store.file_index import HAS_EDITS_SQL, DirectoryScan


def read_images(
    database: Database,
    scan: DirectoryScan,
    directory: Path,
    pixel_size: float | None,
    hidden_ids: Container[int] = (),
) -> list[ProjectImage]:
    """List the images in natural order, followed by missing files that have edits.

    Parameters
    ----------
    scan
        The files that are present in `directory`, and those that were moved.
    pixel_size
        In mm, for images without a calibration.
    hidden_ids
        The images to omit.
    """
    attributes_by_image: dict[int, dict[str, Any]] = defaultdict(dict)
    sql = "SELECT image, name, value, max(id) FROM attributes WHERE image GROUP BY image, name"
    for image_id, name, value, _ in database.execute(sql):
        attributes_by_image[image_id][name] = json.loads(value)

    def make_image(image_id: int, name: str, frame: int | None) -> ProjectImage:
        attributes = attributes_by_image.get(image_id, {})
        calibration = None
        if stored := attributes.get("calibration"):
            spacing, source = stored
            calibration = Calibration(tuple(spacing), CalibrationSource(source))
        file = ImageFile(
            directory / name,
            name,
            frame,
            calibration=calibration,
            mirrored=bool(attributes.get("mirrored")),
            pixel_size=pixel_size,
            ndim=scan.ndim,
            magnification=attributes.get("magnification"),
        )
        is_excluded = bool(attributes.get("excluded"))
        needs_review = bool(attributes.get("needs_review"))
        review_reason = str(attributes.get("review_reason") or "")
        visit = Visit._make(map(attributes.get, keys.VISIT))
        note = str(attributes.get("note") or "")
        return ProjectImage(image_id, file, is_excluded, visit, needs_review, review_reason, note)

    present, moved = scan.present, scan.moved
    move_targets = set(moved.values())
    sql = f"SELECT id, name, frame, {HAS_EDITS_SQL} FROM images ORDER BY id"
    images = [
        make_image(image_id, moved.get(name, name), frame)
        for image_id, name, frame, has_edits in database.execute(sql)
        if image_id not in hidden_ids
        if has_edits or name in moved or (name in present and name not in move_targets)
    ]
    return sorted(
        images,
        key=lambda image: (
            present.get(image.name, len(present)),
            (image.frame or 0) if image.name in present else 0,
        ),
    )
