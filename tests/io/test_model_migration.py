import io
import json
import zipfile
from pathlib import Path

import pytest

from napari_clm.io.model_file import deserialize_model, read_model, serialize_model

VERSION_1_MODELS = sorted((Path(__file__).parents[1] / "fixtures" / "version_1").glob("*.clm"))
NEW_DEFAULTS = [("align_patches", False), ("resolution", 1.0)]  # Fields that version 2 added.


def read_contents(file):
    """Return the format version, and every leaf of the model in order, with arrays as bytes."""

    def iter_leaves(value):
        if isinstance(value, dict):
            value = {key: item for key, item in value.items() if (key, item) not in NEW_DEFAULTS}
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from iter_leaves(item)
        elif value is not None:  # The other added fields are None.
            is_array = isinstance(value, str) and f"{value}.npy" in archive.namelist()
            yield archive.read(f"{value}.npy") if is_array else value

    with zipfile.ZipFile(file) as archive:
        document = json.loads(archive.read("model.json"))
        del document["model"]["scheme"]  # It has gained fields.
        return document["version"], list(iter_leaves(document["model"]))


@pytest.mark.parametrize("path", VERSION_1_MODELS, ids=lambda path: path.stem)
def test_read_model_migrates_every_value_of_version_1(path):
    saved = serialize_model(read_model(path))
    assert read_contents(io.BytesIO(saved)) == (2, read_contents(path)[1])
    assert serialize_model(deserialize_model(saved)) == saved
