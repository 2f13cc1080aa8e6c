"""Compare the search and training times of the published methods with dlib's."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common import (
    get_data_directory,
    import_shared_module,
    load_into_memory,
    measure_seconds,
)
from benchmarks.papers import PUBLISHED_METHODS, load_split
from napari_clm.methods.registry import get_method

SEARCH_COUNT = 40
DISPLACEMENT = 0.1  # Of the eye distance, as in the paper's Fig. 6(e).


def benchmark_search() -> None:
    import dlib

    peers = import_shared_module("peers")
    # A predictor's speed depends only on its trees, so few images and little oversampling suffice.
    _, images, shapes = peers.load(get_data_directory("bioid") / "train", 10)
    options = dlib.shape_predictor_training_options()
    options.cascade_depth, options.tree_depth, options.oversampling_amount = 15, 3, 2
    objects = [
        [
            dlib.full_object_detection(
                dlib.rectangle(*box), [dlib.point(*map(int, p)) for p in shape]
            )
        ]
        for box, shape in zip(peers.boxes("bioid", images, shapes), shapes, strict=True)
    ]
    predict = dlib.train_shape_predictor(images, objects, options)
    detect = dlib.get_frontal_face_detector()

    def locate_with_dlib(pixels: np.ndarray) -> None:
        for box in detect(pixels):
            predict(pixels, box)

    model = get_method("clm").train(load_split("bioid", "train"))
    clm_seconds, dlib_seconds = [], []
    for angle, example in enumerate(
        load_into_memory(load_split("bioid", "test"), SEARCH_COUNT).examples
    ):
        image, ground_truth = example.source.load(), example.landmarks.points
        eye_distance = np.linalg.norm(
            np.subtract(*ground_truth[model.scheme.get_indices(model.scheme.reference or ())])
        )
        shift = DISPLACEMENT * eye_distance * np.array([np.cos(angle), np.sin(angle)])
        initial_points = model.shape.estimate_pose(ground_truth).apply(model.shape.mean) + shift
        clm_seconds.append(measure_seconds(partial(model.locate, image, initial_points), 3))
        dlib_seconds.append(measure_seconds(partial(locate_with_dlib, np.array(image.pixels)), 3))
    print(
        f"clm from given points on bioid: {1000 * np.mean(clm_seconds):.1f} ms; "
        f"dlib's detector and predictor {1000 * np.mean(dlib_seconds):.1f} ms; "
        f"ratio {sum(clm_seconds) / sum(dlib_seconds):.2f} (target 1)"
    )


def benchmark_training() -> None:
    peers = import_shared_module("peers")
    _, images, shapes = peers.load(get_data_directory("imm") / "train")
    dlib_seconds = measure_seconds(
        partial(peers.train_dlib, images, shapes, peers.boxes("imm", images, shapes))
    )
    print(f"Training on imm, images in memory: dlib {dlib_seconds:.1f} s")
    dataset = load_into_memory(load_split("imm", "train"))
    for name in PUBLISHED_METHODS:
        method = get_method(name)
        method.train(replace(dataset, examples=dataset.examples[:2]))  # Loads the kernels.
        clm_seconds, target = (
            measure_seconds(partial(method.train, dataset)),
            2 if name == "cascade" else 1,
        )
        print(
            f"  {name:8} {clm_seconds:5.1f} s; "
            f"ratio {clm_seconds / dlib_seconds:.2f} (target {target})",
            flush=True,
        )


def main() -> None:
    benchmark_search()
    benchmark_training()


if __name__ == "__main__":
    main()
