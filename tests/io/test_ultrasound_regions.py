"""Each ultrasound region has its own scale (DICOM PS3.3 C.8.5.5)."""

import numpy as np
import pytest

import napari_clm as clm
from napari_clm.io.images import ImageFile
from tests.io.dicom_files import make_sequence_item, write_dicom
from tests.synthetic import make_dataset

SECONDS, CENTIMETERS, CENTIMETERS_PER_SECOND = 4, 3, 7
SCHEME = """
landmarks = ["a", "b", "c"]
measurements = [
    {name = "ab", kind = "distance", of = ["a", "b"]},
    {name = "abc", kind = "angle", of = ["a", "b", "c"]},
]
"""


def make_region(spatial_format, box, delta_x, delta_y, unit_x=CENTIMETERS, unit_y=CENTIMETERS):
    names = ("MinX0", "MinY0", "MaxX1", "MaxY1")
    return make_sequence_item(
        RegionSpatialFormat=spatial_format,
        PhysicalDeltaX=delta_x,
        PhysicalDeltaY=delta_y,
        PhysicalUnitsXDirection=unit_x,
        PhysicalUnitsYDirection=unit_y,
        **{f"RegionLocation{name}": value for name, value in zip(names, box, strict=True)},
    )


REGIONS = [
    make_region(1, (0, 0, 99, 49), 0.1, 0.1),
    make_region(1, (100, 0, 199, 49), 0.02, 0.02),
    make_region(2, (0, 50, 99, 90), 0.004, 0.05, unit_x=SECONDS),
    make_region(3, (100, 50, 199, 90), 0.004, -1.5, SECONDS, CENTIMETERS_PER_SECOND),
    make_region(4, (0, 0, 199, 99), 0.004, 0, SECONDS, 0),  # An ECG trace over everything.
]


def write_study(directory, points, regions=REGIONS, name="landmarks.csv"):
    pixels = np.zeros((100, 200), np.uint8)
    write_dicom(directory / "a.dcm", pixels, SequenceOfUltrasoundRegions=regions)
    (directory / "scheme.toml").write_text(SCHEME)
    rows = [f"a.dcm,{landmark},{x},{y}" for landmark, (x, y) in zip("abc", points, strict=True)]
    (directory / name).write_text("\n".join(["image,landmark,x,y", *rows]))
    return directory / name


@pytest.mark.parametrize(
    ("points", "distance", "angle"),
    [
        pytest.param([(10, 0), (40, 40), (80, 10)], 50, 90, id="left"),
        pytest.param([(110, 0), (140, 40), (180, 10)], 10, 90, id="right"),
        pytest.param([(10, 0), (40, 40), (180, 10)], 50, np.nan, id="per-measurement"),
        pytest.param([(10, 60), (40, 80), (50, 60)], 10, np.nan, id="m-mode-depth"),
        pytest.param([(10, 0), (140, 40), (80, 10)], np.nan, np.nan, id="two-scales"),
        pytest.param([(110, 60), (140, 80), (150, 60)], np.nan, np.nan, id="doppler"),
        pytest.param([(10, 60), (10, 95), (50, 60)], np.nan, np.nan, id="no-region"),
    ],
)
def test_measure_uses_scale_of_region(tmp_path, points, distance, angle):
    row = clm.measure(write_study(tmp_path, points)).iloc[0]
    assert row.length_unit == "mm"
    np.testing.assert_allclose([row.ab, row.abc], [distance, angle])


@pytest.mark.parametrize(
    ("box", "expected"), [((0, 0, 202, 100), (25, "mm")), ((0, 0, 399, 199), (50, "px"))]
)
def test_measure_ignores_region_far_larger_than_image(tmp_path, box, expected):
    regions = [make_region(1, box, 0.05, 0.05)]
    row = clm.measure(write_study(tmp_path, [(10, 0), (40, 40), (80, 10)], regions)).iloc[0]
    assert (row.ab, row.length_unit) == expected


@pytest.mark.parametrize(
    ("points", "distance", "unit", "lengths"),
    [
        ([(110, 0), (110, 40), (180, 10)], 1, "mm", [8, 8]),
        ([(10, 60), (10, 80), (50, 60)], 5, "px", [10, 10]),
    ],
)
def test_rater_agreement_uses_scale_of_region(tmp_path, points, distance, unit, lengths):
    first = write_study(tmp_path, points, name="first.csv")
    second = write_study(tmp_path, np.add(points, (3, 4)), name="second.csv")
    agreement = clm.rater_agreement({"first": first, "second": second})
    assert agreement.mean_distance("first", "second") == pytest.approx(distance)
    assert (agreement.unit, agreement.get_unit("ab")) == (unit, "mm")
    np.testing.assert_allclose(agreement.get_measurements("ab"), [lengths])


def test_evaluate_uses_scale_of_region(tmp_path):
    model, data = clm.train(make_dataset(range(3)), method="mr-asm"), make_dataset([100])
    (example,) = data.examples
    pixels = np.tile(example.source.load().pixels.astype(np.uint8), (1, 2))

    def evaluate_with_boundary(column):
        regions = [
            make_region(1, (0, 0, column - 1, 119), 0.02, 0.02),
            make_region(1, (column, 0, 299, 119), 0.1, 0.1),
        ]
        path = write_dicom(tmp_path / f"{column}.dcm", pixels, SequenceOfUltrasoundRegions=regions)
        examples = (clm.Example(ImageFile(path, path.name), example.landmarks),)
        return clm.evaluate(clm.Dataset(data.scheme, examples), models=model)[0]

    result = evaluate_with_boundary(140)
    np.testing.assert_allclose(result.errors("mm"), 0.2 * result.errors("px"))
    assert evaluate_with_boundary(75).unit == "px"


def test_convert_writes_millimeters_only_within_one_region(tmp_path):
    options = {"format": "wide-csv", "options": clm.FormatOptions(units="mm", y_axis="down")}
    source = write_study(tmp_path, [(110, 0), (140, 40), (180, 10)])
    clm.convert(source, tmp_path / "right.csv", **options)
    assert (tmp_path / "right.csv").read_text().splitlines()[
        1
    ] == "a.dcm,22.0,0.0,28.0,8.0,36.0,2.0"
    with pytest.raises(clm.ClmError, match="pixel size"):
        clm.load(tmp_path / "right.csv")
    write_study(tmp_path, [(10, 0), (140, 40), (180, 10)])
    with pytest.raises(clm.ClmError, match="pixel size"):
        clm.convert(source, tmp_path / "both.csv", **options)


def test_load_converts_millimeters_with_a_region_away_from_the_origin(tmp_path):
    source = write_study(tmp_path, [(110, 0), (140, 40), (180, 10)], regions=REGIONS[1:2])
    options = clm.FormatOptions(units="mm", y_axis="down")
    clm.convert(source, tmp_path / "mm.csv", format="wide-csv", options=options)
    (example,) = clm.load(tmp_path / "mm.csv").examples
    np.testing.assert_allclose(example.landmarks.points, [(0, 110), (40, 140), (10, 180)])
