"""Turn the regions of a group of images into outlines with corresponding points."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from string import ascii_lowercase
from typing import NamedTuple, Self

import numpy as np

from napari_clm.core.correspondence.appearance import sample_appearance
from napari_clm.core.correspondence.curves import (
    PartKey,
    Shape,
    compute_mean_shape,
    to_curve,
    to_points,
)
from napari_clm.core.correspondence.groupwise import derive_points, match_points
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.example import Example, ImageSource
from napari_clm.core.formatting import format_count, format_name_list
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.limits import MAX_LANDMARKS
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.regions import (
    BINARY_LABELS,
    COLOR_LABEL_OFFSET,
    Region,
    get_group_name,
    group_outlines,
    mark_derived,
)
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.io.formats.records import Annotations, normalize_name
from napari_clm.io.masks.topology import (
    Topology,
    compute_topology,
    find_common_topology,
    select_regions,
)

DEFAULT_OUTLINE_NAME = "outline"
MAX_OUTLINES = 100
MAX_REPORTED_NAMES = 20
# A shape is an outlier if its alignment cost exceeds both of these.
OUTLIER_COST, OUTLIER_COST_RATIO = 0.05, 8

type _RegionsByLabel = dict[int, list[Region]]


class DerivationError(ClmError):
    """Regions that cannot become outlines of the scheme."""


class OutlineReference(NamedTuple):
    """Existing outlines: a scheme, and its (n, 2) isotropic points on a typical shape.

    The points of an outline that no image has are NaN.
    """

    scheme: Scheme
    points: FloatArray

    @classmethod
    def from_examples(cls, scheme: Scheme, examples: Sequence[Example] = ()) -> Self:
        """Create the reference from the mean shape of `examples`, of which there may be none."""
        shapes = [
            to_curve(example.landmarks.points * _get_isotropic_scale(example.source))
            for example in examples
            if example.landmarks.has_position.sum() > 1
        ]
        if not shapes:
            return cls(scheme, np.full((len(scheme), 2), np.nan))
        return cls(scheme, to_points(compute_mean_shape(np.array(shapes))))


class ImageRegions(NamedTuple):
    """The regions of the image `name`. `source` gives its pixels, spacing and mirror mark."""

    name: str
    regions: Sequence[Region]
    source: ImageSource | None = None


@dataclass(frozen=True)
class DerivedOutlines:
    """The result of `derive_outlines`.

    Attributes
    ----------
    scheme : Scheme
        The reference's scheme, with an outline added for each part of a new label.
    points : (images, n, 2) array
        NaN for all landmarks but those of the outlines that an image has.
    regions : list of tuple of Region
        Each image's regions that became outlines, with their labels in `scheme`.
    notes : tuple of str
        What was cleaned or left out, by image name.
    """

    scheme: Scheme
    points: FloatArray
    regions: list[tuple[Region, ...]]
    notes: tuple[str, ...]


def derive_outlines(
    images: Sequence[ImageRegions],
    reference: OutlineReference | None = None,
    progress: Progress = ignore_progress,
) -> DerivedOutlines:
    """Place corresponding points on the regions of `images`.

    A label that `reference` has, by name or else by value, gets the points of its outlines. Any
    other label gets new outlines, with as many points as it needs.
    """
    scheme, mean_points = reference or OutlineReference.from_examples(Scheme())
    groups = group_outlines(scheme)
    regions_by_image, names = _assign_labels(images, groups)
    notes = _clean_regions(images, regions_by_image, names, groups)
    scales = [_get_isotropic_scale(image.source) for image in images]
    shapes = list(map(_build_shape, regions_by_image, scales, strict=True))
    part_counts = {key: len(curves) for shape in shapes for key, curves in shape.items()}
    if sum(part_counts.values()) > MAX_OUTLINES:
        raise DerivationError(
            f"The masks have {sum(part_counts.values())} separate regions; the limit is "
            f"{MAX_OUTLINES}. Each label must be the same structure in every image."
        )
    outlines = {
        key: [outline for outline in groups[key[0]] if outline.hole == key[1]]
        for key in part_counts
        if key[0] in groups
    }
    template = {
        key: [to_curve(mean_points[scheme.get_indices(o.landmarks)]) for o in key_outlines]
        for key, key_outlines in outlines.items()
    }
    template = {
        key: curves for key, curves in template.items() if np.isfinite(np.hstack(curves)).all()
    }
    _require_no_anchors(scheme, [o for k in outlines.keys() - template.keys() for o in outlines[k]])
    point_counts = {key: [len(o.landmarks) for o in outlines[key]] for key in outlines}
    results, costs = _place_points(images, shapes, template, point_counts, progress)
    counts = {key: list(map(len, curves)) for shape in results for key, curves in shape.items()}
    for key in sorted(counts.keys() - outlines.keys()):
        outlines[key] = _create_outlines(key, names[key[0]], counts, scheme)
        new_names = [name for outline in outlines[key] for name in outline.landmarks]
        if len(scheme) + len(new_names) > MAX_LANDMARKS:
            raise DerivationError(
                f"The outlines need more than the limit of {MAX_LANDMARKS:,} points."
            )
        scheme = scheme.replace(
            landmarks=[*scheme.landmarks, *new_names], outlines=[*scheme.outlines, *outlines[key]]
        )
    scheme = mark_derived(scheme, {outline.name for key in outlines for outline in outlines[key]})
    points = np.full((len(images), len(scheme), 2), np.nan)
    for image_points, result, scale in zip(points, results, scales, strict=True):
        for key, curves in result.items():
            for outline, curve in zip(outlines[key], curves, strict=True):
                image_points[scheme.get_indices(outline.landmarks)] = to_points(curve) / scale
    is_outlier = costs > max(OUTLIER_COST, OUTLIER_COST_RATIO * float(np.median(costs)))
    if outliers := [images[index].name for index in np.flatnonzero(is_outlier).tolist()]:
        notes.append(f"Shaped unlike the others, so check them: {format_image_names(outliers)}.")
    regions = [
        tuple(region for regions in by_label.values() for region in regions)
        for by_label in regions_by_image
    ]
    return DerivedOutlines(scheme, points, regions, tuple(notes))


def derive_annotations(
    annotations: Annotations,
    reference: OutlineReference | None = None,
    progress: Progress = ignore_progress,
) -> Annotations:
    """Add the outlines of the records' `regions` to `annotations`, if there are any.

    A record's derived points have the origin of its regions. A record that is left without any
    point is dropped.
    """
    records = annotations.records
    if not any(record.regions for record in records):
        return annotations
    images = [ImageRegions(record.image, record.regions, record.file) for record in records]
    try:
        derived = derive_outlines(images, reference, progress)
    except DerivationError as error:
        raise FileError(records[0].annotation_path.parent, str(error)) from error
    if not any(derived.regions):
        raise FileError(records[0].annotation_path, " ".join(derived.notes))
    point_names = annotations.scheme.landmarks
    is_used = np.isfinite(derived.points[..., 0]).any(axis=0)
    scheme = derived.scheme.select_landmarks(np.array(derived.scheme.landmarks)[is_used].tolist())
    if duplicates := set(point_names) & set(scheme.landmarks):
        cause = f"has both a point and an outline's point called {min(duplicates)!r}; rename one"
        raise FileError(records[0].annotation_path, cause)
    summary = ", ".join(f"{o.name} ({len(o.landmarks)} points)" for o in scheme.outlines)
    scheme = scheme.replace(
        landmarks=[*point_names, *scheme.landmarks],
        outlines=[*annotations.scheme.outlines, *scheme.outlines],
    )
    derived_records = []
    for record, points, regions in zip(records, derived.points, derived.regions, strict=True):
        is_predicted = any(region.is_predicted for region in regions)
        first = record.landmarks
        second = Landmarks.at(
            points[is_used], origin=Origin.PREDICTED if is_predicted else Origin.MANUAL
        )
        landmarks = Landmarks(
            np.vstack([first.points, second.points]),
            np.append(first.states, second.states),
            np.append(first.origins, second.origins),
        )
        if landmarks.states.any():
            derived_records.append(replace(record, landmarks=landmarks, regions=regions))
    image_count = format_count(sum(map(bool, derived.regions)), "image")
    note = f"Derived from the masks or polygons of {image_count}: {summary}."
    return replace(
        annotations,
        scheme=scheme,
        records=tuple(derived_records),
        notes=(note, *annotations.notes, *derived.notes),
        is_positional=False,
    )


def format_image_names(names: Sequence[str]) -> str:
    """Join the distinct `names` for a note, up to `MAX_REPORTED_NAMES` of them."""
    return format_name_list(list(dict.fromkeys(names)), MAX_REPORTED_NAMES)


def _get_isotropic_scale(source: ImageSource | None) -> FloatArray:
    """Return the (2,) factors from pixels to isotropic, unmirrored coordinates."""
    if source is None:
        return np.ones(2)
    try:
        spacing = source.read_calibration().relative_spacing
    except FileError:  # Whoever needs the image's pixels reports it.
        spacing = np.ones(2)
    return spacing * (1, -1 if source.mirrored else 1)


def _assign_labels(
    images: Sequence[ImageRegions], groups: dict[int, list[Outline]]
) -> tuple[list[_RegionsByLabel], dict[int, str]]:
    """Group each image's regions by their label in the scheme, and name each label."""

    def get_identity(region: Region) -> tuple[str, int]:
        return normalize_name(region.name), 0 if region.name else region.label or 0

    all_regions = [region for image in images for region in image.regions]
    all_regions.sort(key=lambda region: (get_identity(region), region.name), reverse=True)
    samples = dict(sorted({get_identity(region): region for region in all_regions}.items()))
    names = {label: get_group_name(outlines) for label, outlines in groups.items()}
    labels_by_name = {normalize_name(name): label for label, name in names.items()}
    reserved_labels = {*groups, *(region.label for region in samples.values())}
    unused_labels = (label for label in count(1) if label not in reserved_labels)
    labels = {}
    for (name, value), region in samples.items():
        is_binary = len(samples) == 1 and not name and value in (0, *BINARY_LABELS)
        if name in labels_by_name:
            label = labels_by_name[name]
        elif is_binary and len(groups) == 1:
            (label,) = groups
        elif region.label and (not name or region.label not in names):
            label = region.label
        else:
            label = next(unused_labels)
        labels[name, value] = label
        names.setdefault(label, region.name.strip() or _format_label_name(label, is_binary))
    regions_by_image: list[_RegionsByLabel] = []
    for image in images:
        by_label: _RegionsByLabel = {}
        regions_by_image.append(by_label)
        for region in image.regions:
            label = labels[get_identity(region)]
            by_label.setdefault(label, []).append(replace(region, label=label))
    return regions_by_image, names


def _format_label_name(label: int, is_binary: bool) -> str:
    if is_binary:
        return DEFAULT_OUTLINE_NAME
    if label > COLOR_LABEL_OFFSET:
        return f"color_{label - COLOR_LABEL_OFFSET:06x}"
    return f"label_{label}"


def _clean_regions(
    images: Sequence[ImageRegions],
    regions_by_image: list[_RegionsByLabel],
    names: dict[int, str],
    groups: dict[int, list[Outline]],
) -> list[str]:
    """Remove specks, and labels of another topology, in place. Return notes on both."""
    names_by_note: dict[str, list[str]] = defaultdict(list)
    for label in sorted({label for by_label in regions_by_image for label in by_label}):
        if label in groups:
            hole_count = sum(outline.hole for outline in groups[label])
            topology = Topology(len(groups[label]) - hole_count, hole_count)
        else:
            topology = find_common_topology(r[label] for r in regions_by_image if label in r)
        for image, by_label in zip(images, regions_by_image, strict=True):
            if (regions := by_label.pop(label, None)) is None:
                if image.regions:
                    names_by_note[f"Without {names[label]}"].append(image.name)
            elif (selected := select_regions(regions, topology)) is None:
                note = f"Left out {names[label]}, which should have {topology}"
                names_by_note[note].append(f"{image.name} ({compute_topology(regions)})")
            else:
                by_label[label] = selected
                if len(selected) < len(regions) or any(r.was_cleaned for r in regions):
                    names_by_note["Removed specks or filled small holes"].append(image.name)
    return [f"{note}: {format_image_names(names)}." for note, names in names_by_note.items()]


def _build_shape(regions_by_label: _RegionsByLabel, scale: FloatArray) -> Shape:
    shape: Shape = {}
    for label, regions in regions_by_label.items():
        for region in regions:
            shape.setdefault((label, region.is_hole), []).append(to_curve(region.contour * scale))
    return shape


def _require_no_anchors(scheme: Scheme, outlines: Sequence[Outline]) -> None:
    for outline in outlines:
        if anchors := scheme.list_anchors(outline):
            raise DerivationError(
                f"The outline {outline.name!r} has anatomical points, such as {anchors[0]!r}, "
                "which a mask does not show. Place the outline on one image first."
            )


def _load_appearance(source: ImageSource | None, shape: Shape) -> FloatArray | None:
    if source is None:
        return None
    try:
        return sample_appearance(source.load(), shape, _get_isotropic_scale(source))
    except FileError:  # Whoever needs the image's pixels reports it.
        return None


def _place_points(
    images: Sequence[ImageRegions],
    shapes: Sequence[Shape],
    template: Shape,
    point_counts: dict[PartKey, list[int]],
    progress: Progress,
) -> tuple[list[Shape], FloatArray]:
    """Match the keys that `template` has, and derive the others. Return points and costs."""
    results: list[Shape] = [{} for _ in shapes]
    costs = np.zeros(len(shapes))
    for is_matched in (True, False):
        subsets = {
            index: subset
            for index, shape in enumerate(shapes)
            if (subset := {key: shape[key] for key in shape if (key in template) == is_matched})
        }
        if not subsets:
            continue
        loaders = [cache(partial(_load_appearance, images[i].source, subsets[i])) for i in subsets]
        if is_matched:
            correspondences = match_points(list(subsets.values()), loaders, template, progress)
        else:
            correspondences = derive_points(list(subsets.values()), loaders, point_counts, progress)
        for index, (points, cost) in zip(subsets, correspondences, strict=True):
            results[index] |= points
            costs[index] = max(costs[index], cost)
    return results, costs


def _create_outlines(
    key: PartKey, name: str, point_counts: dict[PartKey, list[int]], scheme: Scheme
) -> list[Outline]:
    """Create the outlines of `key`: `name`, or `name`_a, `name`_b and `name`_hole."""
    label, is_hole = key
    outlines = []
    for index, point_count in enumerate(point_counts[key]):
        outline_name = name + "_hole" * is_hole
        if len(point_counts[key]) > 1:
            outline_name += "_" + ascii_lowercase[index % 26] * (index // 26 + 1)
        if f"{outline_name}_1" in scheme.index_by_name or any(
            outline.name == outline_name for outline in scheme.outlines
        ):
            raise DerivationError(
                f"The scheme already uses the name {outline_name!r}, but not for a closed "
                f"outline with the label {label}. Rename it."
            )
        names = tuple(f"{outline_name}_{number}" for number in range(1, point_count + 1))
        outlines.append(
            Outline(name=outline_name, landmarks=names, closed=True, label=label, hole=is_hole)
        )
    return outlines
