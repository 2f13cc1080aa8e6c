"""Import records into an open project, with everything that is known of their images."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from napari_clm.core.errors import ClmError
from napari_clm.core.review import format_reasons, reorder_reasons
from napari_clm.core.scheme import Scheme
from napari_clm.core.visit import NO_VISIT
from napari_clm.io.formats import Record
from napari_clm.io.formats.records import LabelStatus, merge_notes
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ProjectImage

if TYPE_CHECKING:
    from napari_clm.project.session import Session


def index_records(records: Iterable[Record], images: Iterable[ProjectImage]) -> dict[int, Record]:
    """Key each record by the id of its image. Raises `ClmError` if `images` lacks one."""
    ids_by_key = {(image.name, image.frame): image.id for image in images}
    records_by_id = {}
    for record in records:
        if (image_id := ids_by_key.get((record.image, record.frame))) is None:
            raise ClmError(f"{record.image}: has landmarks, but is not among this folder's images")
        records_by_id[image_id] = record
    return records_by_id


def import_records(
    session: Session,
    records: Mapping[int, Record],
    scheme: Scheme,
    rater: str | None = None,
    accept: bool = True,
) -> None:
    """Overlay the records' landmarks on a rater's labels, as one undo step.

    Parameters
    ----------
    records
        By image id, with landmarks in the order of `scheme`.
    rater
        Who placed the points. By default, the session's rater.
    accept
        Whether to accept the images. One with unchecked points is never accepted.
    """
    accepted = {
        image_id
        for image_id, record in records.items()
        if accept and record.status is LabelStatus.ACCEPTED
    }
    calibrations = {
        image_id: calibration
        for image_id, record in records.items()
        if (calibration := record.calibration or (record.file and record.file.calibration))
    }
    visits = {
        image_id: record.visit.merge_defaults(session.navigator.images_by_id[image_id].visit)
        for image_id, record in records.items()
        if record.visit != NO_VISIT
    }
    with session.editor.group_edits(Action(ActionType.IMPORT_LABELS)):
        session.data.import_labels(
            {
                image_id: record.landmarks
                for image_id, record in records.items()
                if image_id in accepted
            },
            scheme,
            rater,
            calibrations=calibrations,
        )
        session.data.set_visits(visits)
        for image_id, record in records.items():
            if record.file and record.file.magnification:
                session.data.update_images([image_id], magnification=record.file.magnification)
            if record.note:
                note = merge_notes(
                    session.project.get_attribute(image_id, "note") or "", record.note
                )
                session.data.update_images([image_id], note=note)
        unchecked = {
            image_id: record.landmarks
            for image_id, record in records.items()
            if image_id not in accepted
        }
        session.data.import_labels(unchecked, scheme, rater, accepted=False)
        _import_review_flags(session, records, scheme)
        session.data.update_images(
            [image_id for image_id, record in records.items() if record.is_excluded], excluded=True
        )
        session.data.update_images(
            [image_id for image_id, record in records.items() if record.is_mirrored],
            mirrored=True,
        )


def _import_review_flags(session: Session, records: Mapping[int, Record], scheme: Scheme) -> None:
    """Store the flags and reasons of `records`, whose landmarks are in the order of `scheme`."""
    stored_scheme = session.project.stored_scheme
    names = stored_scheme.scheme.landmarks
    ids_by_reason: dict[str, list[int]] = defaultdict(list)
    for image_id, record in records.items():
        if record.needs_review:
            reasons = reorder_reasons(record.review_reasons, scheme.landmarks, names)
            ids_by_reason[format_reasons(reasons, stored_scheme.ids)].append(image_id)
    for review_reason, image_ids in ids_by_reason.items():
        session.data.update_images(image_ids, needs_review=True, review_reason=review_reason)
