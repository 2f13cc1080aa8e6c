"""The steps that convert a model document from each format version to the next."""

from typing import Any

from napari_clm.io.migration import Document

type FieldRenames = dict[str, str | tuple[str, FieldRenames]]
"""Maps an old field name to its new name, or to that and the renames within the field's value."""

_WINDOW_DETECTOR: FieldRenames = {
    "sizes": "log_scale_range",
    "shares": "log_relative_scale_range",
    "angles": "angle_range",
}
_CONTEXT_DETECTOR: FieldRenames = {
    "scanner": ("window_detector", _WINDOW_DETECTOR),
    "zoom": "context_scale",
    "usual": "median_pose",
    "place": "position_mean",
    "spread": "position_std",
}
_DETECTOR: FieldRenames = {
    "own": ("object_detector", _WINDOW_DETECTOR),
    "surroundings": ("context_detector", _CONTEXT_DETECTOR),
}
_LEVEL: FieldRenames = {
    "reach": "search_radius",
    "landmarks": "landmark_indices",
    "sizes": "patch_sizes",
    "baselines": "response_means",
    "votes": "expert_weights",
    "slack": "residual_variance",
}
_CALIBRATION: FieldRenames = {
    "depth": "level_count",
    "fade": "level_weight_decay",
    "errors": "error_model",
    "spread": "covariance_scale",
    "usual_score": "median_score",
    "least_score": "review_threshold",
}
_INITIALIZER: FieldRenames = {
    "detector": ("detector", _DETECTOR),
    "face": ("face", {"turn": "scale_rotation", "shift": "translation"}),
    "parts": ("parts", {"rows": "landmark_indices"}),
    "least_score": "review_threshold",
}
_LAYOUT: FieldRenames = {"rows": "landmark_indices", "sizes": "patch_sizes"}
_PROFILES: FieldRenames = _LAYOUT | {
    "neighbours": "neighbor_indices",
    "upright": "default_directions",
}
_GAUSSIANS: FieldRenames = {"reliefs": "low_rank_factors"}
_AAM_LEVEL: FieldRenames = {
    "region": ("region", {"pixel": "pixel_size"}),
    "slopes": "texture_gradients",
}
_FITTER: FieldRenames = {
    "space": "shape_space",
    "layout": ("layout", _LAYOUT),
    "profiles": ("profiles", _PROFILES),
    "textures": ("textures", _GAUSSIANS),
    "gate": ("acceptance_model", _GAUSSIANS),
    "stored": "training_patches",
    "levels": ("levels", _AAM_LEVEL),
}
_CASCADE_STAGE: FieldRenames = {
    "searcher": ("fitter", _FITTER),
    "rounds": ("pruning_iterations", {"members": "image_digests"}),
}
_MODEL: FieldRenames = {
    "detector": ("detector", _DETECTOR),
    "levels": ("levels", _LEVEL),
    "verdict": ("calibration", _CALIBRATION),
    "confidence": ("calibration", _CALIBRATION),
    "starter": ("initializer", _INITIALIZER),
    "searcher": ("fitter", _FITTER),
    "locators": ("stage_fitters", _CASCADE_STAGE),
}


def _rename_fields(value: Any, renames: FieldRenames) -> Any:
    """Apply `renames` to a JSON object, or to each object of a list."""
    if isinstance(value, list):
        return [_rename_fields(item, renames) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {}
    for name, field in value.items():
        rename = renames.get(name) or str(name)
        if isinstance(rename, str):
            renamed[rename] = field
        else:
            renamed[rename[0]] = _rename_fields(field, rename[1])
    return renamed


def _migrate_to_version_2(document: Document) -> Document:
    """Rename the model's fields, and add those that keep an `mr-clm` model's results unchanged."""
    migrated: Document = _rename_fields(document, {"model": ("model", _MODEL)})
    if migrated.get("method") == "mr-clm" and isinstance(model := migrated.get("model"), dict):
        model["refinement"] = None
    return migrated


MIGRATION_STEPS = (_migrate_to_version_2,)
