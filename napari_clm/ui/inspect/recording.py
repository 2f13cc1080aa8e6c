"""The recorded steps of a search, with cached mosaics for playback."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from napari_clm.analysis.mosaic import (
    Mosaic,
    PlacedVolume,
    build_mosaic,
    build_volume_mosaics,
    compute_bounding_box,
    compute_max_useful_side,
    compute_patch_corners,
)
from napari_clm.core.frozen_model import FloatArray
from napari_clm.core.image import Image
from napari_clm.core.progress import Progress
from napari_clm.methods.fit import Fit, Patch
from napari_clm.ui.layers.vectors import make_path_vectors

MOSAIC_CACHE_SIZE = 64  # Mosaics, of up to 2 MB each.


class SearchRecording:
    """Render search steps. All 2-D mosaics share one extent, so layer transforms stay constant."""

    def __init__(self, steps: Sequence[Fit], image: Image) -> None:
        self._steps, self._ndim = steps, image.ndim
        self._paths = np.stack([step.points for step in steps], axis=1)
        patches = [patch for step in steps for patch in step.templates + step.responses]
        box = compute_bounding_box(patches, image.pixels.shape) if image.ndim == 2 else None
        side = 0 if box is None else compute_max_useful_side(patches, box)
        cache = lru_cache(MOSAIC_CACHE_SIZE)
        self._get_mosaic = cache(partial(_build_step_mosaic, steps, box, side))
        self._get_volumes = cache(partial(_build_step_volumes, steps))

    def get_patch_fields(
        self, index: int, landmark_index: int | None, *, templates: bool, responses: bool
    ) -> dict[str, Any]:
        """Return the `InspectFrame` fields for the patches of one landmark, or with None of all."""
        fields: dict[str, Any] = {}
        if self._ndim == 2:
            if templates:
                fields["templates"] = self._get_mosaic(index, False, landmark_index)
            if responses:
                fields["responses"] = self._get_mosaic(index, True, landmark_index)
            return fields
        if templates:
            patches = _select_patches(self._steps[index].templates, landmark_index)
            fields["boxes"] = compute_patch_corners(patches)
        if responses:
            fields["response_volumes"] = self._get_volumes(index, landmark_index)
        return fields

    def get_trails(self, index: int) -> FloatArray:
        """Return the landmarks' paths up to step `index`, as napari Vectors data.

        Later steps have zero length: a layer redraws faster if its size is constant.
        """
        return make_path_vectors(self._paths[:, np.minimum(np.arange(len(self._steps)), index)])

    def prefetch_mosaics(self, progress: Progress) -> None:
        """Cache the mosaics of the first steps before playback."""
        for index in range(len(self._steps))[: MOSAIC_CACHE_SIZE // 2]:
            progress(index / len(self._steps), "")
            self.get_patch_fields(index, None, templates=True, responses=True)


def _select_patches(patches: Sequence[Patch], landmark_index: int | None) -> Sequence[Patch]:
    if landmark_index is None:
        return patches
    return [patch for patch in patches if patch.landmark in (landmark_index, None)]


def _build_step_mosaic(
    steps: Sequence[Fit],
    box: FloatArray | None,
    side: int,
    index: int,
    responses: bool,
    landmark_index: int | None,
) -> Mosaic | None:
    step = steps[index]
    patches = _select_patches(step.responses if responses else step.templates, landmark_index)
    return None if box is None else build_mosaic(patches, peaks=responses, side=side, around=box)


def _build_step_volumes(
    steps: Sequence[Fit], index: int, landmark_index: int | None
) -> list[PlacedVolume]:
    return build_volume_mosaics(_select_patches(steps[index].responses, landmark_index))
