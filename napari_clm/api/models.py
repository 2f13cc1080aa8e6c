"""Load and save model files, with the warnings to show before a model is shared."""

import warnings
from pathlib import Path

from napari_clm.core.formatting import format_name_list
from napari_clm.core.scheme import Scheme
from napari_clm.io.model_file import read_model, write_model
from napari_clm.methods.model import Model

ModelLike = Model | Path | str


def load_model(path: Path | str) -> Model:
    """Read a `.clm` file. It holds only numbers and text, so an untrusted file runs no code.

    Parameters
    ----------
    path
        The file. Its method must be built in, installed, or registered by `register_method`.
    """
    return read_model(path)


def save_model(model: Model, path: Path | str) -> None:
    """Write a `.clm` file atomically. Warn if the model contains training-image pixels.

    Parameters
    ----------
    model
        A trained model.
    path
        The file to write.
    """
    write_model(model, path)
    for message in get_model_warnings(model):
        warnings.warn(message, stacklevel=2)


def as_model(model: ModelLike) -> Model:
    """Return `model`, reading it from its file if it is a path."""
    return model if isinstance(model, Model) else read_model(model)


def get_model_warnings(model: Model, scheme: Scheme | None = None) -> list[str]:
    """Return the warnings to show when `model` is saved.

    Parameters
    ----------
    scheme
        The scheme of the training data. If given, landmarks that `model` lacks are reported.
    """
    messages = []
    if model.holds_training_pixels:
        messages.append(
            f"This {model.method} model holds patches of its training images, or their average, "
            "from which a subject may be recognised; share it only where the images may go."
        )
    expected_names = scheme.landmarks if scheme else ()
    if missing_names := [name for name in expected_names if name not in model.scheme.index_by_name]:
        messages.append(
            f"The model lacks {format_name_list(missing_names)}, which no training image shows."
        )
    return messages
