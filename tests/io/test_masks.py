import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.draw import polygon2mask

import napari_clm
from napari_clm import ClmError, FormatOptions, LoadedImage
from napari_clm.api.resolve import resolve_data
from napari_clm.core.regions import fill_polygon, render_outlines, render_regions
from napari_clm.io.atomic import write_bytes
from napari_clm.io.images import ImageFile, find_images
from napari_clm.io.masks.derivation import ImageRegions, OutlineReference, derive_outlines
from napari_clm.io.masks.label_file import read_labels, serialize_labels
from napari_clm.io.masks.tracing import trace_regions
from tests.synthetic_masks import (
    SHAPE,
    compute_overlap,
    make_label_images,
    make_mask,
    read_mask,
    write_image,
    write_mask_data,
)

MASK = make_mask(0)[0]
BYTES = MASK.astype(np.uint8)
INVERTED_LUT = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))


def derive_from_masks(label_images, reference=None):
    images = [
        ImageRegions(str(index), trace_regions(labels.astype(np.uint32)))
        for index, labels in enumerate(label_images)
    ]
    return derive_outlines(images, reference)


def save_palette(path):
    image = Image.fromarray(BYTES * 3).convert("P")
    image.putpalette([255, 255, 255] * 3 + [128, 0, 0])
    image.save(path)


def save_pillow(pixels):
    return lambda path: Image.fromarray(pixels).save(path)


def save_tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def save_nibabel(pixels):
    return lambda path: nibabel.save(nibabel.Nifti1Image(pixels, np.eye(4)), path)


def save_itk(pixels):
    return lambda path: SimpleITK.WriteImage(SimpleITK.GetImageFromArray(pixels), path)


MASK_FILES = {
    "one.png": (save_pillow(BYTES), 1),
    "bits.png": (save_pillow(MASK), 255),
    "words.png": (save_pillow(BYTES * np.uint16(300)), 300),
    "palette.png": (save_palette, 3),
    "gray.png": (save_pillow(np.dstack([BYTES * 7] * 3)), 7),
    "red.png": (save_pillow(np.dstack([BYTES * 255, 0 * BYTES, 0 * BYTES])), 0xFFFF0000),
    "alpha.png": (save_pillow(np.dstack([BYTES | 255] * 3 + [BYTES * 255])), 255),
    "black_alpha.png": (save_pillow(np.dstack([0 * BYTES] * 3 + [BYTES * 255])), 255),
    "lossy.jpg": (save_pillow(BYTES * 255), 255),
    "napari.tif": (save_tiff(BYTES * np.int32(70000), compression="zlib"), 70000),
    "float.tif": (save_tiff(BYTES * np.float32(2)), 2),
    "inverted.tif": (save_tiff(BYTES * 255, photometric="miniswhite"), 255),
    "lut.tif": (save_tiff(BYTES * 2, colormap=INVERTED_LUT), 2),
    "snap.nii.gz": (save_itk(BYTES[None] * np.uint16(4)), 4),
    "identity.nii": (save_nibabel(BYTES.T[..., None]), 1),
    "rows_first.nii": (save_nibabel(BYTES), 1),
}


@pytest.mark.parametrize("name", MASK_FILES)
def test_read_labels_returns_stored_values(tmp_path, name):
    save, label = MASK_FILES[name]
    save(tmp_path / name)
    write_image(tmp_path / "a.bmp", MASK)
    labels = read_labels(ImageFile(tmp_path / name, name), ImageFile(tmp_path / "a.bmp", "a"))
    np.testing.assert_array_equal(labels, MASK * label)


def test_read_labels_thresholds_antialiased_mask(tmp_path):
    soft = gaussian_filter(MASK * 255.0, 0.8).round().astype(np.uint8)
    Image.fromarray(soft).save(tmp_path / "a.png")
    file = ImageFile(tmp_path / "a.png", "a")
    np.testing.assert_array_equal(read_labels(file, file), (soft > 127) * 255)


def read_saved_labels(image, path, **options):
    image.save(path, **options)
    return read_labels(file := ImageFile(path, path.name), file)


@pytest.mark.parametrize(
    ("name", "color", "mode"),
    [
        ("a.png", 255, "L"),
        ("a.png", (200, 30, 0), "RGB"),
        ("a.png", 255, "P"),
        ("a.jpg", 255, "L"),
        ("a.jpg", 128, "L"),
        ("a.jpg", (255, 0, 0), "RGB"),
    ],
)
def test_read_labels_thresholds_one_blended_label_and_refuses_two(tmp_path, name, color, mode):
    def render_image(mask, second_color):
        colors = np.where(np.arange(mask.shape[1])[:, None] < 170, color, second_color)
        image = Image.fromarray((mask[..., None] * colors).astype(np.uint8).squeeze()).reduce(2)
        return image.convert("RGB").quantize() if mode == "P" else image

    mask = make_mask(0, radius=64, shape=(220, 280))[0]
    labels = read_saved_labels(render_image(mask, color), tmp_path / name, quality=50)
    assert np.unique(labels).tolist() == [0, 255]
    assert compute_overlap(labels, mask.reshape(110, 2, 140, 2).mean(axis=(1, 3)) > 0.5) > 0.985
    second_color = (0, 0, 255) if mode == "RGB" else color // 3
    with pytest.raises(ClmError, match="several gray values or colors"):
        read_saved_labels(render_image(mask, second_color), tmp_path / f"two_{name}")


def test_read_labels_refuses_jpeg_of_label_numbers(tmp_path):
    with pytest.raises(ClmError, match="JPEG file"):
        read_saved_labels(Image.fromarray(BYTES), tmp_path / "a.jpg")


def test_read_labels_keeps_many_labels_beside_a_large_one(tmp_path):
    labels = BYTES * 40
    labels[:4, :80] = np.arange(80) // 4
    np.testing.assert_array_equal(
        read_saved_labels(Image.fromarray(labels), tmp_path / "a.png"), labels
    )


@pytest.mark.parametrize("mask_storage", ["same", "flipped", "no_affine"])
def test_read_labels_follows_nifti_image(tmp_path, mask_storage):
    stored = BYTES[:, 15:125, None]
    affine = np.array([[0, 2, 0, 5], [-2, 0, 0, 9], [0, 0, 3, 1], [0, 0, 0, 1.0]])
    image = nibabel.Nifti1Image(stored, affine)
    mask = {
        "same": image,
        "flipped": image.slicer[::-1],
        "no_affine": nibabel.Nifti1Image(stored, np.eye(4)),
    }[mask_storage]
    nibabel.save(image, tmp_path / "a.nii")
    nibabel.save(mask, tmp_path / "b.nii")
    image_file, mask_file = (ImageFile(tmp_path / name, name) for name in ("a.nii", "b.nii"))
    np.testing.assert_array_equal(read_labels(mask_file, image_file), image_file.load().pixels)


def test_read_labels_resolves_exif_orientation(tmp_path):
    Image.fromarray(BYTES).save(tmp_path / "mask.png")
    mask, image = ImageFile(tmp_path / "mask.png", ""), ImageFile(tmp_path / "a.jpg", "")
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(BYTES).save(image.path, exif=exif)
    np.testing.assert_array_equal(read_labels(mask, image), np.rot90(BYTES, -1))
    exif[274] = 3
    Image.fromarray(BYTES).save(image.path, exif=exif)
    with pytest.raises(ClmError, match="--exif"):
        read_labels(mask, image)
    np.testing.assert_array_equal(read_labels(mask, image, "ignored"), np.rot90(BYTES, 2))


def test_fill_polygon_matches_scikit_image():
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    radii = np.random.default_rng(0).uniform(20, 90, 40)
    polygon = np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None] + (50.3, 60.7)
    np.testing.assert_array_equal(fill_polygon(polygon, SHAPE), polygon2mask(SHAPE, polygon))


def test_trace_regions_restores_pixels_without_bias():
    labels = BYTES.astype(np.uint32)
    labels[45:55, 60:70], labels[58:64, 70:80], labels[:10, :20], labels[:10, 20:30] = 0, 2, 3, 4
    regions = trace_regions(labels)
    np.testing.assert_array_equal(render_regions(regions, SHAPE), labels)
    corner = next(region.contour for region in regions if region.label == 3)
    assert (corner.min(axis=0).tolist(), corner.max(axis=0).tolist()) == ([-0.5] * 2, [9.5, 19.5])


def test_derive_outlines_corresponds_across_rotations_in_any_order():
    masks, tips = zip(*(make_mask(seed, angle=1.1 * seed) for seed in range(6)), strict=True)
    derived = derive_from_masks(masks)
    tip_distances = np.linalg.norm(derived.points - np.array(tips)[:, None], axis=-1)
    assert tip_distances.max(axis=0).min() < 2.5  # One point is at every mask's tip.
    np.testing.assert_allclose(
        derive_from_masks(masks[::-1]).points[::-1], derived.points, atol=1e-6
    )
    for mask, points in zip(masks, derived.points, strict=True):
        assert compute_overlap(render_outlines(derived.scheme, points, SHAPE), mask) > 0.99


def test_derive_outlines_does_not_rotate_round_shapes():
    rows, columns = np.indices(SHAPE)
    offsets = [(rows - 55 + 1j * (columns - 70)) * np.exp(1j * angle) for angle in (0, 1, 2, 2.6)]
    points = derive_from_masks([np.hypot(z.real / 31, z.imag / 29) < 1 for z in offsets]).points
    assert np.linalg.norm(points - points.mean(axis=0), axis=-1).max() < 5


def test_derive_outlines_orients_symmetric_shapes_by_their_images():
    rows, columns = np.indices(SHAPE)
    angles, images = np.array([0.1, 2.2, 4.0, 1.1, 5.3]), []
    for index, angle in enumerate(angles):
        z = (rows - 54.5 + 1j * (columns - 69.5)) * np.exp(-1j * angle)
        mask = abs(z) < 28 + 5 * np.cos(3 * np.angle(z))
        pixels = mask + 2.0 * (abs(z - 40) < 10)
        if is_mirrored := index % 2 == 1:
            mask, pixels = mask[:, ::-1], pixels[:, ::-1]
        source = LoadedImage(str(index), napari_clm.Image(pixels, mirrored=is_mirrored))
        images.append(ImageRegions(source.name, trace_regions(mask.astype(np.uint32)), source))
    offsets = derive_outlines(images).points - (54.5, 69.5)
    offsets[1::2, :, 1] *= -1
    unrotated = offsets @ (1, 1j) * np.exp(-1j * angles)[:, None]
    assert abs(unrotated - unrotated[0]).max() < 4  # A third of a turn would be 50 pixels.


def test_derive_outlines_gives_each_part_and_hole_an_outline():
    label_images = []
    for seed in range(3):
        left, right, hole = (
            make_mask(seed, center=(55, column), radius=radius)[0]
            for column, radius in ((35, 28), (105, 20), (35, 12))
        )
        label_images.append((left | right) & ~hole)
    derived = derive_from_masks(label_images)
    names = [outline.name for outline in derived.scheme.outlines]
    assert names == ["outline_a", "outline_b", "outline_hole"]
    left_indices = derived.scheme.get_indices(derived.scheme.outlines[0].landmarks)
    assert (derived.points[:, left_indices, 1] < 70).all()
    restored = render_outlines(derived.scheme, derived.points[0], SHAPE)
    assert compute_overlap(restored, label_images[0]) > 0.99


def test_derive_outlines_matches_reference_of_either_direction():
    scheme, points = (derived := derive_from_masks([MASK])).scheme, derived.points[0][::-1]
    (matched,) = derive_from_masks([np.rot90(MASK)], OutlineReference(scheme, points)).points
    expected = np.column_stack([SHAPE[1] - 1 - points[:, 1], points[:, 0]])
    assert np.linalg.norm(matched - expected, axis=1).max() < 1


def test_resolve_data_reports_each_unusable_mask_by_name(tmp_path):
    label_images = make_label_images(range(9))
    label_images[1] //= 255
    label_images[2][2:4, 2:4], label_images[2][55, 70] = 255, 0
    label_images[3][:, 68:72] = 0
    label_images[4][:] = 0
    label_images[8] = 255 - label_images[8]
    write_mask_data(tmp_path, label_images)
    Image.fromarray(label_images[5][:100]).save(tmp_path / "masks/05.png")
    (tmp_path / "masks/06.png").rename(tmp_path / "masks/other.png")
    (tmp_path / "masks/07.png").rename(tmp_path / "masks/07_mask.png")
    annotations = resolve_data(tmp_path)
    assert [r.image for r in annotations.records] == ["00.bmp", "01.bmp", "02.bmp", "07.bmp"]
    assert [outline.label for outline in annotations.scheme.outlines] == [255]
    assert annotations.notes[0].startswith("Derived from the masks or polygons of 4 images")
    assert set(annotations.notes[1:]) == {
        "Without a mask: 06.bmp.",
        "Masks without an image: other.png.",
        "Left out, as the mask is empty: 04.bmp.",
        "Left out, as the mask is 140 × 100 pixels, but its image is 140 × 110: 05.bmp.",
        "Left out, as the mask has the background 255, not 0: 08.bmp.",
        "Removed specks or filled small holes: 02.bmp.",
        "Left out outline, which should have 1 part: 03.bmp (2 parts).",
    }


@pytest.mark.parametrize(("labels", "suffix"), [((2, 300), ".png"), ((2, 70000), ".tif")])
def test_convert_keeps_touching_and_missing_labels(tmp_path, labels, suffix):
    (tmp_path / "data/masks").mkdir(parents=True)
    halves = np.where(np.arange(SHAPE[1]) < 70, *labels)
    label_images = [make_mask(seed, radius=40)[0] * halves for seed in range(3)]
    label_images[2][label_images[2] == labels[1]] = 0
    for index, label_image in enumerate(label_images):
        write_image(tmp_path / f"data/images/{index}.png", label_image)
        tifffile.imwrite(tmp_path / f"data/masks/{index}.tif", label_image.astype(np.int32))
    notes = napari_clm.convert(tmp_path / "data", tmp_path / "out", format="masks")
    assert f"Without label_{labels[1]}: images/2.png." in notes
    for index, expected in enumerate(label_images):
        restored = read_mask(tmp_path / f"out/images/{index}{suffix}")
        assert set(np.unique(restored)) == set(np.unique(expected))
        assert (restored != expected).sum() < 0.02 * (expected > 0).sum()


def test_load_takes_outline_names_and_counts_from_scheme(tmp_path):
    write_mask_data(tmp_path, make_label_images(range(2), label=3))
    names = [f"bone_{number}" for number in range(1, 21)]
    (tmp_path / "scheme.toml").write_text(
        f'landmarks = {names}\n[[outlines]]\nname = "bone"\nlandmarks = {names}\n'
        "closed = true\nlabel = 3\n"
    )
    dataset = napari_clm.load(tmp_path)
    assert list(dataset.scheme.landmarks) == names
    assert dataset.scheme.outlines[0].derived
    assert all(example.landmarks.has_position.all() for example in dataset.examples)


def test_load_reads_mask_directory_with_images_option(tmp_path):
    write_mask_data(tmp_path / "scans", make_label_images(range(2)))
    (tmp_path / "scans/masks").rename(tmp_path / "labels")
    options = FormatOptions(format="masks", images=tmp_path / "scans")
    assert len(napari_clm.load(tmp_path / "labels", options=options).examples) == 2


@pytest.mark.parametrize(
    ("pattern", "format_name"), [("Masks/0{}_MASK.PNG", None), ("0{}_mask.png", "masks")]
)
def test_load_pairs_masks_by_suffix(tmp_path, pattern, format_name):
    for index, labels in enumerate(make_label_images(range(2))):
        write_image(tmp_path / f"0{index}.bmp", labels)
        (path := tmp_path / pattern.format(index)).parent.mkdir(exist_ok=True)
        Image.fromarray(labels).save(path)
    annotations = resolve_data(tmp_path, options=FormatOptions(format=format_name))
    assert [record.image for record in annotations.records] == ["00.bmp", "01.bmp"]
    assert len(annotations.notes) == 1


def test_convert_round_trips_masks_of_frames(tmp_path):
    stack = np.array(make_label_images(range(5), label=2))
    stack[3] = 0
    (tmp_path / "data/masks").mkdir(parents=True)
    tifffile.imwrite(tmp_path / "data/clip.tif", stack * 50)
    tifffile.imwrite(tmp_path / "data/masks/clip.tif", stack)
    notes = napari_clm.convert(tmp_path / "data", tmp_path / "masks", format="masks")
    assert "Left out, as the mask is empty: clip.tif, frame 3." in notes
    (tmp_path / "data/masks/clip.tif").unlink()
    (tmp_path / "data/clip.tif").rename(tmp_path / "clip.tif")
    dataset = napari_clm.load(tmp_path)
    assert [example.source.frame for example in dataset] == [0, 1, 2, 4]
    for example in dataset:
        labels = render_regions(example.regions, SHAPE)
        assert compute_overlap(labels, stack[example.source.frame]) > 0.99


def test_write_bytes_replaces_only_predicted_masks(tmp_path):
    write_mask_data(tmp_path, [BYTES])
    with pytest.raises(ClmError, match="a person's mask"):
        write_bytes(tmp_path / "masks/00.png", b"a chart")
    for label in (70000, 70001):
        write_bytes(tmp_path / "a.tif", serialize_labels(MASK * np.uint32(label), ".tif", True))
    assert tifffile.imread(tmp_path / "a.tif").max() == 70001


def test_find_images_skips_only_masks_of_its_images(tmp_path):
    write_mask_data(tmp_path / "a", [BYTES])
    write_image(tmp_path / "b/masks/face.png", MASK)
    assert [image.name for image in find_images(tmp_path)] == ["a/00.bmp", "b/masks/face.png"]
