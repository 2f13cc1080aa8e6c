"""Check that the default method finds the object, or flags the image, under hard transformations.

With `--tune`, the last images of `train` are used instead of `test`.
"""

import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import PIL.Image
from scipy.ndimage import gaussian_filter

import napari_clm as clm
from benchmarks.common import get_data_directory, load_into_memory, print_header, print_row
from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.parallel import map_parallel
from napari_clm.methods.model import Model
from napari_clm.methods.pose import Pose, compute_bbox_diagonal

TRAINING_IMAGE_COUNT, TEST_IMAGE_COUNT = 20, 24
DATASET_NAMES = ("ceph", "chest", "bioid", "imm", "wings", "tongue")
FACE_DATASETS = {"bioid", "imm"}
FAILURE_THRESHOLD = 0.06  # Mean error of a failed detection, as a fraction of the diagonal.
SMALL_PARTS = {
    "ceph": ("lower_incisor", "upper_incisor", "subspinale"),
    "chest": ("left_clavicle_1", "left_clavicle_2", "left_clavicle_3", "left_clavicle_23"),
    "bioid": ("left_pupil", "left_eye_inner", "left_eye_outer"),
    "imm": tuple(f"eye_a_{number}" for number in range(1, 9)),
}

Transform = Callable[[Example, np.random.Generator], Example]


def warp_example(example: Example, pose: Pose, size: Sequence[float]) -> Example:
    """Transform `example` by `pose` onto a canvas whose (height, width) is `size`."""
    pixels = example.source.load().pixels
    pillow_image, factor = PIL.Image.fromarray(pixels), max(int(1 / abs(pose.scale_rotation)), 1)
    # Pillow counts (x, y) from a pixel's corner, and maps the output to the input.
    linear = np.linalg.inv(pose.matrix)[::-1, ::-1]
    origin = pose.apply_inverse(np.array([[-0.5, -0.5]]))[0, ::-1] + 0.5
    canvas = pillow_image.reduce(factor).transform(
        (int(size[1]), int(size[0])),
        PIL.Image.Transform.AFFINE,
        tuple(np.column_stack([linear, origin]).ravel() / factor),
        PIL.Image.Resampling.BILINEAR,
        fillcolor=int(np.median(pixels[::8, ::8])),
    )
    source = LoadedImage(example.source.name, Image(np.asarray(canvas)))
    return Example(source, Landmarks.at(pose.apply(example.landmarks.points)))


def _get_image_shape(example: Example) -> np.ndarray:
    return np.array(example.source.load().pixels.shape)


def apply_identity(example: Example, rng: np.random.Generator) -> Example:
    return example


def apply_resize(example: Example, rng: np.random.Generator) -> Example:
    scale = rng.choice([0.5, 0.7, 1.5])
    return warp_example(example, Pose.from_complex(scale, 0), _get_image_shape(example) * scale)


def apply_crop_and_resize(example: Example, rng: np.random.Generator) -> Example:
    points, scale = example.landmarks.points, rng.choice([0.6, 1.5])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    before, after = rng.uniform(0.03, 0.15, (2, 2)) * compute_bbox_diagonal(points)
    pose = Pose.from_complex(scale, -scale * complex(*(low - before)))
    return warp_example(example, pose, scale * (high - low + before + after))


def apply_shrink_and_shift(example: Example, rng: np.random.Generator) -> Example:
    size = _get_image_shape(example)
    return warp_example(
        example, Pose.from_complex(0.55, complex(*(size * rng.uniform(0, 0.95, 2)))), 1.5 * size
    )


def apply_truncation(example: Example, rng: np.random.Generator) -> Example:
    """Crop so that up to a fifth of the landmarks' height or width is outside the image."""
    points, axis, low, high = (
        example.landmarks.points,
        rng.integers(2),
        np.zeros(2),
        _get_image_shape(example),
    )
    first, last = np.nanmin(points[:, axis]), np.nanmax(points[:, axis])
    cut_length = rng.uniform(0, 0.2) * (last - first)
    if rng.random() < 0.5:
        low[axis] = round(first + cut_length)
    else:
        high[axis] = round(last - cut_length)
    return warp_example(example, Pose.from_complex(1, -complex(*low)), high - low)


def make_random_rotation(max_angle: float) -> Transform:
    def apply_rotation(example: Example, rng: np.random.Generator) -> Example:
        size, rotation = _get_image_shape(example), np.exp(1j * rng.uniform(-max_angle, max_angle))
        side = np.hypot(*size) * 0.9
        return warp_example(
            example,
            Pose.from_complex(rotation, side * (1 + 1j) / 2 - rotation * complex(*size) / 2),
            [side] * 2,
        )

    return apply_rotation


def load_splits(name: str) -> tuple[Dataset, Dataset]:
    train = clm.load(get_data_directory(name) / "train")
    test = train.examples[TRAINING_IMAGE_COUNT:][::-1]
    if "--tune" not in sys.argv:
        test = clm.load(get_data_directory(name) / "test").examples
    return load_into_memory(train, TRAINING_IMAGE_COUNT), load_into_memory(
        Dataset(train.scheme, test), TEST_IMAGE_COUNT
    )


def transform_dataset(data: Dataset, transform: Transform) -> Dataset:
    generators = np.random.default_rng(len(data.examples)).spawn(len(data.examples))
    pairs = zip(data.examples, generators, strict=True)
    return Dataset(data.scheme, tuple(map_parallel(lambda pair: transform(*pair), pairs)))


def select_landmarks(data: Dataset, names: Sequence[str]) -> Dataset:
    scheme = data.scheme.select_landmarks(names)
    landmarks = (
        example.landmarks.reorder_landmarks(data.scheme.landmarks, scheme.landmarks)
        for example in data.examples
    )
    return Dataset(
        scheme,
        tuple(map(Example, (example.source for example in data.examples), landmarks, strict=False)),
    )


def summarize_fits(model: Model, data: Dataset) -> str:
    """Format the counts of unflagged failures, flagged failures and flagged successes.

    The median error, in percent of the diagonal, follows in parentheses.
    """
    indices = data.scheme.get_indices(model.scheme.landmarks)
    fits = map_parallel(lambda example: model.locate(example.source.load()), data.examples)
    errors = np.array(
        [
            np.nanmean(np.linalg.norm(fit.points - ground_truth[indices], axis=1))
            / compute_bbox_diagonal(ground_truth)
            for fit, ground_truth in zip(
                fits, (example.landmarks.points for example in data.examples), strict=True
            )
        ]
    )
    is_failure, is_flagged = errors > FAILURE_THRESHOLD, np.array([fit.review for fit in fits])
    masks = (is_failure & ~is_flagged, is_failure & is_flagged, ~is_failure & is_flagged)
    return "/".join(str(mask.sum()) for mask in masks) + f" ({100 * np.median(errors):.1f}%)"


def iter_negative_images(name: str, tests: dict[str, Dataset]) -> Iterator[Image]:
    """Yield images without the object of dataset `name`: blank, noise and other datasets."""
    rng = np.random.default_rng(0)
    yield Image(np.zeros((400, 400), np.uint8))
    yield from (Image(gaussian_filter(rng.normal(size=(500, 400)), blur)) for blur in (0, 2, 6))
    for other_name, data in tests.items():
        if other_name != name and {name, other_name} != FACE_DATASETS:
            yield from (example.source.load() for example in data.examples[:4])


def main() -> None:
    transforms = {
        "as they are": apply_identity,
        "resized": apply_resize,
        "cropped and resized": apply_crop_and_resize,
        "small and off-centre": apply_shrink_and_shift,
        "cut by an edge": apply_truncation,
        "tilted up to 25°": make_random_rotation(0.44),
    }
    data = {name: load_splits(name) for name in DATASET_NAMES}
    tests = {name: test for name, (_, test) in data.items()}
    table: dict[str, list[str]] = {}
    for name, (train, test) in data.items():
        model = clm.train(train)
        cells = {
            case: summarize_fits(model, transform_dataset(test, transform))
            for case, transform in transforms.items()
        }
        rotation_model = clm.train(transform_dataset(train, make_random_rotation(np.pi)))
        cells["any angle, in training too"] = summarize_fits(
            rotation_model, transform_dataset(test, make_random_rotation(np.pi))
        )
        part = SMALL_PARTS.get(name)
        cells["one small part"] = (
            summarize_fits(clm.train(select_landmarks(train, part)), test) if part else "-"
        )
        flags = [
            fit.review for fit in map_parallel(model.locate, iter_negative_images(name, tests))
        ]
        cells["no object: flagged"] = f"{sum(flags)} of {len(flags)}"
        for case, cell in cells.items():
            table.setdefault(case, []).append(cell)
    print("Lost unflagged / lost and flagged / found but flagged (median error, of the diagonal)")
    print_header("Case", *DATASET_NAMES)
    for case, row in table.items():
        print_row(case, *row)


if __name__ == "__main__":
    main()
