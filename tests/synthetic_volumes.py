"""Small synthetic volumes with known landmarks."""

import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import VOLUME_CALIBRATION, Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.core.voxel_grid import VoxelGrid

MEAN_POINTS = np.array(
    [[-10, -7, -5], [10, -8, -3], [1, 11, -6], [-2, 0, 10], [8, 6, 6], [-9, 6, 2]], dtype=float
)
VOLUME_SCHEME = Scheme(landmarks=tuple(f"p{index}" for index in range(len(MEAN_POINTS))), ndim=3)
GRID = VoxelGrid(
    (44, 48, 30), np.array([[-1, 0, 0, 50], [0, 1, 0, -60], [0, 0, 1.5, 10], [0, 0, 0, 1]])
)


def generate_volume(seed, grid=GRID):
    """Return an image with a blob at each landmark, and the (6, 3) world points."""
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_rotvec(rng.normal(0, 0.08, 3))
    points = rotation.apply(MEAN_POINTS + rng.normal(0, 0.6, MEAN_POINTS.shape))
    points += grid.corners.mean(axis=0) + rng.uniform(-3, 3, 3)
    world = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    pixels = rng.normal(100, 5, grid.shape)
    for index, point in enumerate(points):
        sigma = 1.8 + 0.2 * index
        pixels += 400 * np.exp(-((world - point) ** 2).sum(axis=-1) / (2 * sigma**2))
    return Image(pixels.astype(np.int16), VOLUME_CALIBRATION, affine=grid.affine), points


def generate_volume_dataset(seeds):
    """Return a dataset with one volume for each of `seeds`."""
    examples = []
    for seed in seeds:
        image, points = generate_volume(seed)
        examples.append(Example(LoadedImage(f"v{seed}.nii", image), Landmarks.at(points)))
    return Dataset(VOLUME_SCHEME, tuple(examples))


def write_volume_dataset(directory, seeds, labels=True):
    """Write `v{seed}.nii` for each seed, and `landmarks.csv` if `labels`; return the dataset."""
    directory.mkdir(parents=True, exist_ok=True)
    dataset, lines = generate_volume_dataset(seeds), ["image,landmark,x,y,z"]
    for example in dataset.examples:
        image, name = example.source.load(), example.source.name
        nifti = nibabel.Nifti1Image(image.pixels, image.affine)
        nifti.header.set_xyzt_units("mm")
        nifti.set_qform(image.affine, "scanner")
        nibabel.save(nifti, directory / name)
        for landmark, point in zip(VOLUME_SCHEME.landmarks, example.landmarks.points, strict=True):
            lines.append(",".join([name, landmark, *map(repr, point.tolist())]))
    if labels:
        (directory / "landmarks.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return dataset
