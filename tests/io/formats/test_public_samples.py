"""Each public sample gives its published first point, or a message that names the cause."""

import csv
import re

import pytest

from napari_clm.core.errors import FileError
from napari_clm.io.formats import FormatOptions, read_landmarks
from napari_clm.io.formats.image_resolver import ImageResolver

# The options that each file requires. Without them, the error message must name the first.
OPTIONS = {
    "01_01.asf": {"image_size": "800x600"},
    "01-1m.asf": {"image_size": "640x480"},
    "Results.csv": {"units": "px"},
    "BC0004_landmarks_LFW.txt": {"units": "px"},
    "BC0049_landmarks_LFW.txt": {"units": "px"},
    "tongue.pts": {"origin": 1},
    "face_0000.pts": {"origin": 0},
    "tps-example.tps": {"image_size": "632x480"},
    "csv-example.csv": {"y_axis": "up", "image_size": "632x480"},
    "isbi_test2_senior.csv": {"y_axis": "down"},
    "5lms_ann1.csv": {"units": "mm", "y_axis": "down"},
}
EXPECTED_ERRORS = {
    "training.xml": "no parts",
    "idav_landmarks.pts": "IDAV",
    "Phacops_flat_20230619.tps": "3-D",
    "aligned_first2.tps": "Procrustes",
    "sample_curve_data.tps": "--image-size",
}


def test_read_landmarks_matches_published_points(shared):
    with (shared / "formats" / "expected.tsv").open(encoding="utf-8") as file:
        samples = [row[:2] for row in csv.reader(file, delimiter="\t")][1:]
    assert len(samples) > 30
    for name, expected in samples:
        path = shared / "formats" / name
        if lps := re.search(r"in LPS is \((.*)\)", expected):
            point = read_landmarks(path).records[0].landmarks.points[0]
            assert point * (-1, -1, 1) == pytest.approx(list(map(float, lps[1].split(","))))
            continue
        options = OPTIONS.get(path.name, {})
        if expected_message := EXPECTED_ERRORS.get(path.name) or next(iter(options), "").replace(
            "_", "-"
        ):
            with pytest.raises(FileError, match=expected_message):
                read_landmarks(path)
        if path.name not in EXPECTED_ERRORS:
            annotations = read_landmarks(
                path, FormatOptions(**options), ImageResolver(path.parent, 0.1)
            )
            x, y = map(float, re.search(r"\(([\d.]+), ([\d.]+)\)", expected).groups())
            assert annotations.records[0].landmarks.points[0] == pytest.approx((y, x), abs=1e-3), (
                name
            )


def test_read_slicer_json_and_fcsv_agree(shared, tmp_path):
    import nibabel
    import numpy as np

    affine = np.diag([2.0, 2, 2, 1])
    affine[2, 3] = -300
    nibabel.save(nibabel.Nifti1Image(np.zeros((120, 240, 150), "u1"), affine), tmp_path / "a.nii")
    options = FormatOptions(images=tmp_path / "a.nii", ndim=2)
    old, new = (
        read_landmarks(path, options).records
        for path in sorted((shared / "formats").glob("slicer_*/Gorilla*"))
    )
    assert [record.landmarks for record in old] == [record.landmarks for record in new]
    (first,) = (record for record in old if record.landmarks.has_position[0])
    assert first.frame == 76
    assert first.landmarks.points[0] == pytest.approx((239 - 312.757 / 2, 119 - 111.987 / 2))


def test_read_landmarks_reads_outlines(shared):
    directory, options = shared / "formats", FormatOptions(image_size="640x480")
    face = read_landmarks(directory / "asf" / "01-1m.asf", options).scheme.outlines
    assert [outline.closed for outline in face] == [False, True, True, False, False, True, False]
    menpo = {o.name: o for o in read_landmarks(directory / "ljson" / "v2.ljson").scheme.outlines}
    assert (len(menpo["jaw"].landmarks), menpo["left_eye"].closed) == (17, True)
    curve = read_landmarks(directory / "tps" / "sample_curve_data.tps", options)
    assert len(curve.scheme.outlines[0].landmarks) == 50
    assert curve.records[0].landmarks.points[0].tolist() == [480 - 250, 150]
