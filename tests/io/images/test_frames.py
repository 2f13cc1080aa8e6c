import subprocess

import imageio_ffmpeg
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_clm.core.errors import FileError
from napari_clm.io.images import ImageFile, find_images, video
from tests import synthetic

CLIP = np.stack([synthetic.make_synthetic_image(seed, size=(96, 128))[0] for seed in range(12)])
SHUFFLED = [7, 8, 0, 11, 3, 2]


def find_nearest_frame(pixels):
    return int(np.abs(CLIP - pixels.astype(float)).mean(axis=(1, 2)).argmin())


def run_ffmpeg(*arguments, frames=None):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *map(str, arguments)]
    subprocess.run(command, input=frames, check=True)


def write_video(path, *options):
    source = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "128x96", "-r", "25", "-i", "-"]
    run_ffmpeg(*source, "-pix_fmt", "yuv420p", *options, path, frames=CLIP.tobytes())
    return path


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_find_images_lists_pages_as_frames(tmp_path, name):
    first, *others = map(Image.fromarray, CLIP)
    first.save(tmp_path / name, save_all=True, append_images=others)
    images = find_images(tmp_path)
    assert [image.frame for image in images] == list(range(12))
    np.testing.assert_array_equal([images[i].load().pixels for i in SHUFFLED], CLIP[SHUFFLED])
    with pytest.raises(FileError, match="no frame 12"):
        ImageFile(tmp_path / name, name, 12).load()


def test_tiff_reader_skips_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(CLIP[0, ::4, ::4], subfiletype=1)
        file.write(CLIP[0])
    (image,) = find_images(tmp_path)
    np.testing.assert_array_equal(image.load().pixels, CLIP[0])


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "ü: -a.mkv", "a.mpg", "a.wmv"])
def test_video_reader_supports_random_access(tmp_path, name, monkeypatch):
    monkeypatch.setattr(video, "MAX_CACHE_BYTES", 0)
    images = find_images(write_video(tmp_path / name))
    assert len(images) == 12
    assert [find_nearest_frame(images[index].load().pixels) for index in SHUFFLED] == SHUFFLED


def test_video_reader_applies_edit_list_and_rotation(tmp_path):
    original = write_video(tmp_path / "whole.mp4")
    run_ffmpeg(
        "-ss", 0.2, "-display_rotation", 90, "-i", original, "-c", "copy", tmp_path / "cut.mp4"
    )
    frames = [np.rot90(image.load().pixels, -1) for image in find_images(tmp_path / "cut.mp4")]
    assert list(map(find_nearest_frame, frames)) == list(range(5, 12))


def test_video_reader_reports_corrupt_file_and_missing_ffmpeg(tmp_path, monkeypatch):
    original = write_video(tmp_path / "whole.mp4")
    (tmp_path / "cut.mp4").write_bytes(original.read_bytes()[:500])
    with pytest.raises(FileError, match="damaged"):
        find_images(tmp_path / "cut.mp4")[0].load()
    monkeypatch.setattr(video, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FileError, match=r"napari-clm\[video\]"):
        find_images(original)[0].load()


@pytest.mark.parametrize("axes", ["RAS", "LPS", "ALS", "PRS"])
def test_nifti_reader_normalizes_axis_orientation(tmp_path, axes):
    lps = nibabel.Nifti1Image(CLIP.T, np.diag([-0.5, -0.8, 3, 1]))
    codes = map(nibabel.orientations.axcodes2ornt, ("LPS", axes))
    nibabel.save(
        lps.as_reoriented(nibabel.orientations.ornt_transform(*codes)), tmp_path / "a.nii.gz"
    )
    images = find_images(tmp_path)
    np.testing.assert_array_equal([images[i].load().pixels for i in SHUFFLED], CLIP[SHUFFLED])
    header = images[4].read_header()
    assert header.calibration.spacing == pytest.approx((0.8, 0.5))
    assert (10, 20, 1) @ header.plane == pytest.approx((10, 8, 12), abs=1e-4)


@pytest.mark.parametrize(
    ("qform_code", "sform_code", "expected"),
    [
        (1, 4, (0.8, 0.5)),
        (1, 2, (0.8, 0.5)),
        (0, 3, (0.8, 0.5)),
        (0, 0, (0.8, 0.5)),
        (0, 1, (2, 1)),
    ],
)
def test_nifti_spacing_ignores_template_sform(tmp_path, qform_code, sform_code, expected):
    volume = nibabel.Nifti1Image(CLIP.T, None)
    volume.header.set_qform(np.diag([-0.5, -0.8, 3, 1]), qform_code)
    volume.header.set_sform(np.diag([-1, -2, 3, 1]), sform_code)
    nibabel.save(volume, tmp_path / "a.nii")
    assert find_images(tmp_path)[0].read_header().calibration.spacing == pytest.approx(expected)


def test_nifti_without_pixdim_is_uncalibrated(tmp_path):
    volume = nibabel.Nifti1Image(CLIP.T, None)
    volume.header.set_xyzt_units("mm")
    volume.header["pixdim"][1:4] = 0
    nibabel.save(volume, tmp_path / "a.nii.gz")
    assert find_images(tmp_path)[0].read_header().calibration.unit == "px"


def test_video_frame_count_excludes_undecodable_leading_packets(tmp_path):
    options = ("-x264-params", "open-gop=1:keyint=6:bframes=2:b-adapt=0:scenecut=0")
    original = write_video(tmp_path / "whole.mkv", *options)
    run_ffmpeg("-ss", 0.4, "-i", original, "-c", "copy", tmp_path / "cut.mkv")
    frames = [image.load().pixels for image in find_images(tmp_path / "cut.mkv")]
    assert list(map(find_nearest_frame, frames)) == list(range(6, 12))


def test_video_frame_indices_survive_resolution_change(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_CACHE_BYTES", 0)
    parts = [write_video(tmp_path / f"{size}.h264", "-s", size) for size in ("128x96", "64x48")]
    (tmp_path / "a.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    run_ffmpeg("-i", tmp_path / "a.h264", "-c", "copy", tmp_path / "a.avi")
    images = find_images(tmp_path / "a.avi")
    assert len(images) == 24
    assert [find_nearest_frame(images[index].load().pixels) for index in (20, 5, 14)] == [8, 5, 2]


def test_video_pixel_aspect_follows_display_rotation(tmp_path):
    original = write_video(tmp_path / "whole.mp4", "-vf", "scale=96:96,setsar=2")
    run_ffmpeg("-display_rotation", 90, "-i", original, "-c", "copy", tmp_path / "rotated.mp4")
    assert find_images(original)[0].read_header().calibration.spacing == (1, 2)
    assert find_images(tmp_path / "rotated.mp4")[0].read_header().calibration.spacing == (2, 1)
