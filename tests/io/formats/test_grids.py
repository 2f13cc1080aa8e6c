"""Points that another tool placed on an unrotated or resized copy of an image."""

import json

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from roifile import ROI_TYPE, ImagejRoi, roiread

from napari_clm.api.convert import convert
from napari_clm.api.data import load
from napari_clm.core.errors import FileError
from napari_clm.io.formats import FormatOptions, MissingOptionError
from napari_clm.io.formats.writing import WRITABLE_FORMATS

HEIGHT, WIDTH = 48, 64  # As stored.
STORED_POINTS = np.array([(8, 40), (27, 15), (40, 44)])
XY = STORED_POINTS[:, ::-1].tolist()


def write_image(directory, orientation, name="a.png"):
    """Write a marker at each stored point, and return where Pillow shows the markers."""
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[*STORED_POINTS.T] = (1, 2, 3)
    image = Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    directory.mkdir(exist_ok=True)
    if name.endswith(".tif"):
        tifffile.imwrite(directory / name, pixels, extratags=[(274, "H", 1, orientation)])
    else:
        image.save(directory / name, exif=image.getexif())
    upright = np.array(ImageOps.exif_transpose(image))
    return np.array([np.argwhere(upright == marker)[0] for marker in (1, 2, 3)])


def write_labels(directory, points, name="a.png"):
    rows = "".join(f"{name},p{index},{x},{y}\n" for index, (y, x) in enumerate(points))
    (directory / "landmarks.csv").write_text("image,landmark,x,y\n" + rows)


def read_points(path, **options):
    return load(path, options=FormatOptions(**options)).examples[0].landmarks.points


def format_points(template, separator="\n"):
    return separator.join(
        template.format(index=i, x=x, y=y, up=HEIGHT - y, u=x / WIDTH, v=y / HEIGHT)
        for i, (x, y) in enumerate(XY)
    )


def make_coco(points=XY, **size):
    keypoints = [value for x, y in points for value in (x, y, 2)]
    images = [{"id": 1, "file_name": "a.png", **size}]
    return json.dumps({"images": images, "annotations": [{"image_id": 1, "keypoints": keypoints}]})


def make_dlib(size=""):
    parts = format_points("<part name='{index}' x='{x}' y='{y}'/>")
    return f"<dataset><image file='a.png' {size}><box>{parts}</box></image></dataset>"


def make_pts(header=""):
    return f"version: 1\nn_points: 3\n{header}{{\n{format_points('{x} {y}')}\n}}\n"


STORED_GRID_FILES = {
    "a.txt": format_points("{x}\t{y}"),
    "a.csv": "index,axis-0,axis-1\n" + format_points("{index},{y},{x}"),
    "a.xml": make_dlib(),
    "a.ljson": json.dumps({"version": 2, "landmarks": {"points": STORED_POINTS.tolist()}}),
}
AMBIGUOUS_FILES = {
    "a.tps": f"LM=3\n{format_points('{x} {up}')}\nIMAGE=a.png\n",
    "a.pts": make_pts(),
    "a.asf": "3\n" + format_points("0 4 {u} {v}"),
    "a.json": make_coco(),
    "a.tsv": "scorer\tkim\nbodyparts\tp\tp\tq\tq\tr\tr\ncoords"
    + "\tx\ty" * 3
    + "\na.png\t"
    + format_points("{x}\t{y}", "\t"),
    "a.csv": "id,x1,y1,x2,y2,x3,y3\na," + format_points("{x},{up}", ","),
}


@pytest.mark.parametrize("image_name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_imagej_roi_maps_through_the_orientation(tmp_path, orientation, image_name):
    expected = write_image(tmp_path, orientation, image_name)
    roi = ImagejRoi.frompoints(XY)
    roi.roitype = ROI_TYPE.POINT
    roi.tofile(tmp_path / "a.roi")
    np.testing.assert_array_equal(read_points(tmp_path / "a.roi"), expected)
    write_labels(tmp_path, expected, image_name)
    convert(tmp_path, tmp_path / "out.roi")
    assert roiread(tmp_path / "out.roi").coordinates().tolist() == XY


@pytest.mark.parametrize("name", STORED_GRID_FILES)
def test_load_maps_from_tools_that_ignore_the_orientation(tmp_path, name):
    expected = write_image(tmp_path, 6)
    (tmp_path / name).write_text(STORED_GRID_FILES[name])
    np.testing.assert_array_equal(read_points(tmp_path / name), expected)
    np.testing.assert_array_equal(read_points(tmp_path / name, exif="applied"), STORED_POINTS)


@pytest.mark.parametrize("name", AMBIGUOUS_FILES)
def test_load_asks_whether_the_orientation_was_applied(tmp_path, name):
    expected = write_image(tmp_path, 8)
    (tmp_path / name).write_text(AMBIGUOUS_FILES[name])
    options = {"origin": 0, "y_axis": "up"}
    with pytest.raises(MissingOptionError, match=r"--exif applied .* or --exif ignored"):
        read_points(tmp_path / name, **options)
    np.testing.assert_allclose(read_points(tmp_path / name, exif="ignored", **options), expected)


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("name", WRITABLE_FORMATS)
def test_convert_round_trips_on_a_rotated_image(tmp_path, name, orientation):
    expected = write_image(data := tmp_path / "data", orientation)
    write_labels(data, expected)
    target = tmp_path / f"a{WRITABLE_FORMATS[name].suffixes[0]}"
    convert(data, target, format=name, options=FormatOptions(origin=1))
    exif = "applied" if name == "pts" else None  # Only pts has no place to state it.
    np.testing.assert_allclose(read_points(target, images=data, origin=1, exif=exif), expected)


def test_write_napari_matches_the_array_of_its_reader(tmp_path):
    from napari_builtins.io import csv_to_layer_data, magic_imread

    write_labels(tmp_path, write_image(tmp_path, 6))
    convert(tmp_path, tmp_path / "out.csv", format="napari")
    points, _, _ = csv_to_layer_data(tmp_path / "out.csv")
    assert magic_imread(str(tmp_path / "a.png"))[*points.astype(int).T].tolist() == [1, 2, 3]


def test_write_dlib_outside_the_image_directory_trains_in_dlib(tmp_path):
    dlib = pytest.importorskip("dlib", reason="dlib comes with the benchmark extra")
    data, target = tmp_path / "data", tmp_path / "exports" / "train.xml"
    write_labels(data, write_image(data, 6))
    target.parent.mkdir()
    convert(data, target)
    (image,) = dlib.image_dataset_metadata.load_image_dataset_metadata(str(target)).images
    pixels = dlib.load_grayscale_image(str(target.parent / image.filename))
    assert [pixels[point.y, point.x] for _, point in image.boxes[0].parts.items()] == [1, 2, 3]
    options = dlib.shape_predictor_training_options()
    options.cascade_depth = options.num_trees_per_cascade_level = 1
    dlib.train_shape_predictor(str(target), str(tmp_path / "model.dat"), options)
    assert dlib.test_shape_predictor(str(target), str(tmp_path / "model.dat")) < 1


SIZED_FILES = {
    "a.json": make_coco(width=WIDTH, height=HEIGHT),
    "a.xml": make_dlib(f"width='{WIDTH}' height='{HEIGHT}'"),
    "a.pts": make_pts(f"image_size_x: {WIDTH}\nimage_size_y: {HEIGHT}\n"),
}


@pytest.mark.parametrize("name", SIZED_FILES)
def test_load_follows_the_stated_image_size(tmp_path, name, caplog):
    (path := tmp_path / name).write_text(SIZED_FILES[name])
    expected = write_image(tmp_path, 6)
    np.testing.assert_array_equal(read_points(path, origin=0), expected)
    Image.new("L", (3 * WIDTH, 3 * HEIGHT)).save(tmp_path / "a.png")
    # Pixel p of the small copy covers pixels 3p to 3p + 2.
    np.testing.assert_allclose(read_points(path, origin=0), 3 * STORED_POINTS + 1)
    assert "Rescaled" in caplog.text
    Image.new("L", (WIDTH, WIDTH)).save(tmp_path / "a.png")
    with pytest.raises(FileError, match="is 64 × 48 pixels, but it is 64 × 64"):
        read_points(path, origin=0)


def test_read_coco_refuses_a_stated_size_that_its_points_exceed(tmp_path):
    write_image(tmp_path, 1)
    (tmp_path / "a.json").write_text(make_coco(width=WIDTH // 2, height=HEIGHT // 2))
    with pytest.raises(FileError, match="is 32 × 24 pixels"):
        read_points(tmp_path / "a.json")
