import json
from itertools import groupby

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from roifile import ROI_TYPE, ImagejRoi, roiwrite

import napari_clm
from napari_clm.core.regions import render_outlines, render_regions
from tests.synthetic_masks import SHAPE, compute_overlap, make_mask, write_image, write_mask_data

VERTEX_COUNTS = (40, 57)
CENTER, RADII = (60, 50), (30, 20)  # (x, y), from the image's corner.


def make_ellipse(vertex_count):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + vertex_count
    return np.column_stack([np.cos(angles), np.sin(angles)]) * RADII + CENTER


def write_labelme(directory):
    for count in VERTEX_COUNTS:
        shape = {"label": "kidney", "points": make_ellipse(count).tolist(), "shape_type": "polygon"}
        document = {"shapes": [shape], "imagePath": f"{count}.png"}
        (directory / f"{count}.json").write_text(json.dumps(document))


def write_coco(directory):
    document = {
        "images": [{"id": count, "file_name": f"{count}.png"} for count in VERTEX_COUNTS],
        "annotations": [
            {"image_id": n, "category_id": 4, "segmentation": [make_ellipse(n).ravel().tolist()]}
            for n in VERTEX_COUNTS
        ],
        "categories": [{"id": 4, "name": "kidney"}],
    }
    (directory / "coco.json").write_text(json.dumps(document))


def write_imagej(directory):
    for count in VERTEX_COUNTS:
        roi = ImagejRoi.frompoints(make_ellipse(count), name="kidney")
        roi.roitype = ROI_TYPE.POLYGON
        roiwrite(directory / f"{count}.zip", [roi])


@pytest.mark.parametrize(
    ("write", "label"), [(write_labelme, 1), (write_coco, 4), (write_imagej, 1)]
)
def test_load_derives_outlines_from_polygons(tmp_path, write, label):
    for count in VERTEX_COUNTS:
        write_image(tmp_path / f"{count}.png", np.zeros(SHAPE))
    write(tmp_path)
    dataset = napari_clm.load(tmp_path)
    assert [(o.name, o.label, o.derived) for o in dataset.scheme.outlines] == [
        ("kidney", label, True)
    ]
    first, second = (example.landmarks.points for example in dataset.examples)
    np.testing.assert_allclose(first, second, atol=1)
    radii = np.linalg.norm((first[:, ::-1] + 0.5 - CENTER) / RADII, axis=1)
    np.testing.assert_allclose(radii, 1, atol=0.008)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("is_compressed", [True, False])
def test_load_reads_coco_run_lengths(tmp_path, is_compressed):
    write_image(tmp_path / "a.png", mask := make_mask(0)[0])
    counts = coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    if not is_compressed:
        counts = [len(list(run)) for _, run in groupby(mask.T.flat)]
    entry = {"image_id": 1, "category_id": 4, "segmentation": {"size": SHAPE, "counts": counts}}
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [entry]}
    (tmp_path / "coco.json").write_text(json.dumps(document))
    (example,) = napari_clm.load(tmp_path)
    np.testing.assert_array_equal(render_regions(example.regions, SHAPE), mask * 4)
    entry["segmentation"]["size"] = (100, 100)
    (tmp_path / "coco.json").write_text(json.dumps(document))
    with pytest.raises(napari_clm.ClmError, match=r"a\.png: the run lengths"):
        napari_clm.load(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_convert_writes_coco_segmentation(tmp_path):
    data = write_mask_data(tmp_path / "data", [make_mask(0)[0]])
    napari_clm.convert(data, tmp_path / "coco.json", format="coco")
    coco, dataset = COCO(tmp_path / "coco.json"), napari_clm.load(data)
    expected = render_outlines(dataset.scheme, dataset.examples[0].landmarks.points, SHAPE)
    assert compute_overlap(coco.annToMask(coco.anns[1]), expected) > 0.995
