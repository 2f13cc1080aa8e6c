from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image as PillowImage

import napari_clm as clm
from napari_clm.analysis.inspection.cascade_comparison import CascadeComparison
from napari_clm.analysis.inspection.cascade_subsets import StageImage, describe_subsets
from napari_clm.analysis.mosaic import build_volume_mosaics, render_patch
from napari_clm.analysis.orthogonal_slices import VIEW_AXES
from napari_clm.methods.fit import Patch
from napari_clm.methods.pose import Pose
from napari_clm.methods.registry import get_method
from tests import synthetic


def make_dataset(seeds):
    samples = {f"{seed}.png": synthetic.make_synthetic_image(seed) for seed in seeds}
    examples = (
        clm.Example(clm.LoadedImage(name, clm.Image(pixels)), clm.Landmarks.at(points))
        for name, (pixels, points) in samples.items()
    )
    return clm.Dataset(synthetic.SCHEME, tuple(examples))


@pytest.fixture(scope="module")
def cascade():
    data, method = make_dataset(range(6)), get_method("cascade")
    subset = [example.source.digest for example in data.examples[:3]]
    return method.train(data, method.get_settings_class()(subsets=[subset]))


def test_cascade_comparison_matches_separate_searches(cascade):
    test, baseline = make_dataset(range(10, 15)), cascade.stages[1].model
    comparison = CascadeComparison.from_test_set(cascade, baseline, test)

    def compute_errors(model):
        return [
            synthetic.compute_mean_error(
                model.locate(item.source.load()).points, item.landmarks.points
            )
            for item in test.examples
        ]

    stage_errors = [compute_errors(cascade.with_acceptance(factor)) for factor in (1e6, 0)]
    assert comparison.baseline_errors == pytest.approx(compute_errors(baseline))
    assert comparison.best_routing_error == pytest.approx(np.min(stage_errors, axis=0).mean())
    assert comparison.get_cascade_errors(1) == pytest.approx(compute_errors(cascade))
    assert comparison.count_answers(0).tolist() == [0, 5]
    assert comparison.count_answers(1e6).tolist() == [5, 0]
    expected_difference = np.mean(stage_errors[0] - comparison.baseline_errors)
    assert comparison.compute_difference(1e6).mean == pytest.approx(expected_difference)
    assert replace(comparison, groups=list("aabbc")).format_summary(1).startswith("Too few")
    for offset, conclusion in ((9, "The cascade helped"), (-9, "The cascade did worse")):
        shifted = replace(comparison, baseline_errors=comparison.baseline_errors + offset)
        assert shifted.format_summary(1).startswith(conclusion)


def test_cascade_comparison_refuses_data_without_the_training_images(cascade):
    with pytest.raises(clm.ClmError, match="but 2 are missing"):
        CascadeComparison.from_cross_validation(cascade, make_dataset(range(4)))


def test_describe_subsets_names_only_the_real_differences(cascade):
    rng, digests = np.random.default_rng(0), tuple(map(str, range(40)))
    shape = cascade.shape.from_shapes(cascade.shape.mean + rng.normal(0, 0.01, (40, 11, 2)))
    stages = [
        replace(stage, model=stage.model.model_copy(update={"training_images": subset}))
        for stage, subset in zip(cascade.stages, (digests[:20], digests[20:]), strict=True)
    ]
    model = SimpleNamespace(
        scheme=cascade.scheme, shape=shape, training_images=digests, stages=stages
    )
    images = {
        digest: StageImage(
            SimpleNamespace(name=f"{index}_{'pre' if index < 20 else 'post'}.png"),
            rng.random((4, 4)),
            Pose((80 if index < 20 else 120) * np.eye(2), np.zeros(2)),
        )
        for index, digest in enumerate(digests)
    }
    assert describe_subsets(model, images) == [
        "20 of the 20 images with “_pre” in their name; smaller (80 against 120 px).",
        "20 of the 20 images with “_post” in their name; larger (120 against 80 px).",
    ]
    assert all(text.startswith("No clear difference") for text in describe_subsets(model, {}))


def test_draw_stages_plots_each_stage_at_three_standard_deviations(cascade, tmp_path):
    figure, shape = clm.draw_stages(cascade), cascade.stages[1].model.shape
    expected = shape.mean - 3 * shape.variances[1] ** 0.5 * shape.modes[1].reshape(-1, 2)
    assert figure.axes[9].lines[0].get_xydata() == pytest.approx(expected[:, ::-1])
    clm.save_figure(clm.draw_modes(cascade, [2], magnification=2), tmp_path / "modes.png")
    with PillowImage.open(tmp_path / "modes.png") as image:
        assert image.getpixel((0, 0)) == (255, 255, 255, 255)
    scatter = clm.draw_mode_scatter(cascade).axes[0]
    assert [len(series.get_offsets()) for series in scatter.collections] == [3, 3]


def test_draw_iterations_ends_with_the_result(cascade):
    pixels = synthetic.make_synthetic_image(10)[0]
    panels = clm.draw_iterations(cascade, pixels, step_count=2).axes
    expected = cascade.locate(clm.Image(pixels)).points
    assert panels[1].lines[0].get_xydata() == pytest.approx(expected[:, ::-1])


def test_figure_functions_refuse_invalid_arguments(cascade, tmp_path):
    pixels = synthetic.make_synthetic_image(10)[0]
    for call, message in (
        (lambda: clm.draw_modes(cascade, [0]), "from 1 to 5"),
        (lambda: clm.draw_modes(cascade, kind="joint"), "kind must be"),
        (lambda: clm.draw_stages(cascade.stages[0].model), "no stages"),
        (lambda: clm.save_search_animation(cascade, pixels, tmp_path / "a.mp4"), "as .gif"),
    ):
        with pytest.raises(clm.ClmError, match=message):
            call()


def test_build_volume_mosaics_keeps_peaks_at_their_world_positions():
    values, axes = np.zeros((5, 5, 5)), 2.0 * np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    values[3, 2, 1] = 7
    patches = [
        Patch(0, np.array([x, 5.0, 9]), axes, values.shape, (0, 0, 0), values) for x in (0, 8)
    ]
    [(mosaic, affine)] = build_volume_mosaics(patches)
    for x in (0, 8):
        indices = np.linalg.solve(affine, (x, 7, 7, 1))[:3].round().astype(int)
        assert mosaic[tuple(indices)] == pytest.approx(mosaic.max())
    tile = render_patch(patches[0], 15, peaks=True, view_axes=VIEW_AXES[0])
    assert tile[4, 7] == pytest.approx(1)  # 2 mm anterior of the center, at 2/3 mm a pixel.
