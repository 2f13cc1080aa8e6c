"""Test error of a model trained on selected images, against random choices of as many.

The first table starts with no labels. The second adds five images to the first five of `train`,
selected with the model that those five give. Arguments are the names of sets.
"""

import sys
from collections.abc import Sequence

import numpy as np

import napari_clm as clm
from benchmarks.common import (
    get_data_directory,
    import_shared_module,
    load_into_memory,
    print_header,
    print_row,
)
from napari_clm.analysis.selection import select_sources
from napari_clm.core.example import Dataset, Example
from napari_clm.core.parallel import map_parallel

SETS = ("ceph", "chest", "bioid", "imm", "wings", "tongue", "pelvis", "spine")
SELECTED_COUNT, RANDOM_TRIAL_COUNT = 5, 10


def compute_test_error(name: str, examples: Sequence[Example], test: Dataset) -> float:
    """Train on `examples`, and return the public scorer's mean error on `test`."""
    model, scorer = clm.train(Dataset(test.scheme, tuple(examples))), import_shared_module("score")

    def locate(example: Example) -> dict[str, np.ndarray]:
        points = model.locate(example.source.load()).points[:, ::-1]
        return dict(zip(model.scheme.landmarks, points, strict=True))

    names = [example.source.name for example in test.examples]
    predictions = dict(zip(names, map_parallel(locate, test.examples), strict=True))
    ground_truth = scorer.read(get_data_directory(name) / "test" / "landmarks.csv")
    # A landmark that no training image has is not in the model, and is not scored.
    ground_truth = {
        image: {key: point for key, point in ground_truth[image].items() if key in points}
        for image, points in predictions.items()
    }
    return float(scorer.score(name, ground_truth, predictions)["mean"])


def compare_with_random(name: str, train: Dataset, test: Dataset, labeled_count: int) -> None:
    """Print the errors after adding selected or random images to the first `labeled_count`."""
    labeled, candidates = train.examples[:labeled_count], train.examples[labeled_count:]
    examples_by_source = {example.source: example for example in candidates}
    sources = select_sources(
        list(examples_by_source),
        SELECTED_COUNT,
        model=clm.train(Dataset(train.scheme, labeled)) if labeled else None,
        labeled_sources=[example.source for example in labeled],
    )
    error = compute_test_error(
        name, [*labeled, *map(examples_by_source.__getitem__, sources)], test
    )
    rng, random_errors = np.random.default_rng(0), []
    for _ in range(RANDOM_TRIAL_COUNT):
        indices = rng.choice(len(candidates), SELECTED_COUNT, replace=False)
        examples = [*labeled, *(candidates[index] for index in indices)]
        random_errors.append(compute_test_error(name, examples, test))
    mean = np.mean(random_errors)
    random_cell = f"{mean:.2f} ({min(random_errors):.2f}-{max(random_errors):.2f})"
    print_row(name, f"{error:.2f}", random_cell, f"{1 - error / mean:+.1%}")


def main() -> None:
    for labeled_count in (0, SELECTED_COUNT):
        print(f"\n{SELECTED_COUNT} images added to {labeled_count}\n")
        print_header("Set", "Selected", "Random: mean (range)", "Gain")
        for name in sys.argv[1:] or SETS:
            directory = get_data_directory(name)
            test = load_into_memory(clm.load(directory / "test"))
            compare_with_random(name, clm.load(directory / "train"), test, labeled_count)


if __name__ == "__main__":
    main()
