"""Turn a painted label image into the outlines of an open project's image."""

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree

from napari_clm.core.errors import ClmError
from napari_clm.core.example import Example
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks, Origin, reorder_rows
from napari_clm.core.regions import LabelImage, build_regions, group_outlines
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.core.spline import sample_spline
from napari_clm.io.masks.derivation import ImageRegions, OutlineReference, derive_outlines
from napari_clm.io.masks.tracing import trace_regions
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ProjectImage

if TYPE_CHECKING:
    from napari_clm.project.session import Session

MAX_REFERENCE_IMAGES = 20  # For each outline.
UNCHANGED_DISTANCE = 1.0  # Pixels. A point this near a model's curve was not repainted.
CURVE_SAMPLES_PER_SPAN = 64


@dataclass(frozen=True)
class PaintedOutlines:
    """The points of the painted outlines, in the order of `scheme`, with remarks."""

    scheme: Scheme
    landmarks: Landmarks
    notes: tuple[str, ...]


def build_reference(session: Session) -> OutlineReference:
    """Return the project's outlines on the mean of its labels or, with none, of its model."""
    scheme = session.scheme
    if not group_outlines(scheme):
        return OutlineReference.from_examples(scheme)
    files = {image.id: image.file for image in session.navigator.images}
    examples = [
        Example(files[image_id], labels.landmarks)
        for labels_by_image in session.data.get_all_labels().values()
        for image_id, labels in labels_by_image.items()
        if image_id in files
    ]
    selected: list[Example] = []
    for outline in (outline for outline in scheme.outlines if outline.closed):
        indices = scheme.get_indices(outline.landmarks)
        complete = (e for e in examples if e.landmarks.has_position[indices].all())
        selected += islice(complete, MAX_REFERENCE_IMAGES)
    if not selected and (model := session.models.current) is not None:
        mean = reorder_rows(model.shape.mean, model.scheme.landmarks, scheme.landmarks)
        return OutlineReference(scheme, mean)
    return OutlineReference.from_examples(scheme, selected)


def derive_painted_outlines(
    labels: LabelImage, image: ProjectImage, reference: OutlineReference, model_points: FloatArray
) -> PaintedOutlines:
    """Match the regions of `labels` to the outlines of `reference`, or create outlines for them.

    `model_points` has shape (n, 2), with NaN where no model's point was shown. A point that still
    lies on the curve through them remains a model's.
    """
    if not (regions := trace_regions(labels)):
        raise ClmError("Nothing is painted yet.")
    derived = derive_outlines([ImageRegions(image.title, regions, image.file)], reference)
    if not derived.regions[0]:
        raise ClmError(" ".join(derived.notes))
    points = derived.points[0]
    origins = np.full(len(points), Origin.MANUAL)
    labels_with_regions = {r.label for r in build_regions(reference.scheme, model_points)}
    for label, outlines in group_outlines(reference.scheme).items():
        for outline in outlines if label in labels_with_regions else ():
            indices = reference.scheme.get_indices(outline.landmarks)
            knots = model_points[indices][np.isfinite(model_points[indices, 0])]
            if len(knots) > 2 and np.isfinite(points[indices]).all():
                tree = KDTree(sample_spline(knots, True, CURVE_SAMPLES_PER_SPAN))
                is_unchanged = tree.query(points[indices])[0] < UNCHANGED_DISTANCE
                origins[indices[is_unchanged]] = Origin.ACCEPTED
    landmarks = Landmarks(points, Landmarks.at(points).states, origins)
    return PaintedOutlines(derived.scheme, landmarks, derived.notes)


def match_traced_points(session: Session, outline: Outline, points: FloatArray) -> FloatArray:
    """Slide the (k, 2) `points` of the closed `outline` along their curve, to correspond."""
    scheme, mean = build_reference(session)
    mean = mean[scheme.get_indices(outline.landmarks)]
    if np.isnan(mean).any() or (image := session.navigator.current) is None:
        return points
    scheme = Scheme(landmarks=outline.landmarks, outlines=(outline.replace(hole=False),))
    regions = ImageRegions(image.title, build_regions(scheme, points), image.file)
    return np.asarray(derive_outlines([regions], OutlineReference(scheme, mean)).points[0])


def store_painted_outlines(session: Session, image: ProjectImage, painted: PaintedOutlines) -> None:
    """Overlay `painted` on the rater's labels of `image`, as one undo command."""
    with session.editor.group_edits(Action(ActionType.PAINT_OUTLINE)):
        session.data.import_labels({image.id: painted.landmarks}, painted.scheme, accepted=False)
