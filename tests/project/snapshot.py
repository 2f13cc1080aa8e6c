"""Everything that a project holds, as JSON values that can be compared across releases."""

import hashlib
import json

import numpy as np


def hash_arrays(*arrays):
    """Return a digest of the exact values, which keeps the expected snapshot small."""
    content = b"".join(np.asarray(array, dtype="<f8").tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest()[:16]


def describe_labels(labels):
    landmarks = labels.landmarks
    points = np.nan_to_num(landmarks.points, nan=-1)
    return [labels.accepted, hash_arrays(points, landmarks.states, landmarks.from_model)]


def describe_proposal(proposal):
    if proposal is None:
        return None
    covariance = [] if proposal.covariance is None else proposal.covariance
    arrays = (np.nan_to_num(a, nan=-1) for a in (proposal.points, proposal.sigma, covariance))
    return [proposal.needs_review, hash_arrays(*arrays)]


def describe_image(project, image):
    calibration = image.calibration
    return {
        "id": image.id,
        "attributes": [image.excluded, image.mirrored, image.group],
        "calibration": calibration and [calibration.spacing, calibration.source.label],
        "digest": project.get_file_digests().get(image.id),
        "proposal": describe_proposal(project.proposals.get_proposal(image.id)),
        "raters": {
            rater: {
                "status": project.get_status(image, rater).label,
                "labels": describe_labels(project.get_labels(image.id, rater)),
                "draft": describe_proposal(project.proposals.get_draft(image.id, rater)),
                "history": [
                    f"{revision.id} {revision.time} {revision.action.label} "
                    f"{describe_labels(revision.labels)}"
                    for revision in project.list_revisions(image.id, rater)
                ],
            }
            for rater in project.list_raters()
        },
    }


def describe_model(project, stored):
    model = project.models.load_model(stored.id)
    return {
        "row": [stored.id, stored.name, stored.method, stored.image_count, str(stored.created)],
        "automatic": [stored.source_rater, stored.training_fingerprint],
        "settings": stored.settings,
        "landmarks": model.scheme.landmarks,
        "searched": model.settings.landmarks,
    }


def take_snapshot(project):
    snapshot = {
        "scheme": project.scheme.model_dump(mode="json", exclude_defaults=True),
        "landmark_ids": project.stored_scheme.ids,
        "pixel_size": project.pixel_size,
        "images": {image.name: describe_image(project, image) for image in project.list_images()},
        "corrections": {rater: project.count_corrections(rater) for rater in project.list_raters()},
        "uncertainties": project.proposals.get_uncertainties(),
        "locked_proposals": sorted(project.proposals.get_locked_image_ids()),
        "models": [describe_model(project, stored) for stored in project.models.list_models()],
        "selected_model_id": project.models.selected_model_id,
    }
    return json.loads(json.dumps(snapshot))
