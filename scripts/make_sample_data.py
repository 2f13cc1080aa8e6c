"""Make sample_data/ by deforming one slice of the Colin27 brain, and its outlines with it.

    python scripts/make_sample_data.py [ch2.nii.gz]

The default is the copy in Debian's mricron-data. sample_data/brain/scheme.toml is an input.
The whole head is also downsampled, as the template from which the sample volumes are generated.
"""

import sys
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.special import expit
from skimage.draw import polygon2mask

from napari_clm.core.frozen_model import FloatArray
from napari_clm.io.formats.codecs.long_csv import LongCsvWriter
from napari_clm.io.sample import SAMPLE_CLIP, SAMPLE_IMAGES, SAMPLE_SCHEME, SAMPLE_TEMPLATE
from napari_clm.io.scheme_file import read_scheme
from napari_clm.methods.pose import Pose

TEMPLATE_PATH = Path("/usr/share/mricron/templates/ch2.nii.gz")
SLICE_INDEX = 78  # 7 mm above the anterior commissure. The template's voxels are 1 mm.
PIXEL_MM = 0.75
IMAGE_SHAPE = (304, 264)
IMAGE_COUNT, LABELED_COUNT = 60, 48
PHENOTYPES = ("normal", "enlarged", "normal", "shifted", "normal", "enlarged")
IRREGULARITY = {"normal": 0.3, "enlarged": 0.8, "shifted": 1.3}  # In mm. Disease is less uniform.
FRAME_COUNT, FRAMES_OUT_OF_VIEW = 24, (13, 14, 15)
INTEGRATION_STEPS = 12

# Model-labelled on that slice, as (row, column), in the order of the scheme's outlines.
# fmt: off
TEMPLATE_POINTS = np.array([
    (61.3, 71.8), (63.8, 77.0), (66.3, 83.0), (68.3, 87.6), (76.0, 88.9), (84.0, 88.5),
    (90.6, 86.6), (86.0, 82.2), (78.0, 83.8), (70.6, 81.5), (67.2, 76.0), (64.6, 70.8),
    (59.4, 105.8), (62.0, 101.0), (64.8, 95.5), (67.8, 91.0), (76.0, 90.3), (84.0, 90.9),
    (91.6, 93.8), (86.5, 97.2), (78.0, 94.8), (71.3, 97.5), (68.2, 102.5), (64.6, 107.6),
    (66.5, 69.0), (72.0, 69.3), (77.0, 72.8), (82.5, 77.3), (87.8, 80.5),
    (66.5, 108.4), (71.5, 108.8), (77.0, 105.7), (83.5, 102.0), (88.5, 98.6),
    (73.5, 65.0), (79.0, 68.6), (86.0, 70.8), (93.5, 67.4), (100.5, 64.0), (108.0, 60.3),
    (99.0, 57.4), (89.0, 57.8), (80.5, 60.2),
    (72.0, 111.2), (79.5, 109.6), (87.0, 109.4), (94.5, 112.3), (101.5, 116.3), (109.5, 119.6),
    (99.0, 122.0), (89.0, 120.6), (80.0, 117.0),
])
# fmt: on
HORN_TIPS, LENTIFORMS = [0, 12], (np.s_[34:43], np.s_[43:52])
FLUID_THRESHOLD = 55  # Fluid is darker than this, and tissue brighter.
VENTRICLE_BOXES = {
    "right": (np.s_[58:92, 68:89], np.s_[122:155, 55:68]),
    "left": (np.s_[58:92, 91:110], np.s_[122:155, 113:126]),
}


def generate_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], sigma: float
) -> FloatArray:
    """Generate unit-variance noise, blurred by `sigma` pixels along the last two axes."""
    noise = gaussian_filter(rng.normal(size=shape), sigma, axes=(-2, -1), mode="wrap")
    return noise / noise.std()


def compute_expansion_velocity(
    tissue: FloatArray, side: str, decay_length: float = 25.0
) -> FloatArray:
    """Compute the velocity field that multiplies one ventricle's area by e.

    The field decays over `decay_length` mm.
    """
    fluid = np.zeros(tissue.shape)
    for box in VENTRICLE_BOXES[side]:
        fluid[box] = tissue[box] < FLUID_THRESHOLD
    rows, columns = np.meshgrid(
        *(2 * np.pi * np.fft.fftfreq(length) for length in tissue.shape), indexing="ij"
    )
    potential = np.fft.ifft2(np.fft.fft2(fluid) / (rows**2 + columns**2 + decay_length**-2)).real
    return -np.array(np.gradient(potential))


def sample_velocity_field(
    tissue: FloatArray, phenotype: str, rng: np.random.Generator
) -> FloatArray:
    """Sample a (2, rows, columns) velocity field that deforms the template into a new subject."""
    growth = {"normal": (0.05, 0.05), "enlarged": (1.15, 1.05), "shifted": (1.2, -0.5)}[phenotype]
    shared_growth = rng.normal(0, 0.08)
    velocity = sum(
        (amount + shared_growth + rng.normal(0, 0.06)) * compute_expansion_velocity(tissue, side)
        for side, amount in zip(VENTRICLE_BOXES, growth, strict=True)
    )
    rows, columns = np.indices(tissue.shape)
    if phenotype == "shifted":  # As by a mass in the left hemisphere.
        mass_effect = np.exp(-((rows - 84) ** 2 + (columns - 98) ** 2) / (2 * 19**2))
        velocity[1] -= rng.uniform(9, 11) * mass_effect
    velocity[1] += rng.normal(0, 0.025) * (columns - columns.mean())
    radius = np.hypot((rows - 106) / 92, (columns - 90) / 72)
    within_skull = np.clip(4 * (1 - radius), 0, 1)
    fine_velocity = (
        IRREGULARITY[phenotype] * within_skull * generate_smooth_noise(rng, velocity.shape, 6)
    )
    return velocity + fine_velocity + 1.2 * generate_smooth_noise(rng, velocity.shape, 26)


def add_pathology(tissue: FloatArray, phenotype: str, rng: np.random.Generator) -> FloatArray:
    """Add the intensity changes of `phenotype`, so that no single appearance model fits all."""
    rows, columns = np.indices(tissue.shape)
    if phenotype == "enlarged":  # Dark caps on the horns, and nuclei made bright by minerals.
        nuclei = sum(polygon2mask(tissue.shape, TEMPLATE_POINTS[indices]) for indices in LENTIFORMS)
        caps = sum(
            np.exp(-((rows - row + 2) ** 2 + (columns - column) ** 2) / (2 * 5**2))
            for row, column in TEMPLATE_POINTS[HORN_TIPS]
        )
        brightening = rng.uniform(26, 32) * gaussian_filter(nuclei.astype(float), 0.8)
        return tissue * (1 - 0.35 * caps * (tissue > FLUID_THRESHOLD)) + brightening
    if phenotype == "shifted":  # The mass, dark within a swollen margin.
        distance = np.hypot((rows - 88) / 1.25, columns - 106) + generate_smooth_noise(
            rng, tissue.shape, 3
        )
        margin, core = (expit((radius - distance) / edge) for radius, edge in ((13, 2), (5, 0.7)))
        return tissue - (tissue - 68).clip(0) * 0.8 * margin - 22 * core
    return tissue


def integrate_velocity(points: FloatArray, velocity: FloatArray) -> FloatArray:
    """Move (..., 2) points along `velocity` for unit time; `-velocity` is the inverse."""

    def compute_step(positions: FloatArray) -> FloatArray:
        coordinates = np.moveaxis(positions, -1, 0)
        components = [
            map_coordinates(component, coordinates, order=1, mode="nearest")
            for component in velocity
        ]
        return np.stack(components, axis=-1) / INTEGRATION_STEPS

    for _ in range(INTEGRATION_STEPS):
        points = points + compute_step(points + compute_step(points) / 2)
    return points


def make_head_pose(tissue: FloatArray, scale: float, angle: float, offset: complex) -> Pose:
    """Make the pose from template to image, with the head `offset` pixels from the center."""
    scale_rotation = scale / PIXEL_MM * np.exp(1j * angle)
    return Pose.from_complex(
        scale_rotation,
        complex(*IMAGE_SHAPE) / 2 + offset - scale_rotation * complex(*tissue.shape) / 2,
    )


def warp_template(tissue: FloatArray, velocity: FloatArray, pose: Pose) -> FloatArray:
    """Deform `tissue` by `velocity`, and resample it at `pose` to `IMAGE_SHAPE`."""
    source = integrate_velocity(
        pose.apply_inverse(np.moveaxis(np.indices(IMAGE_SHAPE), 0, -1)), -velocity
    )
    return map_coordinates(tissue, np.moveaxis(source, -1, 0)).clip(0)


def add_scanner_noise(
    signal: FloatArray, rng: np.random.Generator, noise: float = 3.0
) -> np.ndarray:
    """Add the Rician noise of a magnitude image, and convert to uint8."""
    real, imaginary = gaussian_filter(rng.normal(0, noise, (2, *IMAGE_SHAPE)), 0.5, axes=(1, 2))
    return np.hypot(1.6 * signal + real, imaginary).clip(0, 255).astype(np.uint8)


def write_tiff(path: Path, pixels: np.ndarray) -> None:
    """Write an image or a stack as an ImageJ TIFF with the pixel size `PIXEL_MM`."""
    tifffile.imwrite(
        path,
        pixels,
        imagej=True,
        resolution=(1 / PIXEL_MM, 1 / PIXEL_MM),
        metadata={"unit": "mm", "axes": "TYX"[-pixels.ndim :]},
        compression="zlib",
        predictor=True,
    )


def write_slices(adjacent_slices: FloatArray, rng: np.random.Generator) -> None:
    """Write the sample images and their landmarks.

    `adjacent_slices` holds the template slice between its two neighbors, from which the cortex is
    blended.
    """
    names = read_scheme(SAMPLE_SCHEME).landmarks
    below, tissue, above = adjacent_slices
    rows, columns = np.indices(tissue.shape)
    cortex = np.clip((np.hypot(rows - 86, columns - 90) - 42) / 8, 0, 1)
    with (SAMPLE_IMAGES / "landmarks.csv").open("w", newline="") as table:
        writer = LongCsvWriter(table)
        for index in range(IMAGE_COUNT):
            tilt = cortex * np.tanh(generate_smooth_noise(rng, tissue.shape, 30))
            subject_tissue = tissue + abs(tilt) * (np.where(tilt > 0, above, below) - tissue)
            phenotype = PHENOTYPES[index % len(PHENOTYPES)]
            subject_tissue, velocity = (
                add_pathology(subject_tissue, phenotype, rng),
                sample_velocity_field(tissue, phenotype, rng),
            )
            offset = complex(*rng.uniform(-8, 8, 2))
            pose = make_head_pose(tissue, rng.normal(0.98, 0.025), rng.normal(0, 0.07), offset)
            signal = 110 * (warp_template(subject_tissue, velocity, pose) / 110) ** rng.uniform(
                0.95, 1.3
            )
            signal *= rng.uniform(0.85, 1.05) + 0.04 * generate_smooth_noise(rng, IMAGE_SHAPE, 60)
            name = f"brain_{index + 1:02}.tif"
            write_tiff(SAMPLE_IMAGES / name, add_scanner_noise(signal, rng))
            if index < LABELED_COUNT:
                writer.write_rows(
                    name, names, pose.apply(integrate_velocity(TEMPLATE_POINTS, velocity)).round(2)
                )


def write_clip(tissue: FloatArray, rng: np.random.Generator) -> None:
    """Write a clip of a swaying head whose ventricles expand, blank in `FRAMES_OUT_OF_VIEW`."""
    start_velocity, end_velocity = (
        sample_velocity_field(tissue, "normal", rng),
        sample_velocity_field(tissue, "enlarged", rng),
    )
    frames = []
    for frame, time in enumerate(np.linspace(0, 1, FRAME_COUNT)):
        sway = np.sin(2 * np.pi * time)
        pose = make_head_pose(tissue, 0.95, 0.14 * sway, complex(14 * time - 7, 16 * sway))
        signal = warp_template(
            tissue, start_velocity + time * (end_velocity - start_velocity), pose
        )
        frames.append(add_scanner_noise(signal * (frame not in FRAMES_OUT_OF_VIEW), rng))
    write_tiff(SAMPLE_CLIP, np.array(frames))


def write_head_template(head: nibabel.Nifti1Image) -> None:
    """Write `head` with 2 mm voxels and 64 gray levels, which compress to under 0.5 MB."""
    voxels = gaussian_filter(np.asarray(head.dataobj, float), 0.6)[::2, ::2, ::2]
    quantized = (4 * np.rint(voxels / 4)).clip(0, 252).astype(np.uint8)
    template = nibabel.Nifti1Image(quantized, head.affine @ np.diag([2, 2, 2, 1]))
    template.header.set_xyzt_units("mm")
    nibabel.save(template, SAMPLE_TEMPLATE)


def main() -> None:
    head = nibabel.load(sys.argv[1] if sys.argv[1:] else TEMPLATE_PATH)
    write_head_template(head)
    volume = np.asarray(head.dataobj, float)
    # Radiological convention: anterior at the top, and the patient's right on the left.
    adjacent_slices = volume[::-1, ::-1, [SLICE_INDEX - 2, SLICE_INDEX, SLICE_INDEX + 2]].T
    rng = np.random.default_rng(0)
    write_slices(adjacent_slices, rng)
    write_clip(adjacent_slices[1], rng)


if __name__ == "__main__":
    main()
