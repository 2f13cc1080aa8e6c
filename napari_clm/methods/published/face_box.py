"""Face detection with scikit-image's boosted LBP cascade for frontal faces."""

from functools import cache
from typing import Any, Self

import numpy as np

from napari_clm.core.errors import ClmError
from napari_clm.core.frozen_model import FrozenModel
from napari_clm.core.parallel import map_parallel
from napari_clm.methods.pose import Pose
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.training_set import TrainingSet

SHORTER_SIDE = 144  # Of the scanned image, so that a face of a sixth of it fills the window.
WINDOW_SIDE = 24  # The cascade's, in pixels.
SCALE_FACTOR = 1.12  # Between scanned scales.
MIN_NEIGHBORS = 2  # Overlapping detections that confirm a face.
MAX_TRAINING_IMAGES = 60  # Enough to estimate the median pose.


class FaceBox(FrozenModel):
    """The mean shape's median pose in a detected box of side 1, as (real, imaginary) parts."""

    scale_rotation: tuple[float, float]
    translation: tuple[float, float]

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, rng: np.random.Generator) -> Self:
        """Estimate the pose from the detections that overlap the labeled landmarks."""

        def compute_relative_poses(index: int) -> list[tuple[complex, complex]]:
            true_pose = training_set.shape.estimate_pose(training_set.imputed_points[index])
            poses = [
                (
                    true_pose.scale_rotation / box.scale_rotation,
                    (true_pose.complex_translation - box.complex_translation) / box.scale_rotation,
                )
                for box in _detect_boxes(training_set.samples[index].pyramid)
            ]
            return [
                (scale_rotation, translation)
                for scale_rotation, translation in poses
                if abs(translation) < 0.3 and 0.4 < abs(scale_rotation) < 2.5
            ]

        image_indices = rng.permutation(len(training_set))[:MAX_TRAINING_IMAGES]
        relative_poses = np.array(
            [
                pose
                for image_poses in map_parallel(compute_relative_poses, image_indices)
                for pose in image_poses
            ]
        )
        if len(relative_poses) == 0:
            raise ClmError('detector="face" found no face at the landmarks; use detector="learnt".')
        scale_rotation, translation = zip(
            np.median(relative_poses.real, axis=0),
            np.median(relative_poses.imag, axis=0),
            strict=True,
        )
        return cls(scale_rotation=scale_rotation, translation=translation)

    def detect_poses(self, pyramid: Pyramid) -> list[Pose]:
        """Return the mean shape's pose for each detected face, the largest first."""
        scale_rotation, translation = complex(*self.scale_rotation), complex(*self.translation)
        return [
            Pose.from_complex(
                box.scale_rotation * scale_rotation,
                box.complex_translation + box.scale_rotation * translation,
            )
            for box in _detect_boxes(pyramid)
        ]


def _detect_boxes(pyramid: Pyramid) -> list[Pose]:
    step = max(pyramid.extent.min() / SHORTER_SIDE, pyramid.extent.max() / (4 * SHORTER_SIDE))
    rows, columns = np.maximum(pyramid.extent / step, 2 * WINDOW_SIDE).astype(int).tolist()
    center = (pyramid.extent - 1) / 2
    detections = _load_cascade().detect_multi_scale(
        pyramid.sample_windows(center[None], float(step), (rows, columns))[0],
        scale_factor=SCALE_FACTOR,
        step_ratio=1,
        min_size=(WINDOW_SIDE, WINDOW_SIDE),
        max_size=(min(rows, columns),) * 2,
        min_neighbor_number=MIN_NEIGHBORS,
    )
    corner = complex(*center) - step * complex(rows, columns) / 2
    return [
        Pose.from_complex(
            complex(step * box["width"]),
            complex(
                corner + step * complex(box["r"] + box["height"] / 2, box["c"] + box["width"] / 2)
            ),
        )
        for box in sorted(detections, key=lambda box: -box["width"])
    ]


@cache
def _load_cascade() -> Any:
    from skimage import data, feature

    return feature.Cascade(data.lbp_frontal_face_cascade_filename())
