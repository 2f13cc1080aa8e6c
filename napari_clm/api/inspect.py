"""Describe a model: its landmarks, settings, modes of variation and cascade stages."""

import math
from typing import Any, SupportsFloat

import numpy as np

from napari_clm.api.models import ModelLike, as_model
from napari_clm.core.scheme import Scheme
from napari_clm.methods.model import Stage
from napari_clm.methods.modes import Modes

EXPLAINED_VARIANCE_FRACTION = 0.95


def inspect(model: ModelLike) -> dict[str, Any]:
    """Describe a model or a `.clm` file as a JSON-serializable dictionary.

    Only a cascade has `stages`. They are Table 1 of Zhang, Wu and Wang (2007): each has its
    `size`, and its mean `error` in pixels on its own images, overall and by outline.
    """
    model = as_model(model)
    description: dict[str, Any] = {
        "method": model.method,
        "title": model.title,
        "ndim": model.scheme.ndim,
        "landmarks": list(model.scheme.landmarks),
        "outlines": [outline.name for outline in model.scheme.outlines],
        "training_images": len(model.training_images),
        "object_size": float(model.shape.size),
        "holds_training_pixels": model.holds_training_pixels,
        "settings": model.settings.model_dump(mode="json"),
        "modes": {modes.kind: _describe_modes(modes) for modes in model.get_modes()},
    }
    if model.stages:
        description["stages"] = [_describe_stage(stage, model.scheme) for stage in model.stages]
    return description


def _describe_modes(modes: Modes) -> dict[str, Any]:
    total_variance = modes.variances.sum()
    variance_fractions = modes.variances / total_variance if total_variance > 0 else np.empty(0)
    required_count = min(
        int(np.searchsorted(np.cumsum(variance_fractions), EXPLAINED_VARIANCE_FRACTION)) + 1,
        len(variance_fractions),
    )
    return {
        "count": len(variance_fractions),
        "for_95_percent": required_count,
        "shares": variance_fractions.tolist(),
    }


def _describe_stage(stage: Stage, scheme: Scheme) -> dict[str, Any]:
    return {
        "size": len(stage.model.training_images),
        "error": _to_finite_float(stage.errors.mean()),
        "outline_errors": {
            outline.name: _to_finite_float(
                stage.errors[scheme.get_indices(outline.landmarks)].mean()
            )
            for outline in scheme.outlines
        },
        "threshold": _to_finite_float(stage.threshold),
        "rounds": [len(iteration.image_digests) for iteration in stage.rounds],
    }


def _to_finite_float(value: SupportsFloat) -> float | None:
    return float(value) if math.isfinite(value) else None
