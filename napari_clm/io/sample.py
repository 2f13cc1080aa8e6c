"""Locate the bundled sample data, and copy it to a writable directory."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from napari_clm.core.errors import FileError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_INSTALLED_DATA = _PACKAGE_DIRECTORY / "sample_data"

SAMPLE_DATA = (
    _INSTALLED_DATA if _INSTALLED_DATA.is_dir() else _PACKAGE_DIRECTORY.parent / "sample_data"
)
SAMPLE_IMAGES = SAMPLE_DATA / "brain"
SAMPLE_SCHEME = SAMPLE_IMAGES / "scheme.toml"
SAMPLE_CLIP = SAMPLE_DATA / "clip.tif"
SAMPLE_TEMPLATE = SAMPLE_DATA / "head_template" / "template.nii.gz"


def copy_sample_data(directory: Path | str | None = None, *, volumes: bool = False) -> Path:
    """Copy the sample slices, labels and clip to `directory`, and return it.

    Parameters
    ----------
    directory
        By default in the user's data directory. If it is not empty it is left unchanged, so that
        the user's edits are kept.
    volumes
        Generate the 3-D sample instead: a few synthetic heads with their scheme and labels.
    """
    if directory is None:
        from platformdirs import user_data_path

        directory = user_data_path("napari-clm", appauthor=False) / (
            "sample-volumes" if volumes else "sample"
        )
    directory = Path(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not any(directory.iterdir()):
            _write_sample_files(directory.resolve(), volumes)
    except OSError as error:
        raise FileError(directory, f"the sample cannot be copied here: {error.strerror}") from error
    return directory


def _write_sample_files(directory: Path, volumes: bool) -> None:
    """Fill `directory` by an atomic rename, so that an interrupted copy leaves it empty."""
    with TemporaryDirectory(dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, directory.name)
        staging_directory.mkdir()
        files = [SAMPLE_DATA / "NOTICE"]
        if volumes:
            from napari_clm.io.sample_volumes import write_sample_volumes

            write_sample_volumes(staging_directory, SAMPLE_TEMPLATE)
        else:
            files += [*SAMPLE_IMAGES.iterdir(), SAMPLE_CLIP]
        for file in files:
            shutil.copyfile(file, staging_directory / file.name)
        directory.rmdir()
        staging_directory.rename(directory)
