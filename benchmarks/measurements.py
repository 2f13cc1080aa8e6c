"""The default method's error in clinical angles, against those of the test labels.

Set names as arguments select those sets.
"""

import sys

import numpy as np

import napari_clm as clm
from benchmarks.common import get_data_directory, print_header, print_row
from napari_clm.analysis.measurements import measure_images
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Calibration
from napari_clm.core.parallel import map_parallel

# For each set: its ready scheme, and the measurements to score.
ANGLES = {
    "pelvis": ("pelvis", ["Acetabular index left", "Acetabular index right"]),
    "spine": ("spine", ["Cobb angle"]),
    "ceph": ("cephalometry", ["SNA", "SNB", "ANB"]),
}


def print_errors(set_name: str) -> None:
    """Train on the whole training set, and print a row of absolute errors for each angle."""
    scheme_name, angle_names = ANGLES[set_name]
    directory = get_data_directory(set_name)
    model = clm.train(directory / "train", scheme=scheme_name)
    test_data = clm.load(directory / "test", scheme=scheme_name)

    def locate_landmarks(example: clm.Example) -> tuple[FloatArray, Calibration]:
        image = example.source.load()
        return model.locate(image).points, image.calibration

    predicted_points, calibrations = zip(
        *map_parallel(locate_landmarks, test_data.examples), strict=True
    )
    labeled_points = [example.landmarks.points for example in test_data.examples]
    predicted, expected = (
        measure_images(model.scheme, points, calibrations).values
        for points in (predicted_points, labeled_points)
    )
    for name in angle_names:
        column = list(model.scheme.quantities).index(name)
        differences = predicted[:, column] - expected[:, column]
        errors = abs(differences)
        statistics = (errors.mean(), *np.percentile(errors, [50, 90]), differences.mean())
        baseline = abs(expected[:, column] - np.median(expected[:, column])).mean()
        print_row(set_name, name, len(errors), *(f"{v:.2f}" for v in (*statistics, baseline)))


def main() -> None:
    print("Absolute error in degrees. Constant: the mean error of the test labels' median.")
    print_header("Set", "Angle", "Images", "Mean", "Median", "90th percentile", "Bias", "Constant")
    for set_name in sys.argv[1:] or ANGLES:
        print_errors(set_name)


if __name__ == "__main__":
    main()
