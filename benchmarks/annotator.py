"""Measure the clicks and drags that the model saves a rater who annotates a new study.

A simulated rater works through a real session. On each image they click what is not proposed,
drag the worst point onto the truth until all are within tolerance, and accept. The model learns
from the points as accepted, so it inherits its own small errors; and, as in the window, each
proposal was prepared before the previous image was accepted.

    python -m benchmarks.annotator [SET...]     # "all" adds the sets that have no click target
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import PIXEL_MM, get_data_directory, with_outlines
from napari_clm.api.data import load
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.landmarks import Landmarks, LandmarkState
from napari_clm.methods.pose import compute_bbox_diagonal
from napari_clm.project import landmark_operations
from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import Proposal
from napari_clm.project.session import Session
from napari_clm.project.store import Project

IMAGE_COUNT = 50
TOLERANCE_MM = {"ceph": 2.0, "chest": 4.0}
RELATIVE_TOLERANCE = 0.02  # Of the diagonal of the ground truth's bounding box.
MAX_EDIT_FRACTION = {"ceph": 0.30, "chest": 0.35}
MAX_CONDITIONING_OVERHEAD = 0.05
DATASET_NAMES = ("ceph", "chest", "bioid", "imm", "wings", "tongue")


def simulate_corrections(
    ground_truth: FloatArray, tolerance: float, propose: Callable[[Landmarks], Proposal | None]
) -> Landmarks:
    """Place the worst point until all are within `tolerance` pixels; return the placed points."""
    is_absent = np.isnan(ground_truth[:, 0])
    manual_landmarks = landmark_operations.set_landmark_state(
        Landmarks.create_empty(len(ground_truth)), is_absent, LandmarkState.ABSENT
    )
    while True:
        displayed_points = landmark_operations.fill_from_proposal(
            manual_landmarks, propose(manual_landmarks)
        ).points
        errors = np.nan_to_num(np.linalg.norm(displayed_points - ground_truth, axis=1), nan=np.inf)
        worst_index = int(np.argmax(np.where(is_absent, 0, errors)))
        if is_absent[worst_index] or errors[worst_index] <= tolerance:
            return manual_landmarks
        manual_landmarks = landmark_operations.place_landmarks(
            manual_landmarks, worst_index, ground_truth[worst_index]
        )


def simulate_annotation(name: str, directory: Path) -> FloatArray:
    """Annotate the dataset `name` in a new project in `directory`.

    Returns (images, 3) counts: points, edits, and edits if proposals were not conditioned on the
    rater's points.
    """
    data = load(get_data_directory(name) / "train")
    examples = {example.source.name: example for example in data.examples[:IMAGE_COUNT]}
    for image in examples:
        shutil.copyfile(get_data_directory(name) / "train" / image, directory / image)
    jobs, counts = JobRunner(), []
    jobs.failed.connect(lambda message: sys.exit(message))
    with Project.open(directory) as project:
        session = Session(project, jobs)
        session.data.set_scheme(with_outlines(name, data.scheme))
        ids = {image.name: image.id for image in session.navigator.images}
        session.navigator.set_order([ids[image] for image in examples])
        for image, example in examples.items():
            session.navigator.show_image(ids[image])
            jobs.wait_until_idle()
            ground_truth = example.landmarks.points
            tolerance = RELATIVE_TOLERANCE * compute_bbox_diagonal(ground_truth)
            if name in TOLERANCE_MM:
                tolerance = TOLERANCE_MM[name] / PIXEL_MM[name]
            manual_landmarks = simulate_corrections(
                ground_truth, tolerance, session.proposals.condition_on_landmarks
            )
            unconditioned = simulate_corrections(
                ground_truth, tolerance, lambda _: session.proposals.current
            )
            counts.append(
                [
                    np.sum(landmarks.has_position)
                    for landmarks in (example.landmarks, manual_landmarks, unconditioned)
                ]
            )
            session.editor.set_landmarks(manual_landmarks)
            session.editor.accept_labels()
        jobs.cancel()
        jobs.wait_until_idle()
    return np.array(counts)


def main(names: tuple[str, ...] = tuple(MAX_EDIT_FRACTION)) -> None:
    print("Clicks and drags, as a share of the points")
    print("set      images     all  target  last 10  following adds  target")
    for name in names:
        with TemporaryDirectory() as directory:
            counts = simulate_annotation(name, Path(directory))
        (point_count, edit_count, unconditioned_count), final_counts = (
            counts.sum(axis=0),
            counts[-10:].sum(axis=0),
        )
        target = f"{MAX_EDIT_FRACTION[name]:.0%}" if name in MAX_EDIT_FRACTION else "-"
        print(
            f"{name:8}{len(counts):7}{edit_count / point_count:8.1%}{target:>8}"
            f"{final_counts[1] / final_counts[0]:9.1%}"
            f"{edit_count / unconditioned_count - 1:+16.1%}{MAX_CONDITIONING_OVERHEAD:+8.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main(DATASET_NAMES if sys.argv[1:] == ["all"] else tuple(sys.argv[1:] or MAX_EDIT_FRACTION))
