"""The training set of a rater's automatic model."""

import hashlib
from collections.abc import Mapping, Sequence

from napari_clm.core.example import Dataset, Example
from napari_clm.methods.training_set import can_estimate_pose
from napari_clm.project.records import ProjectImage, StoredScheme
from napari_clm.project.session.navigator import ImageKey, get_image_key
from napari_clm.project.store import Project

MAX_EXAMPLES = 150  # Bounds the retraining time; training on request uses every image.


def select_training_data(project: Project, rater: str, images: Sequence[ProjectImage]) -> Dataset:
    """Return those of `images` that `rater` accepted most recently and that can be trained on."""
    labels_by_id = project.get_latest_accepted(rater, MAX_EXAMPLES)
    examples = tuple(
        Example(image, labels_by_id[image.id].landmarks, image.group)
        for image in images
        if image.id in labels_by_id and not image.excluded
        if not (project.is_missing(image) or project.has_changed(image))
        if can_estimate_pose(labels_by_id[image.id].landmarks.points)
    )
    return Dataset(project.scheme, examples)


def compute_training_fingerprint(
    dataset: Dataset, layout: StoredScheme, images: Mapping[ImageKey, ProjectImage]
) -> str:
    """Return a digest that changes whenever training on `dataset` would give another model."""
    digest = hashlib.sha256(f"{layout.ids} {layout.scheme.model_dump_json()}".encode())
    for example in dataset.examples:
        source = images[get_image_key(example.source)]
        digest.update(f"{source.id} {source.mirrored} {source.calibration}".encode())
        digest.update(example.landmarks.points.tobytes())
    return digest.hexdigest()
