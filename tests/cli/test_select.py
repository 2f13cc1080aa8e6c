import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import napari_clm as clm
from napari_clm.analysis import selection
from napari_clm.core.example import LoadedImage
from tests.cli.test_provenance import edit_project
from tests.dataset_files import write_synthetic_images
from tests.synthetic import make_synthetic_image


def make_cluster(seed, count, angle):
    """Return `count` noisy copies of one synthetic image."""
    pixels = make_synthetic_image(seed, angle=angle)[0]
    return list(pixels + np.random.default_rng(seed).normal(0, 2, (count, *pixels.shape)))


def make_foreign_images(count):
    noise = np.random.default_rng(0).normal(size=(count, 120, 150))
    return list(gaussian_filter(noise, (0, 3, 3)))


def as_sources(arrays):
    return [LoadedImage(str(index), clm.Image(pixels)) for index, pixels in enumerate(arrays)]


@pytest.mark.parametrize("max_references", [1000, 7])
def test_select_images_takes_one_of_each_cluster_and_no_outlier(monkeypatch, max_references):
    monkeypatch.setattr(selection, "MAX_REFERENCE_IMAGES", max_references)
    clusters = [make_cluster(1, 8, 0), make_cluster(2, 8, 1), make_cluster(3, 4, 2)]
    images = [*sum(clusters, []), *make_foreign_images(2), np.zeros((50, 50))]  # noqa: RUF017
    names = clm.select_images(images, 30)
    assert sorted(int(name) // 8 for name in names[:3]) == [0, 1, 2]
    assert names[20:] == ["20", "21"]
    assert sorted(map(int, names)) == list(range(22))
    assert clm.select_images(images, 3) == names[:3]


def test_select_sources_avoids_the_cluster_of_a_labeled_image():
    labeled, *sources = as_sources([*make_cluster(1, 9, 0), *make_cluster(2, 3, 1)])
    assert selection.select_sources(sources, 1)[0] in sources[:8]
    assert selection.select_sources(sources, 1, labeled_sources=[labeled])[0] in sources[8:]


def test_select_images_prefers_what_the_model_has_not_seen_to_foreign_images(model):
    familiar = [make_synthetic_image(seed)[0] for seed in range(100, 106)]
    degraded = [gaussian_filter(make_synthetic_image(s)[0], (0, 6)) for s in range(106, 112)]
    names = clm.select_images([*familiar, *degraded, *make_foreign_images(14)], 12, model=model)
    assert 6 <= int(names[0]) < 12
    assert sorted(map(int, names)) == list(range(12))


def test_select_images_can_be_cancelled_and_validates_count():
    def cancel(fraction, message):
        if fraction > 0:
            raise clm.CancelledError

    with pytest.raises(clm.CancelledError):
        clm.select_images(make_cluster(1, 3, 0), 1, progress=cancel)
    with pytest.raises(clm.ClmError, match="count must be at least 1, got 0"):
        clm.select_images(make_cluster(1, 3, 0), 0)


def test_select_skips_training_images_copies_and_bad_files(run, data, model):
    shutil.copytree(data, "all")
    new_names = write_synthetic_images(Path("all/new"), range(100, 103), labeled=False)
    shutil.copy("all/new/100.png", "all/new/copy.png")
    shutil.copy("all/000.png", "all/new/renamed.png")
    Image.new("L", (150, 120), 90).save("all/blank.png")
    Path("all/damaged.png").write_bytes(b"not an image")
    result = run("select", "all", "--count", 5, "--model", model)
    assert sorted(result.out.splitlines()) == [f"new/{name}" for name in new_names]
    assert result.status == 1
    assert "damaged.png" in result.err
    assert "Selected 3 of 5" in result.err


def test_select_skips_the_accepted_and_excluded_images_of_a_project(run, tmp_path):
    directory = tmp_path / "study"
    write_synthetic_images(directory, range(2))
    write_synthetic_images(directory, range(2, 5), labeled=False)
    assert len(run("select", directory, "--count", 5).out.splitlines()) == 5

    def exclude_image(session, opened):
        session.data.update_images([session.navigator.images[2].id], excluded=True)

    edit_project(directory, exclude_image)
    result = run("select", directory, "--count", 2)
    assert (result.status, result.err) == (0, "")
    assert sorted(result.out.splitlines()) == ["003.png", "004.png"]
    assert run("select", directory / "002.png", "--count", 1).out == ""
