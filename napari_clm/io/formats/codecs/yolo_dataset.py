"""The directory of a YOLO pose data set: data.yaml, labels, images and the lists of its splits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path

import numpy as np
import PIL.Image
import yaml

from napari_clm.core.errors import FileError
from napari_clm.core.limits import MAX_LANDMARKS, MAX_SINGLE_SHAPE_FILE_BYTES
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats.records import Annotations, Record
from napari_clm.io.images import ImageFile
from napari_clm.io.validation import require_file, wrap_file_errors

MAX_CONFIG_DEPTH = 4  # Directories from a label file up to the YAML file.
VALIDATION_INTERVAL = 5  # Every fifth subject is held out.
INTENSITY_PERCENTILES = (0.1, 99.9)  # Mapped to 0 and 255.


@dataclass(frozen=True)
class KeypointConfig:
    """A data set's `kpt_shape`, and its `kpt_names` by class number."""

    shape: tuple[int, int]
    names: dict[int, list[str]]

    def get_names(self, class_number: int) -> list[str]:
        """Return the keypoint names of a class, which are empty if the data set has none."""
        return [name.strip() for name in self.names.get(class_number, [""] * self.shape[0])]


def find_keypoint_config(label_path: Path) -> KeypointConfig | None:
    """Read the nearest YAML file with a `kpt_shape` in the directories above `label_path`."""
    for directory in label_path.absolute().parents[:MAX_CONFIG_DEPTH]:
        for path in _list_yaml_files(directory, directory.stat().st_mtime_ns):
            if config := _read_config(path, path.stat().st_ctime_ns):
                return config
    return None


@lru_cache(maxsize=16)
def _list_yaml_files(directory: Path, modified_ns: int) -> list[Path]:
    paths = (path for path in directory.glob("*.y*ml") if path.is_file())
    return sorted(paths, key=lambda path: (path.stem != "data", path))


@lru_cache(maxsize=16)
def _read_config(path: Path, changed_ns: int) -> KeypointConfig | None:
    require_file(path, MAX_SINGLE_SHAPE_FILE_BYTES)
    errors = (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
    with wrap_file_errors(path, "is not a valid YOLO data set file", *errors):
        if b"kpt_shape" not in (data := path.read_bytes()):
            return None
        document = yaml.load(data, yaml.BaseLoader)  # Every value is text: 01 stays a name.
        count, field_count = map(int, document["kpt_shape"])
        names = {int(number): value for number, value in (document.get("kpt_names") or {}).items()}
    if not 0 < count <= MAX_LANDMARKS or field_count not in (2, 3):
        raise FileError(path, f"kpt_shape must be [keypoints, 2 or 3], got {[count, field_count]}")
    # With YAML aliases, any number of classes can share one list. Each list is checked once.
    for value in {id(value): value for value in names.values()}.values():
        if not isinstance(value, list) or list(map(type, value)) != [str] * count:
            raise FileError(path, f"kpt_names must list {count} names for each class")
    return KeypointConfig((count, field_count), names)


def serialize_dataset(
    labels: Mapping[Path, bytes], records: Mapping[Path, Record], annotations: Annotations
) -> dict[Path, bytes | Callable[[], bytes]]:
    """Return the files of a data set that Ultralytics can train on, by relative path.

    `labels` holds each label file's content, and `records` one of its records. An image is encoded
    only when its function is called.
    """
    files: dict[Path, bytes | Callable[[], bytes]] = {}
    subjects: dict[str, list[str]] = {}
    for path, content in labels.items():
        files["labels" / path] = content
        if (file := records[path].file) is not None:
            is_jpeg = file.path.suffix.lower() in (".jpg", ".jpeg")
            is_copied = is_jpeg and file.read_header().orientation == 1
            image_path = "images" / path.with_suffix(".jpg" if is_copied else ".png")
            files[image_path] = file.path.read_bytes if is_copied else partial(_encode_png, file)
            subject = records[path].group or file.name
            subjects.setdefault(subject, []).append(f"./{image_path.as_posix()}\n")
    lists = ["".join(lines) for lines in subjects.values()]
    held_out = lists[::VALIDATION_INTERVAL]
    training = [lines for index, lines in enumerate(lists) if index % VALIDATION_INTERVAL]
    files[Path("train.txt")] = "".join(training or held_out).encode()
    files[Path("val.txt")] = "".join(held_out).encode()
    files[Path("data.yaml")] = _serialize_config(annotations.scheme)
    return files


def _serialize_config(scheme: Scheme) -> bytes:
    document = {
        "train": "train.txt",
        "val": "val.txt",
        "names": {0: scheme.name or "object"},
        "kpt_shape": [len(scheme), 3],
        "kpt_names": {0: list(scheme.landmarks)},
    }
    if scheme.pairs:  # Without flip_idx, Ultralytics does not mirror training images.
        counterparts = dict(scheme.pairs) | {second: first for first, second in scheme.pairs}
        mirrored_names = [counterparts.get(name, name) for name in scheme.landmarks]
        document["flip_idx"] = scheme.get_indices(mirrored_names).tolist()
    text: str = yaml.safe_dump(document, sort_keys=False, default_flow_style=None)
    return text.encode()


def _encode_png(file: ImageFile) -> bytes:
    """Encode the upright frame with 8 bits a channel, which is all that YOLO reads."""
    image = file.load(color=True)
    pixels = image.pixels if image.colour is None else image.colour
    if pixels.dtype != np.uint8:
        low, high = np.percentile(pixels.astype(np.float32), INTENSITY_PERCENTILES)
        pixels = np.rint(((pixels - low) / (high - low or 1)).clip(0, 1) * 255).astype(np.uint8)
    PIL.Image.fromarray(pixels).save(buffer := BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()
