"""A model's modes of variation, for display."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from napari_clm.core.frozen_model import FloatArray
from napari_clm.methods.fit import Patch
from napari_clm.methods.shape import ShapeModel


@dataclass(frozen=True, eq=False)
class Instance:
    """Generated points and texture, in the shape model's frame (centered, with a diagonal of 1)."""

    points: FloatArray
    patches: tuple[Patch, ...] = ()


@dataclass(frozen=True, eq=False)
class Modes:
    """One principal component analysis of a model.

    Attributes
    ----------
    variances : (k,) ndarray
    scores : (images, k) ndarray
        The parameters of the model's `training_images`.
    generate : callable
        Maps (k,) parameters, in the units of `scores`, to an instance.
    """

    kind: Literal["shape", "texture", "joint"]
    variances: FloatArray
    scores: FloatArray
    generate: Callable[[FloatArray], Instance]


def get_shape_modes(shape: ShapeModel) -> Modes:
    """Return the modes of `shape`; their instances have no texture."""

    def generate_instance(parameters: FloatArray) -> Instance:
        return Instance(shape.mean + (parameters @ shape.modes).reshape(shape.mean.shape))

    return Modes("shape", shape.variances, shape.scores, generate_instance)
