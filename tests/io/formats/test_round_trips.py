"""Every writable format is read back, by this package and by the format's reference library."""

import json
import zipfile

import nibabel
import numpy as np
import pandas as pd
import pytest

from napari_clm.api.convert import convert
from napari_clm.api.data import load
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.landmarks import LandmarkState
from napari_clm.core.scheme import Outline, Scheme
from napari_clm.io.formats import FormatOptions, read_landmarks
from napari_clm.io.formats.registry import FORMATS, FormatCapability
from napari_clm.io.formats.writing import WRITABLE_FORMATS
from napari_clm.io.scheme_file import write_scheme
from tests.io.dicom_files import write_dicom
from tests.io.landmark_files import (
    IMAGES,
    NAMES,
    ONE_BASED_OPTIONS,
    export_dataset,
    make_shapes,
    stack_points,
    write_data,
)

OUTLINES = (
    Outline(name="outline 1", landmarks=NAMES[:4], closed=True),
    Outline(name="outline 2", landmarks=NAMES[8:4:-1]),
)


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data", make_shapes(0))


def load_export(target, data, **options):
    return load(target, options=ONE_BASED_OPTIONS.replace(images=data, **options))


def list_formats_with(capability):
    return [name for name, format in WRITABLE_FORMATS.items() if capability in format.capabilities]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", WRITABLE_FORMATS)
def test_convert_round_trips_points_gaps_and_names(tmp_path, name, seed):
    capabilities = WRITABLE_FORMATS[name].capabilities
    points = make_shapes(seed, gaps=FormatCapability.GAPS in capabilities)
    data = write_data(tmp_path / "data", points)
    target, notes = export_dataset(data, name)
    result = load_export(target, data)
    indices = (
        result.scheme.get_indices(NAMES) if FormatCapability.NAMES in capabilities else slice(None)
    )
    expected = points if FormatCapability.FRACTIONS in capabilities else points.round()
    np.testing.assert_allclose(stack_points(result)[:, indices], expected, atol=1e-4)
    assert ("names" in "".join(notes)) == (FormatCapability.NAMES not in capabilities)
    assert ("fractions" in "".join(notes)) == (FormatCapability.FRACTIONS not in capabilities)


@pytest.mark.parametrize("name", list_formats_with(FormatCapability.NAMES))
def test_convert_escapes_and_round_trips_special_names(tmp_path, name):
    names = ("=1+1", "'=2", "-a", "@b", "<b>&", 'q"r', "../up", "s;=t", "#c", "01", "1.0", "NA")
    data = write_data(tmp_path / "data", make_shapes(1, gaps=False), names)
    target, _ = export_dataset(data, name)
    assert load_export(target, data).scheme.landmarks == names
    if name in ("csv", "wide-csv", "deeplabcut"):
        cells = pd.read_csv(target, header=None, dtype=str).fillna("").to_numpy().ravel()
        assert not any(cell.startswith(("=", "@", "-")) for cell in cells)


@pytest.mark.parametrize("name", list_formats_with(FormatCapability.GAPS))
def test_convert_round_trips_or_reports_outlines_and_states(data, name):
    write_scheme(Scheme(landmarks=NAMES, outlines=OUTLINES), data / "scheme.toml")
    table = pd.read_csv(data / "landmarks.csv", dtype=str)
    table["state"] = np.where(table.x.isna(), "absent", "estimated")
    table.to_csv(data / "landmarks.csv", index=False)
    target, notes = export_dataset(data, name)
    result = load_export(target, data)
    states = np.array([example.landmarks.states for example in result.examples])
    assert (result.scheme.outlines == OUTLINES) != ("outlines" in notes[-1])
    assert (states == LandmarkState.ESTIMATED).any() != ("estimated" in notes[-1])
    assert (states == LandmarkState.ABSENT).any() != ("absent" in notes[-1])


@pytest.mark.parametrize("name", WRITABLE_FORMATS)
def test_convert_round_trips_frames(tmp_path, name):
    data = tmp_path / "data"
    data.mkdir()
    volume = nibabel.Nifti1Image(np.zeros((20, 30, 5), np.uint8), np.diag([2, 2, 3, 1]))
    nibabel.save(volume, data / "head.nii")
    rows = [f"head.nii,{n},{3 + f},{y},{f}" for f in (0, 3) for n, y in (("a", 7), ("b", 9))]
    (data / "landmarks.csv").write_text("\n".join(["image,landmark,x,y,frame", *rows]))
    examples = load_export(export_dataset(data, name)[0], data).examples
    assert [example.source.frame for example in examples] == [0, 3]
    np.testing.assert_allclose(examples[1].landmarks.points, [(7, 6), (9, 6)], atol=1e-4)


@pytest.mark.parametrize("name", list_formats_with(FormatCapability.INSTANCES))
def test_convert_round_trips_instances(data, name):
    rows = [f"001.png,{n},{10 * i},{y},{i}" for i in (1, 2) for n, y in (("a", 7), ("b", 9))]
    (data / "landmarks.csv").write_text("\n".join(["image,landmark,x,y,instance", *rows]))
    target, _ = export_dataset(data, name)
    with pytest.raises(FileError, match=r"2 objects on (data/)?001\.png; give --instance"):
        load_export(target, data)
    (example,) = load_export(target, data, instance=2).examples
    assert example.landmarks.points.tolist() == [[7, 20], [9, 20]]


def test_convert_round_trips_wide_csv_in_millimeters_with_y_up(data, tmp_path):
    options = FormatOptions(units="mm", y_axis="up")
    convert(data, tmp_path / "w.csv", format="wide-csv", pixel_size=0.5, options=options)
    y, x = np.nan_to_num(make_shapes(0)[0].T, nan=-1)
    first = pd.read_csv(tmp_path / "w.csv").iloc[0, 1:].to_numpy(float).reshape(-1, 2)
    np.testing.assert_allclose(first[x >= 0], np.column_stack([x, 60 - y])[x >= 0] / 2)
    result = load(tmp_path / "w.csv", pixel_size=0.5, options=FormatOptions(images=data))
    np.testing.assert_allclose(stack_points(result), make_shapes(0), atol=1e-4)


def test_write_slicer_follows_dicom_patient_coordinates(tmp_path):
    for number in range(3):
        tags = {
            "ImagePositionPatient": [5 * number, -20, 40],
            "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
            "PixelSpacing": [0.5, 0.25],
            "SeriesInstanceUID": "1.2",
            "InstanceNumber": number,
        }
        write_dicom(tmp_path / "scan" / f"IM{number}", np.zeros((40, 50), np.uint8), **tags)
    (tmp_path / "scan" / "landmarks.csv").write_text("image,landmark,x,y\nIM2,a,8,10\n")
    convert(tmp_path / "scan", target := tmp_path / "points.mrk.json")
    document = json.loads(target.read_text())
    (markup,) = document["markups"]
    assert markup["controlPoints"][0]["position"] == [10, -18, 35]
    markup["coordinateSystem"], markup["controlPoints"][0]["position"] = "RAS", [-5.4, 18, 35]
    target.write_text(json.dumps(document))
    (example,) = load_export(target, tmp_path / "scan").examples
    assert (example.source.name, example.landmarks.points.tolist()) == ("IM1", [[10, 8]])
    target.write_text(json.dumps(document).replace("-5.4", "-50"))
    with pytest.raises(FileError, match="no slice"):
        load_export(target, tmp_path / "scan")


def test_convert_preserves_or_reports_predicted_origin(tmp_path):
    (tmp_path / "p.csv").write_text("image,landmark,x,y,sigma\na.png,tip,1,2,0.4\n")
    assert convert(tmp_path / "p.csv", tmp_path / "q.csv") == []
    assert read_landmarks(tmp_path / "q.csv").records[0].landmarks.from_model.all()
    assert (
        "nobody has checked"
        in convert(tmp_path / "p.csv", tmp_path / "q.pts", options=FormatOptions(origin=0))[-1]
    )


def test_convert_rejects_invalid_target_without_writing(data, tmp_path):
    before = (data / "landmarks.csv").read_bytes()
    for target, options, expected_message in (
        (data / "landmarks.csv", {}, "also an input"),
        (data / "001.png", {"format": "csv"}, "also an input"),
        (tmp_path / "out", {"format": "pts"}, "--origin 0"),
        (tmp_path / "out.ljson", {}, "name a folder"),
        (tmp_path / "out", {"format": "imagej-roi"}, "missing points"),
        (tmp_path / "out", {"format": "asf"}, "not written"),
        (tmp_path / "out.doc", {}, "--format"),
    ):
        with pytest.raises(ClmError, match=expected_message):
            convert(data, target, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    assert (data / "landmarks.csv").read_bytes() == before


def test_convert_confines_files_to_output_directory(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("image,landmark,x,y\n../../a.png,p,1,2\n/srv/b.png,p,1,2\nC:\\c.png,p,1,2\n")
    convert(source, tmp_path / "out", format="ljson")
    written = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.ljson"))
    assert written == ["out/a.ljson", "out/b.ljson", "out/c.ljson"]
    with pytest.raises(FileError, match="already exists"):
        convert(source, tmp_path / "out", format="ljson")


def test_format_option_description_lists_every_format():
    assert all(name in FormatOptions.model_fields["format"].description for name in FORMATS)


def test_write_pts_follows_the_ibug_definition(data):
    text = (export_dataset(data, "pts")[0] / "001.pts").read_text()
    version, count, opening, *rows, closing = text.splitlines()
    assert (version, count, opening, closing) == ("version: 1", "n_points: 12", "{", "}")
    np.testing.assert_allclose(np.loadtxt(rows), make_shapes(0)[0][:, ::-1] + 1)  # x y, from 1.


def test_write_ljson_follows_version_3_of_the_definition(data):
    write_scheme(Scheme(landmarks=NAMES, outlines=OUTLINES), data / "scheme.toml")
    text = (export_dataset(data, "ljson")[0] / "001.ljson").read_text()
    document = json.loads(text, parse_constant=pytest.fail)  # NaN is not JSON.
    assert (document.keys(), document["version"]) == ({"version", "groups"}, 3)
    (group,) = document["groups"].values()
    points = np.array(group["landmarks"]["points"], dtype=float)  # y x, from 0; null is missing.
    np.testing.assert_allclose(points, make_shapes(0)[0])
    edges = [[0, 1], [1, 2], [2, 3], [3, 0], [8, 7], [7, 6], [6, 5]]
    assert group["landmarks"]["connectivity"] == edges
    # menpo requires every point to be in the mask of some label.
    expected_masks = {name: [index] for index, name in enumerate(NAMES)}
    expected_masks |= {"outline 1": [0, 1, 2, 3], "outline 2": [8, 7, 6, 5]}
    assert {label["label"]: label["mask"] for label in group["labels"]} == expected_masks


def test_write_coco_loads_in_pycocotools(data):
    from pycocotools.coco import COCO

    coco = COCO(export_dataset(data, "coco")[0])
    (actual,) = coco.loadAnns(coco.getAnnIds(imgIds=2))
    triples = np.reshape(actual["keypoints"], (-1, 3))
    np.testing.assert_allclose(triples[:, 1::-1], np.nan_to_num(make_shapes(0)[1]))
    assert actual["num_keypoints"] == (triples[:, 2] == 2).sum() == 10
    assert coco.loadImgs(2) == [{"id": 2, "file_name": IMAGES[1], "height": 60, "width": 90}]


def test_write_deeplabcut_loads_in_pandas(data):
    table = pd.read_csv(export_dataset(data, "deeplabcut")[0], header=[0, 1, 2], index_col=0)
    assert table.columns.names == ["scorer", "bodyparts", "coords"]
    np.testing.assert_allclose(table.xs("y", level="coords", axis=1), make_shapes(0)[..., 0])


def test_write_roi_loads_in_read_roi(data):
    from read_roi import read_roi_zip

    path = export_dataset(data, "imagej-zip")[0] / "001.zip"
    rois = read_roi_zip(path).values()
    points = make_shapes(0)[0]
    with zipfile.ZipFile(path) as archive:  # In ImageJ's RoiDecoder, byte 6 is 10 for a point.
        assert {archive.read(name)[6] for name in archive.namelist()} == {10}
    actual = [roi["y"] + roi["x"] for roi in rois]
    np.testing.assert_allclose(actual, points[~np.isnan(points[:, 0])], atol=1e-4)


def test_write_napari_loads_in_napari(data):
    from napari_builtins.io import csv_to_layer_data

    actual, _, kind = csv_to_layer_data(export_dataset(data, "napari")[0] / "001.csv")
    points = make_shapes(0)[0]
    assert kind == "points"
    np.testing.assert_allclose(actual, points[~np.isnan(points[:, 0])])


def test_write_dlib_loads_in_dlib(data):
    dlib = pytest.importorskip("dlib", reason="dlib comes with the benchmark extra")
    path = str(export_dataset(data, "dlib")[0])
    (box,) = dlib.image_dataset_metadata.load_image_dataset_metadata(path).images[0].boxes
    points = make_shapes(0)[0]
    actual = [(point.y, point.x) for _, point in box.parts.items()]
    np.testing.assert_array_equal(actual, points[~np.isnan(points[:, 0])].round())
