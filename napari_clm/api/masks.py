"""Match the outlines that were derived from one set of masks to those of a model or study."""

import logging
from dataclasses import replace

import numpy as np

from napari_clm.core.correspondence.curves import to_curve
from napari_clm.core.example import Dataset, Example
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.regions import build_regions, get_group_name, group_outlines
from napari_clm.io.masks.derivation import ImageRegions, OutlineReference, derive_outlines

MIN_MEAN_SHAPE_CORRELATION = 0.99  # Above it, two sets' points are numbered alike.

logger = logging.getLogger("napari_clm")


def has_derived_outlines(data: Dataset) -> bool:
    """Test whether the points of any outline of `data` were derived from masks or polygons."""
    return any(outline.derived for outline in data.scheme.outlines)


def match_derived_outlines(data: Dataset, reference: OutlineReference) -> Dataset:
    """Replace the derived points of `data` with those of the outlines of `reference`.

    Each derivation numbers and spaces its points differently, so a test set's points correspond
    to a model's only after this. `data` is returned as it is if it has no derived outline.
    """
    scheme = data.scheme
    derived_outlines = [outline for outline in scheme.outlines if outline.derived]
    has_regions = any(example.regions for example in data.examples)
    if not derived_outlines or not group_outlines(reference.scheme):
        return data
    if not has_regions and _is_same_derivation(data, reference):
        return data
    derived_names = {name for outline in derived_outlines for name in outline.landmarks}
    target_scheme = reference.scheme
    point_names = ["" if name in derived_names else name for name in scheme.landmarks]
    target_names = set(map(get_group_name, group_outlines(target_scheme).values()))

    def get_regions(example: Example) -> ImageRegions:
        landmarks = example.landmarks.select_points(~example.landmarks.from_model)
        regions = example.regions or [
            region if region.name in target_names else replace(region, name="")
            for region in build_regions(scheme.replace(outlines=derived_outlines), landmarks.points)
        ]
        return ImageRegions(example.source.name, regions, example.source)

    derived = derive_outlines(list(map(get_regions, data.examples)), reference)
    for note in derived.notes:
        logger.warning(note)
    examples = []
    for example, points, regions in zip(
        data.examples, derived.points, derived.regions, strict=True
    ):
        others = example.landmarks.reorder_landmarks(point_names, target_scheme.landmarks)
        outlines = Landmarks.at(points[: len(target_scheme)])
        is_derived = outlines.has_position
        landmarks = Landmarks(
            np.where(is_derived[:, None], outlines.points, others.points),
            np.where(is_derived, outlines.states, others.states),
            np.where(is_derived, outlines.origins, others.origins),
        )
        examples.append(replace(example, landmarks=landmarks, regions=regions))
    outlines_in_use = derived.scheme.outlines[: len(target_scheme.outlines)]
    return Dataset(target_scheme.replace(outlines=outlines_in_use), tuple(examples))


def _is_same_derivation(data: Dataset, reference: OutlineReference) -> bool:
    """Test whether `data` has the landmarks of `reference`, at the same positions on the shape."""
    if data.scheme.landmarks != reference.scheme.landmarks:
        return False
    mean = OutlineReference.from_examples(data.scheme, data.examples).points
    shapes = np.array([to_curve(mean), to_curve(reference.points)])
    shapes = shapes[:, np.isfinite(shapes).all(axis=0)]
    first, second = shapes - shapes.mean(axis=1, keepdims=True)
    norm = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(np.vdot(first, second).real > MIN_MEAN_SHAPE_CORRELATION * norm)
