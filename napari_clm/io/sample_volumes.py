"""Generate the sample volumes by deforming a head template, and its landmarks with it."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.parallel import map_parallel
from napari_clm.core.voxel_grid import VoxelGrid
from napari_clm.io.formats.codecs.long_csv import LongCsvWriter
from napari_clm.io.formats.reading import LANDMARKS_FILE
from napari_clm.io.images import ImageFile
from napari_clm.io.scheme_file import SCHEME_FILE, read_scheme

VOLUME_COUNT, LABELED_COUNT = 8, 5
GRID = VoxelGrid(
    (96, 114, 84), np.array([[2, 0, 0, -95], [0, 2, 0, -129], [0, 0, 2, -67], [0, 0, 0, 1.0]])
)
CONTROL_GRID_SHAPE = (7, 8, 6)  # Of the random displacement field: about 30 mm apart.
DISPLACEMENT_STD_MM, OFFSET_STD_MM, ROTATION_STD_RADIANS, SCALE_STD = 2.0, 3.0, 0.07, 0.03
INVERSION_STEPS = 30

# Model-labelled on the template, as world (x, y, z).
TEMPLATE_POINTS = {
    "anterior_commissure": (0.5, 4.5, -4.5),
    "posterior_commissure": (0.5, -23.5, -2),
    "genu": (0.5, 36, 3),
    "splenium": (0.5, -36.5, 19),
    "pons_top": (0.5, -19, -20),
    "pons_bottom": (0.5, -29, -47.5),
    "right_frontal_horn": (19, 28.5, 7),
    "left_frontal_horn": (-17, 30.5, 7),
    "right_atrium": (27, -45, 20),
    "left_atrium": (-26.5, -48, 20),
    "right_eye": (35, 62, -36),
    "left_eye": (-35, 62, -36),
}


def write_sample_volumes(directory: Path, template_path: Path) -> None:
    """Write the volumes, the labels of the first `LABELED_COUNT`, and the template's scheme."""
    template = ImageFile(template_path, template_path.name, ndim=3).load()
    scheme_path = shutil.copyfile(template_path.with_name(SCHEME_FILE), directory / SCHEME_FILE)
    names = read_scheme(scheme_path).landmarks
    template_points = np.array([TEMPLATE_POINTS[name] for name in names])

    def write_volume(index: int) -> tuple[str, FloatArray]:
        voxels, points = _generate_subject(template, template_points, np.random.default_rng(index))
        nifti = nibabel.Nifti1Image(voxels, GRID.affine)
        nifti.set_qform(GRID.affine, "scanner")
        nifti.set_sform(GRID.affine, "scanner")
        nifti.header.set_xyzt_units("mm")
        name = f"head_{index + 1}.nii.gz"
        nibabel.save(nifti, directory / name)
        return name, points

    labels = map_parallel(write_volume, range(VOLUME_COUNT))
    with (directory / LANDMARKS_FILE).open("w", newline="", encoding="utf-8") as table:
        writer = LongCsvWriter(table, ndim=3)
        for name, points in labels[:LABELED_COUNT]:
            writer.write_rows(name, names, points.round(2))


def _generate_subject(
    template: Image, template_points: FloatArray, rng: np.random.Generator
) -> tuple[np.ndarray, FloatArray]:
    """Return uint8 voxels on `GRID`, and the (n, 3) world positions of `template_points`."""
    center = GRID.corners.mean(axis=0)
    matrix = Rotation.from_rotvec(rng.normal(0, ROTATION_STD_RADIANS, 3)).as_matrix()
    matrix *= rng.normal(1.03, SCALE_STD, 3)
    origin = center + rng.normal(0, OFFSET_STD_MM, 3)
    controls = rng.normal(0, DISPLACEMENT_STD_MM, (3, *CONTROL_GRID_SHAPE))

    def compute_weights(axis: int, indices: FloatArray) -> FloatArray:
        """Compute each control point's Gaussian weight at `indices` along one axis."""
        count = CONTROL_GRID_SHAPE[axis]
        offsets = indices[:, None] / GRID.shape[axis] * (count - 1) - np.arange(count)
        return np.exp(-1.5 * offsets**2)

    points = template_points.copy()
    for _ in range(INVERSION_STEPS):  # Converges, since the map is close to the identity.
        weights = map(compute_weights, range(3), GRID.to_indices(points).T, strict=True)
        displacements = np.einsum("dabc,na,nb,nc->nd", controls, *weights)
        points += template_points - ((points - center) @ matrix + origin + displacements)
    axes = [np.arange(float(size)) for size in GRID.shape]
    weights = map(compute_weights, range(3), axes, strict=True)
    field = np.einsum("dabc,ia,jb,kc->ijkd", controls, *weights, optimize=True)
    world = GRID.to_world(np.indices(GRID.shape).reshape(3, -1).T)
    indices = template.grid.to_indices((world - center) @ matrix + origin + field.reshape(-1, 3))
    signal = map_coordinates(template.pixels, indices.T, np.float32, order=1).reshape(GRID.shape)
    signal = 170 * (signal / 110) ** rng.uniform(0.9, 1.2) * rng.uniform(0.9, 1.05)
    signal += gaussian_filter(rng.normal(0, 4, GRID.shape), 0.5)
    return abs(signal).clip(0, 255).astype(np.uint8), points
