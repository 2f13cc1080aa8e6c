"""The files of labelme, Label Studio, CVAT, VIA, YOLO, SLEAP and StereoMorph."""

import json
import re

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image

from napari_clm.api.convert import convert
from napari_clm.api.opening import open_project
from napari_clm.api.resolve import resolve_data
from napari_clm.core.errors import FileError
from napari_clm.core.landmarks import LandmarkState, Origin
from napari_clm.core.progress import ignore_progress
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.codecs.yolo_dataset import find_keypoint_config
from tests.io.landmark_files import write_blank_image
from tests.io.tool_files import (
    KEYPOINT_RESULTS,
    TOOL_FILES,
    format_labelme,
    make_keypoint_result,
    make_labelme_shape,
)

EXPECTED_POINTS = [[8, 40], [27, 15]]


@pytest.fixture
def read_files(tmp_path):
    """Return a function that writes files beside 001.png, and reads the directory."""
    write_blank_image(tmp_path / "001.png")

    def read_directory(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return resolve_data(tmp_path, options=FormatOptions(units="px"))

    return read_directory


@pytest.mark.parametrize("name", TOOL_FILES)
def test_resolve_data_reads_tool_file(read_files, name):
    annotations = read_files({name: TOOL_FILES[name]})
    (record,) = annotations.records
    assert annotations.format == re.split("[./]", name)[0]
    is_named = annotations.format not in ("isbi", "yolo")
    assert annotations.scheme.landmarks == (("tip", "base") if is_named else ("1", "2"))
    assert (record.file.name, record.landmarks.from_model.any()) == ("001.png", False)
    np.testing.assert_allclose(record.landmarks.points, EXPECTED_POINTS)


def test_read_labelme_splits_objects_only_if_labels_repeat(read_files):
    shapes = [make_labelme_shape(n, 1, 2, group_id=group) for n, group in (("a", 2), ("b", 1))]
    empty = format_labelme([], "002.png")
    assert len(read_files({"a.json": format_labelme(shapes), "b.json": empty}).records) == 1
    shapes += [make_labelme_shape("a", 3, 4, group_id=1)]
    first, second = read_files({"a.json": format_labelme(shapes)}).records
    assert (first.landmarks.has_position.sum(), second.landmarks.has_position.sum()) == (1, 2)
    shapes[0]["group_id"] = 1
    with pytest.raises(FileError, match="2 points labeled 'a'"):
        read_files({"a.json": format_labelme(shapes)})


def test_resolve_data_merges_spellings_of_label(read_files):
    files = {
        f"{image}.json": format_labelme([make_labelme_shape(n, 1, 2) for n in labels], image)
        for image, labels in (("a", ["left eye", "N", "n"]), ("b", ["n", "Left_Eye"]))
    }
    annotations = read_files(files)
    assert annotations.scheme.landmarks == ("left eye", "N", "n")
    assert annotations.records[1].landmarks.has_position.tolist() == [True, False, True]


def test_read_labelme_rescales_and_rejects_truncated_file(read_files):
    text = format_labelme([make_labelme_shape("a", 9.5, 4.5)], height=30, width=45)
    assert read_files({"a.json": text}).records[0].landmarks.points.tolist() == [[9.5, 19.5]]
    with pytest.raises(FileError, match=r"b\.json: is not valid labelme"):
        read_files({"b.json": text[:90]})


def test_read_label_studio_leaves_out_predictions(read_files):
    results = [KEYPOINT_RESULTS[0], make_keypoint_result("base", 15, 27, origin="prediction")]
    cancelled = {"result": KEYPOINT_RESULTS, "was_cancelled": True}
    tasks = [
        {
            "data": {"img": "/data/local-files/?d=001.png"},
            "annotations": [cancelled, {"result": results}],
        },
        {"data": {"img": "002.png"}, "annotations": [], "predictions": [{"result": results}]},
    ]
    annotations = read_files({"export.json": json.dumps(tasks)})
    (record,) = annotations.records
    assert record.landmarks.origins.tolist() == [Origin.MANUAL, Origin.ACCEPTED]
    assert "only predictions" in annotations.notes[0]


def test_read_cvat_maps_states_and_source(read_files):
    text = TOOL_FILES["cvat.xml"].replace('outside="0"', 'outside="1"', 1)
    text = text.replace('occluded="0"', 'occluded="1"').replace("manual", "auto")
    landmarks = read_files({"a.xml": text}).records[0].landmarks
    assert landmarks.states.tolist() == [LandmarkState.UNPLACED, LandmarkState.ESTIMATED]
    assert landmarks.is_predicted.tolist() == [False, True]


def test_read_cvat_takes_only_keyframes_of_video(read_files, tmp_path):
    tifffile.imwrite(tmp_path / "clip.tif", np.zeros((5, 60, 90), np.uint8))
    shapes = "".join(
        f'<points frame="{frame}" keyframe="{is_key}" outside="0" points="1.5,2.5;3.5,4.5"/>'
        for frame, is_key in ((1, 1), (2, 0), (3, 1))
    )
    text = (
        "<annotations><version>1.1</version><meta><task><source>clip.tif</source></task></meta>"
        f'<track label="fin">{shapes}</track></annotations>'
    )
    annotations = read_files({"a.xml": text})
    assert annotations.scheme.landmarks == ("fin 1", "fin 2")
    assert [record.frame for record in annotations.records] == [1, 3]


def test_read_sleap_marks_scored_rows_as_predicted(read_files, tmp_path):
    tifffile.imwrite(tmp_path / "clip.tif", np.zeros((5, 60, 90), np.uint8))
    rows = "a,0,0.9,1,2\nb,0,0.8,3,4\nb,1,,7,8\nb,1,0.7,5,6\n"
    records = read_files({"clip.csv": "track,frame_idx,instance.score,n.x,n.y\n" + rows}).records
    actual = [(r.frame, r.instance, r.landmarks.is_predicted[0]) for r in records]
    assert actual == [(0, 1, True), (0, 2, True), (1, 2, False)]
    assert records[-1].landmarks.points.tolist() == [[8, 7]]


def test_read_stereomorph_reads_scale_and_missing_points(read_files):
    scale = "<scaling type=vector >0.02</scaling><scaling.units type=vector >cm</scaling.units>"
    text = TOOL_FILES["stereomorph/001.txt"].replace("40\t8", "NA\tNA")
    (record,) = read_files({"001.txt": text.replace("</shapes>", scale + "</shapes>")}).records
    assert record.calibration.spacing == pytest.approx((0.2, 0.2))
    assert record.landmarks.has_position.tolist() == [False, True]


def test_read_yolo_marks_confidences_as_predicted(read_files):
    text = "0 0.5 0.5 0.2 0.2 0.45 0.45 0.98 0.55 0.55 0.87\n"
    assert read_files({"001.txt": text}).records[0].landmarks.is_predicted.all()


def test_read_yolo_requires_config_for_ambiguous_labels(read_files):
    with pytest.raises(FileError, match="kpt_shape"):
        read_files({"labels/001.txt": "0 0.1 0.1 0.1 0.2 0.9 0.5 0 0\n"})
    annotations = read_files({"data.yaml": "kpt_shape: [2, 2]\nkpt_names: {0: [01, no]}"})
    assert annotations.scheme.landmarks == ("01", "no")
    np.testing.assert_allclose(
        annotations.records[0].landmarks.points, [[29.5, 80.5], [np.nan] * 2]
    )


def test_find_keypoint_config_does_not_expand_aliases(tmp_path):
    (tmp_path / "data.yaml").write_text("kpt_shape: [2, 2]\nkpt_names: {0: &n [a, b], 1: *n}")
    names = find_keypoint_config(tmp_path / "001.txt").names
    assert names[0] is names[1]


def test_write_yolo_creates_trainable_dataset(tmp_path):
    (data := tmp_path / "data").mkdir()
    rows = ["image,landmark,x,y"]
    for index in range(3):
        tifffile.imwrite(data / f"{index}.tif", np.arange(5400, dtype=np.uint16).reshape(60, 90))
        rows += [f"{index}.tif,{n},{x},{y}" for n, x, y in (("l", 8.5, 5.5), ("r", 44.5, 29.5))]
        rows += [f"{index}.tif,{n},{x},20" for n, x in (("a", 20), ("b", 20), ("out", -3))]
    (data / "landmarks.csv").write_text("\n".join(rows))
    scheme = Scheme(landmarks=("l", "r", "a", "b", "out"), pairs=(("l", "r"),))
    (note,) = convert(data, output := tmp_path / "yolo", format="yolo", scheme=scheme)
    assert "points outside" in note
    config = yaml.safe_load((output / "data.yaml").read_text())
    assert (config["kpt_shape"], config["flip_idx"]) == ([5, 3], [1, 0, 2, 3, 4])
    splits = [(output / config[split]).read_text().split() for split in ("train", "val")]
    assert splits == [["./images/1.png", "./images/2.png"], ["./images/0.png"]]
    assert Image.open(output / splits[1][0]).getextrema() == (0, 255)
    values = np.loadtxt(output / "labels" / "0.txt")
    np.testing.assert_allclose(values[:11], [0, 0.3, 0.3, 0.48, 0.52, 0.1, 0.1, 2, 0.5, 0.5, 2])
    assert values[-3:].tolist() == [0, 0, 0]
    assert resolve_data(output / "labels").records[0].image == "../images/0.png"


def test_write_labelme_locates_image_relative_to_file(tmp_path):
    write_blank_image(tmp_path / "data" / "a" / "001.png")
    (tmp_path / "data" / "landmarks.csv").write_text("image,landmark,x,y\na/001.png,tip,40,8\n")
    convert(tmp_path / "data", tmp_path / "out", format="labelme")
    document = json.loads((tmp_path / "out" / "a" / "001.json").read_text())
    assert document["imagePath"] == "../../data/a/001.png"
    assert document["shapes"][0]["points"] == [[40.5, 8.5]]


@pytest.mark.parametrize(
    ("name", "text", "title"),
    [
        ("a.slp", "x", "SLEAP project"),
        ("a.XLS", "x", "Excel 97"),
        ("a.nts", "x", "NTSYS"),
        ("a.txt", "[individuals]\n2\n", "Morphologika"),
    ],
)
def test_resolve_data_names_unsupported_format(read_files, tmp_path, name, text, title):
    with pytest.raises(FileError, match=title):
        read_files({name: text})
    with pytest.raises(FileError, match=title):
        resolve_data(tmp_path / name)
    opened = open_project(tmp_path, None, ignore_progress)
    opened.project.close()
    assert title in str(opened.error)
