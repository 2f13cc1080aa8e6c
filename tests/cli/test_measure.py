import csv
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_clm
from napari_clm.api.quality_control import rater_agreement
from napari_clm.cli.app import main
from napari_clm.core.landmarks import Landmarks, LandmarkState, Origin
from napari_clm.core.scheme import Measurement, Scheme
from napari_clm.io.scheme_file import write_scheme
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import Labels, Proposal
from napari_clm.project.store import Project
from napari_clm.project.store.edits import AttributeEdit, LabelEdit
from tests import synthetic

SCHEME = Scheme(
    landmarks=("a", "b", "c"),
    measurements=[
        Measurement(name="ac", kind="distance", of=("a", "c")),
        Measurement(name="corner", kind="angle", of=("b", "a", "c")),
    ],
)
POINTS = np.array([(10.0, 10), (10, 50), (40, 50)])
BLANK = np.zeros((99, 99), np.uint8)


@pytest.fixture
def study_directory(tmp_path):
    study_directory = tmp_path / "study"
    study_directory.mkdir()
    for number in range(1, 6):
        Image.fromarray(BLANK + number).save(study_directory / f"{number}.png")
    write_scheme(SCHEME, study_directory / "scheme.toml")
    return study_directory


def write_points(path, *images, without=()):
    lines = [
        f"{image},{name},{x},{y}"
        for image in images
        for name, (y, x) in zip("abc", POINTS, strict=True)
        if (image, name) not in without
    ]
    path.write_text("\n".join(["image,landmark,x,y", *lines]))


def run_measure(tmp_path, *arguments, columns):
    output = tmp_path / "table.csv"
    assert main(["measure", *map(str, arguments), "-o", str(output)]) == 0
    with output.open(newline="") as file:
        return [tuple(row[name] for name in columns.split()) for row in csv.DictReader(file)]


def test_measure_reports_values_unit_and_calibration(study_directory, tmp_path):
    spacing = {"resolution": (1 / 0.3, 1 / 0.4), "metadata": {"unit": "mm"}}
    tifffile.imwrite(study_directory / "oblong.tif", BLANK, imagej=True, **spacing)
    write_points(
        study_directory / "landmarks.csv", "1.png", "oblong.tif", "2.png", without=[("2.png", "b")]
    )
    assert run_measure(tmp_path, study_directory, columns="angle_unit") == [("degrees",)] * 3
    columns = "image ac corner length_unit calibration checked"
    assert run_measure(tmp_path, study_directory, columns=columns) == [
        ("1.png", "50.0", "36.8699", "px", "uncalibrated", "1"),
        ("oblong.tif", "16.9706", "45.0", "mm", "file header", "1"),
        ("2.png", "50.0", "", "px", "uncalibrated", "1"),
    ]
    table = napari_clm.measure(study_directory, pixel_size=0.1)
    assert table["ac"].tolist() == [5, 16.9706, 5]
    assert table["calibration"][0] == "given pixel size"


def test_measure_writes_xlsx_by_suffix(study_directory, tmp_path):
    write_points(study_directory / "landmarks.csv", "1.png")
    assert main(["measure", str(study_directory), "-o", str(tmp_path / "table.xlsx")]) == 0
    with zipfile.ZipFile(tmp_path / "table.xlsx") as workbook:
        assert b"<v>36.8699</v>" in workbook.read("xl/worksheets/sheet1.xml")


def test_measure_reads_predictions_without_images_as_unchecked(tmp_path):
    (tmp_path / "new").mkdir()
    pixels, points = synthetic.make_synthetic_image(9)
    Image.fromarray(pixels).save(tmp_path / "new" / "9.png")
    model = napari_clm.train(synthetic.make_dataset(range(3)))
    napari_clm.predict_to_csv(model, tmp_path / "new", tmp_path / "predicted.csv")
    height = Measurement(name="height", kind="distance", of=("rim_1", "rim_5"))
    write_scheme(synthetic.SCHEME.replace(measurements=[height]), tmp_path / "s.toml")
    (tmp_path / "new" / "9.png").unlink()
    arguments = (tmp_path / "predicted.csv", "--scheme", tmp_path / "s.toml", "--pixel-size", 0.5)
    [(value, *rest)] = run_measure(
        tmp_path, *arguments, columns="height length_unit checked points"
    )
    assert float(value) == pytest.approx(np.linalg.norm(points[0] - points[4]) / 2, abs=1)
    assert rest == ["mm", "0", "proposed"]


@pytest.fixture
def project(study_directory):
    """Image 1 is accepted by two raters, 2 unfinished, 3 proposed, 4 untouched, 5 left out."""
    estimated = Landmarks(
        POINTS,
        [LandmarkState.PLACED, LandmarkState.ESTIMATED, LandmarkState.PLACED],
        [Origin.MANUAL] * 3,
    )
    with Project.open(study_directory) as project:
        project.apply_edits(
            [project.build_scheme_edit(SCHEME, {})[0]], Action(ActionType.EDIT_SCHEME), "x"
        )
        ids, empty_labels = (
            [image.id for image in project.list_images()],
            Labels(Landmarks.create_empty(3)),
        )
        edits = [
            LabelEdit(ids[image], rater, project.stored_scheme.ids, empty_labels, labels)
            for image, rater, labels in (
                (0, "x", Labels(estimated, True)),
                (0, "y", Labels(Landmarks.at(POINTS * [[1.2], [np.nan], [1.2]]), True)),
                (1, "x", Labels(Landmarks.at(POINTS))),
            )
        ]
        project.apply_edits(
            [*edits, AttributeEdit(ids[4], "excluded", None, True)], Action(ActionType.EDIT), "x"
        )
        project.proposals.store_proposals(
            {ids[index]: Proposal(POINTS * 1.8, np.ones(3)) for index in (0, 2)}
        )
    return study_directory


def test_measure_lists_every_project_image_with_label_status(project, tmp_path):
    before = {path: path.read_bytes() for path in project.iterdir()}
    assert run_measure(tmp_path, project, columns="image ac checked points estimated") == [
        ("1.png", "55.0", "1", "accepted", "b"),
        ("2.png", "50.0", "0", "unfinished", ""),
        ("3.png", "90.0", "0", "proposed", ""),
        ("4.png", "", "0", "none", ""),
    ]
    rater_y_rows = run_measure(
        tmp_path, project, "--rater", "y", "--pixel-size", 2, columns="ac points"
    )
    assert rater_y_rows[:2] == [("120.0", "accepted"), ("", "none")]
    assert {path: path.read_bytes() for path in project.iterdir()} == before


def test_rater_agreement_reads_raters_of_project(project):
    assert rater_agreement(project).by_landmark("x", "y")[0] == pytest.approx(8**0.5)


def test_measure_empties_only_the_row_of_a_damaged_image(project, tmp_path, caplog):
    (project / "1.png").write_text("not an image")
    assert run_measure(tmp_path, project, columns="ac")[:2] == [("",), ("50.0",)]
    assert "1.png" in caplog.text


@pytest.mark.parametrize(
    ("image", "output", "scheme", "expected_text"),
    [
        ("gone.dcm", "table.csv", True, "--images"),
        ("1.png", "table.csv", False, "cephalometry"),
        ("1.png", "landmarks.csv", True, "landmarks.csv"),
    ],
)
def test_measure_refuses_invalid_input_and_changes_no_file(
    study_directory, capsys, image, output, scheme, expected_text
):
    write_points(study_directory / "landmarks.csv", image)
    if not scheme:
        (study_directory / "scheme.toml").unlink()
    before = {path: path.read_bytes() for path in study_directory.iterdir()}
    assert main(["measure", str(study_directory), "-o", str(study_directory / output)]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_text in line
    assert {path: path.read_bytes() for path in study_directory.iterdir()} == before


def test_measure_and_convert_warn_about_changed_image(project, run):
    with Project.open(project) as opened_project:
        opened_project.update_file_digests()
        changed = opened_project.build_dataset().examples[0].source
    changed.path.write_bytes(changed.path.read_bytes() + b"edited")
    for command in ("measure", "convert"):
        assert f"accept again: {changed.name}" in run(command, project, "-o", "out.csv").err
