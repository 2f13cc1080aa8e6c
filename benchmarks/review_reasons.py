"""Mirrored, truncated and doubled objects: the default method's flags, false alarms and cost.

With `--tune`, the images of `train` that are not trained on stand in for `test`. Other arguments
are the names of sets.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from unittest.mock import patch

import numpy as np

import napari_clm as clm
from benchmarks.common import get_data_directory, import_shared_module, print_header, print_row
from napari_clm.core.example import Dataset, Example
from napari_clm.core.image import Image
from napari_clm.core.parallel import map_parallel
from napari_clm.core.review import ReviewKind
from napari_clm.methods.model import Model
from napari_clm.methods.mr_clm.alternatives import AlternativeSearch
from napari_clm.methods.pose import compute_bbox_diagonal

SETS = ("chest", "ceph", "bioid", "imm", "wings", "tongue", "pelvis", "spine")
TRAINING_IMAGE_COUNT, ALTERED_IMAGE_COUNT, MAX_TEST_IMAGES = 20, 20, 150
KINDS = (ReviewKind.MIRRORED, ReviewKind.OUTSIDE_IMAGE, ReviewKind.SECOND_OBJECT)
ALTERATIONS: dict[ReviewKind, Callable[[np.ndarray], np.ndarray]] = {
    ReviewKind.MIRRORED: np.fliplr,
    ReviewKind.OUTSIDE_IMAGE: lambda pixels: pixels[: len(pixels) * 2 // 3],
    ReviewKind.SECOND_OBJECT: lambda pixels: np.hstack([pixels, pixels]),
}


def count_detections(model: Model, examples: Sequence[Example], kind: ReviewKind) -> str:
    """Count the altered images that are flagged for `kind`, and those flagged for any reason."""

    def locate_altered(example: Example) -> set[ReviewKind]:
        fit = model.locate(Image(ALTERATIONS[kind](example.source.load().pixels)))
        return {reason.kind for reason in fit.review_reasons}

    kinds = map_parallel(locate_altered, examples[:ALTERED_IMAGE_COUNT])
    return f"{sum(kind in flags for flags in kinds)} ({sum(map(bool, kinds))}) of {len(kinds)}"


def measure_false_alarms(model: Model, data: Dataset) -> tuple[str, str]:
    """Count the images without a gross error that only `KINDS` flag, and time the checks."""
    indices = data.scheme.get_indices(model.scheme.landmarks)
    gross_fraction = import_shared_module("score").GROSS_ERROR_FRACTION
    false_alarms: Counter[str] = Counter()
    good_count, seconds = 0, np.zeros(2)
    model.locate(data.examples[0].source.load())
    for example in data.examples:
        image, ground_truth = example.source.load(), example.landmarks.points[indices]
        start_time = time.thread_time()
        fit = model.locate(image)
        seconds[0] += time.thread_time() - start_time
        with patch.object(AlternativeSearch, "list_review_reasons", lambda *arguments: ()):
            start_time = time.thread_time()
            model.locate(image)
            seconds[1] += time.thread_time() - start_time
        max_error = np.nanmax(np.linalg.norm(fit.points - ground_truth, axis=1))
        if max_error <= gross_fraction * compute_bbox_diagonal(ground_truth):
            good_count += 1
            if fit.review and all(reason.kind in KINDS for reason in fit.review_reasons):
                false_alarms[fit.review_reasons[0].kind] += 1
    details = "".join(f", {count} {kind}" for kind, count in false_alarms.items())
    return f"{false_alarms.total()} of {good_count}{details}", f"{seconds[0] / seconds[1] - 1:+.0%}"


def main() -> None:
    print("Flagged for that reason (for any reason)")
    print_header("Set", "Mirrored", "Lower third cut off", "Doubled", "False alarms", "Time")
    for name in [name for name in sys.argv[1:] if name in SETS] or SETS:
        train = clm.load(get_data_directory(name) / "train")
        model = clm.train(Dataset(train.scheme, train.examples[:TRAINING_IMAGE_COUNT]))
        test = Dataset(train.scheme, train.examples[TRAINING_IMAGE_COUNT:][:MAX_TEST_IMAGES])
        if "--tune" not in sys.argv:
            test = clm.load(get_data_directory(name) / "test")
        detections = [count_detections(model, test.examples, kind) for kind in KINDS]
        print_row(name, *detections, *measure_false_alarms(model, test))


if __name__ == "__main__":
    main()
