"""Describe what distinguishes the training images of each cascade stage from the others."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.example import Dataset, Example, ImageSource
from napari_clm.core.frozen_model import BoolArray, FloatArray
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.methods.model import Model
from napari_clm.methods.pose import Pose
from napari_clm.methods.training_set import TrainingSampleCache, TrainingSet

THUMBNAIL_SIDE = 96
CROP_SCALE = 1.3
TESTED_MODE_COUNT = 5
SIGNIFICANCE_LEVEL = 0.05  # For each stage, divided among its tests.
MAX_FINDINGS = 3
MIN_NAME_COUNT = 3  # A part of a file name is tested only if this many images have it.
NAME_PART = re.compile(r"[-_ ]?\d+|[-_ ]?[^\W\d_]+")
DIRECTIONS = (("up", "down"), ("left", "right"))  # By axis, for a negative and a positive step.


class StageImage(NamedTuple):
    """A training image, its pose-normalized thumbnail, and the pose of its landmarks."""

    source: ImageSource
    thumbnail: FloatArray
    pose: Pose


@dataclass(frozen=True, eq=False)
class _Feature:
    """A value for each training image, NaN if unknown, and the phrases for low and high values.

    A phrase may include {0} and {1}: the medians of the subset and of the other images.
    """

    values: FloatArray
    low_phrase: str
    high_phrase: str


def index_by_digest(examples: Iterable[Example]) -> dict[str, ImageSource]:
    """Map content digests, which identify a model's training images, to image sources.

    This may read files, so call it from a job.
    """
    sources = {}
    for example in examples:
        with suppress(FileError):  # Skip missing files.
            sources[example.source.digest] = example.source
    return sources


def load_stage_images(
    data: Dataset, progress: Progress = ignore_progress, cache: TrainingSampleCache | None = None
) -> dict[str, StageImage]:
    """Return a thumbnail of each labeled image, aligned to the mean shape and keyed by digest."""
    training_set = TrainingSet.from_dataset(data, progress, cache)
    sources, mean = index_by_digest(data.examples), training_set.shape.mean
    center = (mean.min(axis=0, keepdims=True) + mean.max(axis=0)) / 2
    step = CROP_SCALE * np.ptp(mean, axis=0).max() / THUMBNAIL_SIDE
    stage_images = {}
    for sample in training_set.samples:
        pose = training_set.shape.estimate_pose(sample.points)
        [pixels] = sample.pyramid.sample_grids(
            pose.apply(center), pose.matrix * step, (THUMBNAIL_SIDE,) * 2
        )
        stage_images[sample.digest] = StageImage(sources[sample.digest], pixels, pose)
    return stage_images


def describe_subsets(cascade: Model, stage_images: Mapping[str, StageImage]) -> list[str]:
    """Return, for each stage, its most significant differences from the other training images.

    Shape, size, rotation, brightness and contrast are compared by the Mann-Whitney test, and parts
    of the file names by Fisher's exact test, with a Bonferroni correction. Images that are not in
    `stage_images` contribute only their shape.
    """
    if len(cascade.stages) == 1:
        return ["It has all the training images."]
    images = [stage_images.get(digest) for digest in cascade.training_images]
    features = [*_iter_shape_features(cascade), *_iter_image_features(images)]
    masks_by_part = _find_name_parts(images)
    descriptions = []
    for stage in cascade.stages:
        is_member = np.isin(cascade.training_images, stage.model.training_images)
        tests = [_compare_feature(feature, is_member) for feature in features]
        tests += [_compare_name_part(*item, is_member) for item in masks_by_part.items()]
        phrases = [text for p, text in sorted(tests) if p < SIGNIFICANCE_LEVEL / len(tests)]
        text = "; ".join(phrases[:MAX_FINDINGS]) or (
            "no clear difference from the other images in shape, pose, brightness or name"
        )
        descriptions.append(f"{text[0].upper()}{text[1:]}.")
    return descriptions


def _iter_shape_features(cascade: Model) -> Iterator[_Feature]:
    shape = cascade.shape
    distances = np.linalg.norm(shape.scores, axis=1)
    ratios = "({0:.2f} against {1:.2f} times the median distance)"
    yield _Feature(
        distances / (np.median(distances) or 1),
        f"nearer to the mean shape {ratios}",
        f"further from the mean shape {ratios}",
    )
    medians = "({0:+.1f} against {1:+.1f} sd)"
    for mode, variance in enumerate(shape.variances[:TESTED_MODE_COUNT]):
        scores = shape.scores[:, mode] / np.sqrt(variance)
        name, directions = _find_main_displacement(cascade, mode)
        yield _Feature(
            scores,
            *(
                f"{name} further {direction}, on mode {mode + 1} {medians}"
                for direction in directions
            ),
        )
        phrase = f"variation on mode {mode + 1} ({name} {' and '.join(directions)})"
        yield _Feature(abs(scores), f"less {phrase}", f"more {phrase}")


def _find_main_displacement(model: Model, mode: int) -> tuple[str, tuple[str, ...]]:
    """Return the outline or landmark that `mode` moves most, and its directions at - and +."""
    scheme, vectors = model.scheme, model.shape.modes[mode].reshape(-1, 2)
    outline_landmarks = {name for outline in scheme.outlines for name in outline.landmarks}
    parts = {outline.name: outline.landmarks for outline in scheme.outlines}
    parts |= {name: (name,) for name in scheme.landmarks if name not in outline_landmarks}
    steps = np.array([vectors[scheme.get_indices(names)].mean(axis=0) for names in parts.values()])
    part, axis = np.unravel_index(abs(steps).argmax(), steps.shape)
    name = list(parts)[part].replace("{", "{{").replace("}", "}}")
    return name, DIRECTIONS[axis][:: 1 if steps[part, axis] > 0 else -1]


def _iter_image_features(images: list[StageImage | None]) -> Iterator[_Feature]:
    sizes, angles, means, deviations = np.transpose(
        [
            (
                image.pose.scale,
                np.angle(image.pose.scale_rotation, deg=True),
                image.thumbnail.mean(),
                image.thumbnail.std(),
            )
            if image
            else (np.nan,) * 4
            for image in images
        ]
    )
    pixels, degrees = "({0:.0f} against {1:.0f} px)", "({0:+.0f}° against {1:+.0f}°)"
    yield _Feature(sizes, f"smaller {pixels}", f"larger {pixels}")
    yield _Feature(angles, f"rotated clockwise {degrees}", f"rotated anticlockwise {degrees}")
    yield _Feature(means, "darker", "brighter")
    yield _Feature(deviations, "lower contrast", "higher contrast")


def _find_name_parts(images: list[StageImage | None]) -> dict[str, BoolArray]:
    """Map each frequent word or number of the file names to the images that have it."""
    parts = [
        NAME_PART.findall(PurePath(image.source.name).stem) if image else [] for image in images
    ]
    masks = {
        part: np.array([part in image_parts for image_parts in parts])
        for part in set().union(*parts)
    }
    return {part: mask for part, mask in masks.items() if MIN_NAME_COUNT <= mask.sum() < len(mask)}


def _compare_feature(feature: _Feature, is_member: BoolArray) -> tuple[float, str]:
    """Return the two-sided p-value, and the phrase for the observed direction."""
    from scipy.stats import mannwhitneyu

    is_known = np.isfinite(feature.values)
    members, others = feature.values[is_member & is_known], feature.values[~is_member & is_known]
    if not (len(members) and len(others)):
        return 1, ""
    test = mannwhitneyu(members, others)
    is_higher = test.statistic > len(members) * len(others) / 2
    phrase = feature.high_phrase if is_higher else feature.low_phrase
    return float(np.nan_to_num(test.pvalue, nan=1)), phrase.format(
        np.median(members), np.median(others)
    )


def _compare_name_part(part: str, has_part: BoolArray, is_member: BoolArray) -> tuple[float, str]:
    """Return the one-sided p-value that `part` is more frequent in the subset, and its phrase."""
    from scipy.stats import hypergeom

    count, total_count = (has_part & is_member).sum(), has_part.sum()
    p_value = hypergeom.sf(count - 1, len(is_member), total_count, is_member.sum())
    return float(p_value), f"{count} of the {total_count} images with “{part}” in their name"
