"""Annotate landmarks on medical images, train a model in seconds, and let it mark the rest.

The public names are imported lazily. None of them imports Qt or napari.
"""

from types import FunctionType
from typing import TYPE_CHECKING

import lazy_loader

from napari_clm.core import hooks as _hooks

if TYPE_CHECKING:
    from pathlib import Path

    from napari_clm.core.image import Image

# The names and their modules are in __init__.pyi, where type checkers read them too.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """Import a public name. A function is wrapped, so that it checks its arguments' types."""
    value = _import_name(name)
    if isinstance(value, FunctionType):
        from napari_clm.core.arguments import add_argument_checks

        value = add_argument_checks(value)
        value.__module__ = __name__  # Where pickle finds the wrapper.
    globals()[name] = value
    return value


def _load_image(path: Path, ndim: int) -> Image:
    from napari_clm.api.sources import load_image

    return load_image(path, ndim=ndim)


_hooks.load_image = _load_image
