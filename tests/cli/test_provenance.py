"""Origins, review flags and calibrations reach every output, and labels are never replaced."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import xlsxwriter
from PIL import Image

import napari_clm as clm
from napari_clm.api.opening import open_project, resolve_external_edits
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.landmarks import Origin
from napari_clm.core.progress import ignore_progress
from napari_clm.core.scheme import Measurement
from napari_clm.io.formats import read_landmarks
from napari_clm.io.formats.registry import FormatCapability
from napari_clm.io.formats.writing import WRITABLE_FORMATS
from napari_clm.io.scheme_file import write_scheme
from napari_clm.project.jobs import JobRunner
from napari_clm.project.records import Proposal
from tests import dataset_files, synthetic

SCHEME = clm.Scheme(
    landmarks=tuple("abcde"),
    measurements=[
        Measurement(name="ac", kind="distance", of=("a", "c")),
        Measurement(name="de", kind="distance", of=("d", "e")),
    ],
)
POINTS = np.array([(10.0, 10), (10, 50), (40, 50), (20, 20), (20, 30)])
RULER = Calibration((0.5, 0.5), CalibrationSource.RULER)


def write_labels(path, images=("1.png", "2.png", "3.png"), points=POINTS, header="", cells=""):
    rows = [
        f"{image},{name},{x},{y}{cells}"
        for image in images
        for name, (y, x) in zip(SCHEME.landmarks, points, strict=True)
    ]
    path.write_text("\n".join([f"image,landmark,x,y{header}", *rows]) + "\n")
    return path


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def edit_project(directory, edit=lambda session, opened: None):
    opened = open_project(directory, None, ignore_progress)
    jobs = JobRunner()
    session, _ = opened.start_session(jobs)
    edit(session, opened)
    session.project.update_file_digests()
    jobs.cancel()
    jobs.wait_until_idle()
    session.close()


def measure_columns(data, *columns, **options):
    table = clm.measure(data, **options).fillna(-1)
    return [tuple(row) for row in table[list(columns)].to_numpy().tolist()]


@pytest.fixture
def study(tmp_path):
    directory = tmp_path / "parent" / "study"
    directory.mkdir(parents=True)
    for number in (1, 2, 3):
        Image.fromarray(np.full((99, 99), number, np.uint8)).save(directory / f"{number}.png")
    write_scheme(SCHEME, directory / "scheme.toml")
    write_labels(directory / "landmarks.csv")
    return directory


@pytest.fixture
def project(study):
    """Image 1 has a ruler, image 2 is mirrored and image 3 is excluded."""

    def set_attributes(session, opened):
        first, second, third = (image.id for image in session.navigator.images)
        session.data.update_images([first], calibration=RULER)
        session.data.update_images([second], mirrored=True)
        session.data.update_images([third], excluded=True)

    edit_project(study, set_attributes)
    return study


@pytest.fixture
def predictions(tmp_path):
    return write_labels(tmp_path / "predicted.csv", header=",sigma,review", cells=",1.5,1")


@pytest.fixture(scope="module")
def model():
    return clm.train(synthetic.make_dataset(range(3)))


def write_label_workbook(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["image", "landmark", "x", "y"])
        sheet.write_row(1, 0, ["1.png", "a", 10, 20])


LABEL_FILES = {
    "rater1.csv": write_labels,
    "utf16.csv": lambda path: path.write_text("image,landmark,x,y\n1.png,a,1,2\n", "utf-16"),
    "unknown_format.csv": lambda path: path.write_text("file,shape\n1.png,cx=10 cy=20\n"),
    "tps.csv": lambda path: path.write_text("LM=1\n10 20\nIMAGE=1.png\n"),
    "corrected.csv": lambda path: path.write_text(
        "image,landmark,x,y,sigma,review\n1.png,a,1,2,0.5,0\n1.png,b,3,4,,0\n"
    ),
    "absent.csv": lambda path: path.write_text(
        "image,landmark,x,y,sigma,state\n1.png,a,1,2,0.5,\n1.png,b,,,,absent\n"
    ),
    "workbook.csv": write_label_workbook,
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_outputs_never_replace_labels(name, study, predictions, model, tmp_path, run):
    target = tmp_path / name
    LABEL_FILES[name](target)
    content = target.read_bytes()
    for write in (
        lambda: clm.predict_to_csv(model, study, target),
        lambda: clm.track_to_csv(model, study, target),
        lambda: clm.convert(predictions, target),
        lambda: clm.save_model(model, target),
    ):
        with pytest.raises(clm.ClmError, match=f"{name}: may hold a person's labels"):
            write()
    assert "labels" in run("measure", study, "-o", target).err
    assert target.read_bytes() == content


def test_outputs_never_replace_a_project(project, model):
    with pytest.raises(clm.ClmError, match="may hold a person's labels"):
        clm.save_model(model, project / "project.clmproj")


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx"])
def test_measure_replaces_its_earlier_output(name, study, tmp_path, run):
    run("measure", study, "-o", tmp_path / name)
    content = (tmp_path / name).read_bytes()
    run("measure", study, "--pixel-size", 2, "-o", tmp_path / name)
    assert (tmp_path / name).read_bytes() != content


def test_predict_keeps_a_correction_whose_sigma_is_still_filled(study, model, tmp_path):
    path = tmp_path / "corrected.csv"
    clm.predict_to_csv(model, study, path)
    table = pd.read_csv(path).sort_values("landmark")
    table.to_csv(path, index=False, sep=";", decimal=",")
    clm.predict_to_csv(model, study, path)
    table.loc[4, "x"] += 3
    table.to_csv(path, index=False)
    with pytest.raises(clm.ClmError, match="may hold a person's labels"):
        clm.predict_to_csv(model, study, path)


def test_predict_replaces_unchecked_predictions(study, predictions, model):
    clm.predict_to_csv(model, study, predictions)
    assert "rim_1" in predictions.read_text()


def test_review_flag_reaches_tables_and_exports(study, predictions, tmp_path):
    options = clm.FormatOptions(images=study)
    clm.convert(predictions, tmp_path / "copy.csv")
    for data in (predictions, tmp_path / "copy.csv"):
        rows = measure_columns(data, "points", "review", scheme=SCHEME, options=options)
        assert rows == [("proposed", 1)] * 3
    assert measure_columns(study, "review") == [(0,)] * 3


def test_convert_reports_flag_that_cannot_round_trip(predictions, tmp_path):
    options = clm.FormatOptions(origin=0)
    [loss] = clm.convert(predictions, tmp_path / "copy", format="pts", options=options)
    assert "the review flag of 1.png, 2.png, 3.png" in loss


@pytest.mark.parametrize(
    "format_name",
    [
        name
        for name, entry in WRITABLE_FORMATS.items()
        if FormatCapability.PREDICTED in entry.capabilities
    ],
)
def test_provenance_round_trips_through_other_formats(format_name, study, tmp_path):
    entry, source = WRITABLE_FORMATS[format_name], tmp_path / "source.csv"
    has_gaps = FormatCapability.GAPS in entry.capabilities
    source.write_text(
        "image,landmark,x,y,origin,review,review_reason\n"
        f"1.png,a,{',' if has_gaps else '10,10'},,1,low_score\n"
        "1.png,b,50,10,manual,1,low_score\n"
        "1.png,c,50,40,predicted,1,low_score; uncertain_points\n"
        "2.png,a,10,10,predicted,0,\n"
        "2.png,b,50,10,accepted,0,\n"
        "2.png,c,50,40,manual,0,\n"
        "3.png,a,10,10,manual,0,\n"
        "3.png,b,50,10,manual,0,\n"
        "3.png,c,50,40,manual,0,\n"
    )
    target = tmp_path / ("copy" if entry.per_image else f"copy{entry.suffixes[0]}")
    options = clm.FormatOptions(images=study)
    losses = " ".join(clm.convert(source, target, format=format_name, options=options))
    records = read_landmarks(target, options).records
    keeps_details = format_name != "deeplabcut"
    assert [record.landmarks.origins.tolist() for record in records] == [
        [Origin.MANUAL, Origin.MANUAL, Origin.PREDICTED],
        [Origin.PREDICTED, Origin.ACCEPTED if keeps_details else Origin.MANUAL, Origin.MANUAL],
        [Origin.MANUAL] * 3,
    ]
    assert [record.needs_review for record in records] == [True, False, False]
    reasons = {reason.kind: reason.landmark_indices for reason in records[0].review_reasons}
    assert reasons == ({"low_score": (), "uncertain_points": (2,)} if keeps_details else {})
    assert "nobody has checked" not in losses
    assert ("count as a person's" in losses) == ("reasons" in losses) == (not keeps_details)


def test_review_flag_survives_import_until_accepted(study, predictions):
    predictions.replace(study / "landmarks.csv")
    edit_project(study, lambda session, opened: session.editor.accept_labels())
    assert measure_columns(study, "points", "review") == [("accepted", 0), *[("proposed", 1)] * 2]


def test_origins_round_trip_through_csv(study, predictions, tmp_path):
    replace_text(predictions, "1.png,a,10.0,10.0,1.5", "1.png,a,11.0,10.0,")
    predictions.replace(study / "landmarks.csv")
    edit_project(study, lambda session, opened: session.editor.accept_labels())
    clm.convert(study, tmp_path / "export.csv")
    rows = dataset_files.read_table(tmp_path / "export.csv")
    assert [row["origin"] for row in rows] == ["manual", *["accepted"] * 4]
    [example] = clm.load(tmp_path / "export.csv", options=clm.FormatOptions(images=study)).examples
    assert example.landmarks.origins.tolist() == [Origin.MANUAL, *[Origin.ACCEPTED] * 4]


def test_load_leaves_out_unchecked_predictions(study, predictions):
    options = clm.FormatOptions(images=study)
    for function in (clm.train, clm.evaluate):
        with pytest.raises(clm.ClmError, match="only a model's predictions"):
            function(predictions, options=options)
    replace_text(predictions, "2.png,b,50.0,10.0,1.5", "2.png,b,51.0,10.0,")
    [example] = clm.load(predictions, options=options).examples
    assert example.source.name == "2.png"
    assert example.landmarks.has_position.tolist() == [False, True, False, False, False]


def test_project_settings_apply_however_data_is_named(project, predictions):
    expected = [(25, "ruler"), (50, "uncalibrated")]
    options = clm.FormatOptions(images=project)
    for data in (project, project.parent, project / "landmarks.csv", project / "project.clmproj"):
        assert measure_columns(data, "ac", "calibration") == expected
        assert [example.source.load().mirrored for example in clm.load(data).examples] == [
            False,
            True,
        ]
    assert measure_columns(predictions, "ac", "calibration", options=options) == expected
    assert measure_columns(project.parent, "image") == [("study/1.png",), ("study/2.png",)]


def test_new_project_imports_the_projects_below_it(project):
    edit_project(project.parent)
    data = project.parent / "project.clmproj"
    assert measure_columns(data, "image", "ac") == [("study/1.png", 25), ("study/2.png", 50)]
    assert [example.source.load().mirrored for example in clm.load(data).examples] == [False, True]


def test_predict_follows_a_project_in_a_subdirectory(model, tmp_path):
    directory = tmp_path / "parent" / "study"
    directory.mkdir(parents=True)
    pixels, points = synthetic.make_synthetic_image(7)
    Image.fromarray(pixels[:, ::-1]).save(directory / "1.png")
    Image.fromarray(pixels).save(directory / "2.png")

    def set_attributes(session, opened):
        session.data.update_images([session.navigator.images[0].id], mirrored=True)
        session.data.update_images([session.navigator.images[1].id], excluded=True)

    edit_project(directory, set_attributes)
    table = clm.predict(model, directory.parent)
    assert set(table["image"]) == {"study/1.png"}
    expected = points * (1, -1) + (0, pixels.shape[1] - 1)
    assert np.linalg.norm(table[["y", "x"]].to_numpy() - expected, axis=1).mean() < 2


@pytest.mark.parametrize(("should_import", "expected"), [(True, 40), (False, 50)])
def test_landmark_file_edited_after_import_requires_resolution(study, should_import, expected):
    def move_point(session, opened):
        session.editor.set_landmarks(clm.Landmarks.at(POINTS + np.eye(5, 2, -3)))

    edit_project(study, move_point)
    [(_, corrected), *_] = measure_columns(study, "ac", "de")
    replace_text(study / "landmarks.csv", "1.png,c,50.0,40.0", "1.png,c,50.0,10.0")
    with pytest.raises(clm.ClmError, match=r"landmarks\.csv: differs from the project.* 1\.png"):
        clm.measure(study)
    assert measure_columns(study / "project.clmproj", "ac")[0] == (50,)

    def resolve_edits(session, opened):
        [edits] = opened.external_edits
        resolve_external_edits(session, edits, should_import=should_import)

    edit_project(study, resolve_edits)
    assert measure_columns(study, "ac", "de")[0] == (expected, corrected)


def test_landmark_file_saved_again_unchanged_is_no_conflict(project):
    replace_text(project / "landmarks.csv", "10.0", "10.000")
    assert len(clm.measure(project)) == 2


def test_replaced_image_is_neither_measured_nor_trained_on(project, tmp_path):
    Image.fromarray(np.full((99, 99), 200, np.uint8)).save(project / "1.png")
    assert measure_columns(project, "ac", "points", "review")[0] == (-1, "outdated", 1)
    assert [example.source.name for example in clm.load(project).examples] == ["2.png"]
    clm.convert(project, tmp_path / "export.csv")
    assert {row["image"] for row in dataset_files.read_table(tmp_path / "export.csv")} == {"2.png"}


def test_replaced_image_counts_once_accepted_again(project):
    Image.fromarray(np.full((99, 99), 200, np.uint8)).save(project / "1.png")

    def accept_again(session, opened):
        assert session.navigator.current.name == "1.png"
        assert [example.source.name for example in session.data.get_dataset().examples] == ["2.png"]
        session.editor.accept_labels()

    edit_project(project, accept_again)
    assert measure_columns(project, "ac", "points")[0] == (25, "accepted")


def test_proposal_on_a_replaced_image_is_not_measured(study):
    write_labels(study / "landmarks.csv", ["1.png"])

    def store_proposal(session, opened):
        session.project.proposals.store_proposals(
            {session.navigator.images[2].id: Proposal(POINTS, np.ones(5))}
        )

    edit_project(study, store_proposal)
    assert measure_columns(study, "ac")[2] == (50,)
    Image.fromarray(np.full((99, 99), 200, np.uint8)).save(study / "3.png")
    assert measure_columns(study, "ac")[2] == (-1,)
    edit_project(study)
    assert measure_columns(study, "ac", "points")[2] == (-1, "none")


def test_measure_and_load_refuse_points_of_a_larger_image(study):
    Image.fromarray(np.zeros((45, 45), np.uint8)).save(study / "2.png")
    for function in (clm.measure, clm.load):
        with pytest.raises(clm.ClmError, match=r"2 of the 5 points on 2\.png lie outside"):
            function(study)


def test_measure_skips_a_point_outside_the_image(study):
    replace_text(study / "landmarks.csv", "1.png,c,50.0,40.0", "1.png,c,50.0,105.0")
    assert measure_columns(study, "ac", "de", "review")[:2] == [(-1, 10, 1), (50, 10, 0)]


def test_pixel_size_is_never_dropped_silently(tmp_path, caplog):
    spacing = {"resolution": (1 / 0.3, 1 / 0.3), "metadata": {"unit": "mm"}}
    tifffile.imwrite(tmp_path / "1.tif", np.zeros((99, 99), np.uint8), imagej=True, **spacing)
    data = write_labels(tmp_path / "labels.csv", ["1.tif"])
    with pytest.raises(clm.ClmError, match=r"own pixel size, 0\.3 mm.*--override-pixel-size"):
        clm.measure(data, scheme=SCHEME, pixel_size=0.1)
    assert measure_columns(data, "ac", scheme=SCHEME, pixel_size=0.3) == [(15,)]
    options = clm.FormatOptions(override_pixel_size=True)
    assert measure_columns(data, "ac", scheme=SCHEME, pixel_size=0.1, options=options) == [(5,)]
    write_labels(data, ["1.tif", "2.png"])
    assert measure_columns(data, "ac", scheme=SCHEME, pixel_size=0.1) == [(15,), (5,)]
    assert "keep their own pixel size, not 0.1 mm: 1.tif" in caplog.text


def test_measure_refuses_numbered_landmarks_out_of_order(tmp_path):
    def write_numbered(numbers):
        rows = (f"1.png,{n},{x},{y}" for n, (y, x) in zip(numbers, POINTS, strict=True))
        (tmp_path / "rows.csv").write_text("\n".join(["image,landmark,x,y", *rows]))
        return tmp_path / "rows.csv"

    assert measure_columns(write_numbered("12345"), "ac", scheme=SCHEME) == [(50,)]
    with pytest.raises(clm.ClmError, match="numbered landmarks out of order"):
        clm.measure(write_numbered("41325"), scheme=SCHEME)
