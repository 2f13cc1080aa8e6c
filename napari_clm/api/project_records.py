"""A project's images as records, each with its best points and their provenance."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.review import ReviewReason, ReviewReasons, merge_reasons, parse_reasons
from napari_clm.io.formats import Annotations, Record
from napari_clm.project.landmark_operations import compute_consensus, fill_from_proposal

if TYPE_CHECKING:
    from napari_clm.project.store import Project


def read_project_records(project: Project, rater: str | None = None) -> Annotations:
    """Make one record for each image of `project`, excluded images too.

    An image has its accepted labels; or else the unfinished labels, completed by the proposal
    that the rater saw; or else the stored proposal.

    Parameters
    ----------
    project
        An open project.
    rater
        Whose labels to take. By default, the mean of all raters'.
    """
    project.require_rater(rater)
    accepted, unfinished = defaultdict(list), defaultdict(list)
    draft_reasons: dict[int, list[ReviewReason]] = defaultdict(list)
    landmark_ids = project.stored_scheme.ids
    for rater_name, labels_by_image in project.get_all_labels().items():
        for image_id, labels in labels_by_image.items() if rater in (None, rater_name) else ():
            if labels.accepted:
                accepted[image_id].append(labels.landmarks)
            elif labels.landmarks.states.any():
                draft = project.proposals.get_draft(image_id, rater_name)
                displayed_proposal = draft and draft.condition_on_points(labels.landmarks.points)
                unfinished[image_id].append(
                    fill_from_proposal(labels.landmarks, displayed_proposal)
                )
                if draft:
                    draft_reasons[image_id] += draft.review_reasons
    proposals, unplaced = (
        project.proposals.get_all(),
        Landmarks.create_empty(len(project.scheme), project.scheme.ndim),
    )
    records = []
    for image in project.list_images():
        reasons: ReviewReasons = ()
        if image.id in accepted:
            landmarks, needs_review = compute_consensus(accepted[image.id]), False
        elif image.id in unfinished:
            landmarks = _mark_predicted(compute_consensus(unfinished[image.id]))
            imported_reasons = parse_reasons(image.review_reason, landmark_ids)
            reasons = merge_reasons([*draft_reasons[image.id], *imported_reasons])
            needs_review = bool(reasons) or image.needs_review
        else:
            proposal = proposals.get(image.id)
            landmarks = _mark_predicted(fill_from_proposal(unplaced, proposal))
            reasons = proposal.review_reasons if proposal else ()
            needs_review = bool(reasons)
        records.append(
            Record(
                image.name,
                landmarks,
                image.frame,
                file=image.file,
                annotation_path=project.path,
                needs_review=needs_review,
                review_reasons=reasons,
                is_accepted=image.id in accepted,
                is_excluded=image.excluded,
                is_outdated=project.has_changed(image),
                note=image.note,
            ).with_visit(image.visit)
        )
    return Annotations(project.scheme, tuple(records))


def _mark_predicted(landmarks: Landmarks) -> Landmarks:
    origins = np.where(landmarks.from_model, Origin.PREDICTED, Origin.MANUAL)
    return replace(landmarks, origins=origins)
